"""Reading and writing DICOM series, segmentations and structure sets."""
