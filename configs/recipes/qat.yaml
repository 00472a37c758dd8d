# The default with --qat. Its rate is the weights', in INT8 levels.
batch: 4
learning_rate: 0.003
precision: fp32
patience: 0
plain_finish: 0
scale: 0.5
