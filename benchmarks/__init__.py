"""Comparisons with peers, and the checks that need a GPU."""
