"""TensorRT: the builder, and the Python adapters of the plugins."""
