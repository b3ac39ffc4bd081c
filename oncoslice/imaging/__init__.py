"""Reading, geometry, registration and writing of images."""
