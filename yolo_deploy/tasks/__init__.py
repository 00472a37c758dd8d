"""What a model is for: detection or classification. Each task is one file."""
