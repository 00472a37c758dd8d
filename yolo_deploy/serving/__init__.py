"""Packages for Triton and DeepStream, written from an ONNX artifact and its spec."""
