"""TensorRT: the builder, and the Python adapters of the plugins."""

ENGINE_SUFFIXES = (".engine", ".plan", ".trt")
