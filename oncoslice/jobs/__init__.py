"""The worker process that keeps torch out of Slicer."""
