"""Images: finding, reading, fitting to a network, and drawing on."""
