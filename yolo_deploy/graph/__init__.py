"""Reading, rewriting and extending ONNX graphs."""

# TensorRT 10.3 and the ONNX Runtime of JetPack 6 read this opset and IR version.
OPSET = 18
IR_VERSION = 9
