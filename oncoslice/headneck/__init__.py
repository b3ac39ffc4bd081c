"""HeadNeckSeg: segmentation and metabolic measurements of lesions on PET/CT."""
