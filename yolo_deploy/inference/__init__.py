"""Detector and its back ends. Nothing here imports torch."""
