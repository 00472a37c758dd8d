"""Import a PyTorch model: a user's own module, or an Ultralytics checkpoint."""
