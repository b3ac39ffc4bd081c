"""Adapters between Slicer's MRML scene and the engine's values."""
