"""What the GPU back ends share: the CUDA driver, our kernels and the inference pipeline."""
