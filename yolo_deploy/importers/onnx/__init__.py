"""Import an ONNX file that another tool exported."""
