"""Rewrites of an ONNX graph, one to a file."""
