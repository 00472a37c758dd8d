"""Reading images and preparing them for a network."""
