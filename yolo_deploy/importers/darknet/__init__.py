"""Darknet's files and architectures as a typed layer list. Needs NumPy alone."""
