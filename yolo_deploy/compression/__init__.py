"""INT8 that keeps its accuracy: calibrate, recover, and leave out the layers that hurt."""
