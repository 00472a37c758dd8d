"""Layer lists as PyTorch modules that end at the raw heads."""
