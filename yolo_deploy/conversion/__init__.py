"""The export and build pipelines: a trained model to ONNX, and ONNX to a TensorRT engine."""
