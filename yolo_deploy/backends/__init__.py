"""The runtimes that run a model, one to a folder."""
