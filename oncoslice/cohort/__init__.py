"""Runs one task on many cases: planning, execution, the cohort table and the review."""
