"""Correction of an outline by add and remove clicks, for every task."""
