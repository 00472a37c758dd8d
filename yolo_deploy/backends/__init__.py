"""The runtimes that run a model, each in its own subpackage."""
