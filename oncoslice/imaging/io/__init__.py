"""Reading and writing images and masks in every supported format."""
