"""Passes over ONNX graphs, one to a file."""

# TensorRT 10.3 and the ONNX Runtime of JetPack 6 read both.
OPSET = 18
IR_VERSION = 9
