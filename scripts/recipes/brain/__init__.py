"""The recipe of the brain extraction model."""
