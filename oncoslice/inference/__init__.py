"""Preprocessing, network execution and postprocessing for segmentation models."""
