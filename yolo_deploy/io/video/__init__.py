"""Reading and writing video files, cameras and network streams."""
