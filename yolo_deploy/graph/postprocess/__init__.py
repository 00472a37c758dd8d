"""Decode and NMS in ONNX operators."""
