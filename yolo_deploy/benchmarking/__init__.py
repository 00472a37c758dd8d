"""Measure the speed and the accuracy of models on each back end, and report them."""
