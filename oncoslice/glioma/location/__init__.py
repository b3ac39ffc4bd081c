"""Where a tumor lies in the brain."""
