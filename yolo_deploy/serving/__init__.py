"""Write the folders from which Triton Inference Server or DeepStream runs an exported model."""
