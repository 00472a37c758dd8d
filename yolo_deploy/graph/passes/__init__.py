"""Rewrites of an ONNX graph, one per file."""
