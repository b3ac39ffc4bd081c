"""Logic base classes and Qt widgets that the Slicer modules share."""
