"""Detector and Classifier, which run a model on images, files and video on any back end."""
