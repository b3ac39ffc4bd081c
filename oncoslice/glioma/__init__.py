"""Glioma compartments, residual tumor and extent of resection."""
