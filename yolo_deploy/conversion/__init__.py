"""The export and build pipelines: a source model to ONNX, and ONNX to a TensorRT engine."""
