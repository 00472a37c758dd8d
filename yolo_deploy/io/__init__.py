"""Reading and writing images, video, datasets and text files, and drawing results."""
