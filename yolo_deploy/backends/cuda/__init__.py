"""CUDA from Python: the driver, the compiler, and the launches of our kernels."""
