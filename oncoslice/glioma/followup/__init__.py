"""Comparison of a follow-up scan with earlier ones."""
