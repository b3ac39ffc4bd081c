"""The command line, which Slicer's headless mode shares."""
