"""The decoder of each kind of detection head, one per file."""
