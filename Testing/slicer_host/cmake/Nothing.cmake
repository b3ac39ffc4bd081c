# Slicer's use-file and packaging scripts, which the stand-in does not need.
