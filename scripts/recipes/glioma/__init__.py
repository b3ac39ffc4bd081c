"""The recipe of the starter glioma model."""
