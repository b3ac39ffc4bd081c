"""Writes results as files: JSON, CSV, figures and an HTML page."""
