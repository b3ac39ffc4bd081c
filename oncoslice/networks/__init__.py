"""The network architectures, as torch modules."""
