"""Errors, warnings, progress, task declarations and safe file output. Every layer imports these."""
