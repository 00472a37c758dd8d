"""The decoder of each kind of detection head, one to a file."""
