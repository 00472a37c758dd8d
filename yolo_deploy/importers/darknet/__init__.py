"""Import Darknet's .cfg and .weights files, and the built-in networks.

A network is a list of typed layers. Only the files that run it need PyTorch.
"""
