"""Shared code of the brain MRI recipes. Tensors are (sample, channel, z, y, x), in LPS order."""
