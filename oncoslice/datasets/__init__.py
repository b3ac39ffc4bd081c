"""Discovery and classification of the cases of a data set. No module here reads voxel data."""
