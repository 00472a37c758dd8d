# How the demo's sample was trained, from scratch. `make sample` runs it.
batch: 32
learning_rate: 0.008
precision: bf16
multi_scale: 0.25
scale: 0.25
hue: 0.5
label_smoothing: 0.01
