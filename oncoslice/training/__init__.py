"""The shared trainer, and the planning, data loading and validation of `oncoslice train`."""
