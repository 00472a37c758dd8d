# The default with no starting weights.
batch: 16
learning_rate: 0.002
warm_up: 0.05
weight_decay: 0.05
patience: 0
scale: 0.5
objectness: iou
background: objectness
