# Every setting, at its default. Another recipe lists only what it changes.

batch: 8                # Images in one optimiser step, over all processes.
accumulate: 1           # Mini-batches that each process splits its share into, to save memory.
optimizer: adamw        # Or sgd, with Nesterov momentum.
learning_rate: 0.001    # The peak, for layers that start untrained.
pretrained_rate: 0.5    # The share of it for layers that start trained.
known_rate: 0.01        # That share where the weights already know every class.
final_rate: 0.02        # The share of the peak at which the cosine decay ends.
warm_up: 0.1            # The share of the run in which the rate rises from zero.
weight_decay: 0.01      # Applied to kernels, and not to biases or batch norm.
ema: 0.999              # The decay of the averaged weights, which are scored and saved. 0 is off.
precision: auto         # fp32, or mixed with bf16 or fp16. auto mixes where the hardware can.
patience: 20            # Stop after this many epochs with no new best. 0 is off.
freeze: 0               # Leave this many of the first layers unchanged.
batch_norm: batch       # batch; cross (CmBN); or frozen, which keeps trained layers' statistics.

mosaic: 0.5             # The share of training images that are a Mosaic of four.
plain_finish: 0.2       # The share of the run, at its end, with no Mosaic and no multi-scale.
flip: 0.5               # The share of images mirrored. Set 0 where left and right matter.
scale: 0.25             # Images are drawn up to 1 + this times larger, or as much smaller.
shift: 0.1              # How far they may slide past an edge, as a share of the image.
hue: 0.015              # The largest turn of the colour wheel.
saturation: 0.4         # The largest change, as a share.
brightness: 0.3
multi_scale: 0          # The network's size varies from step to step by up to this share.
anchors: auto           # fit them to the data, or keep them. auto fits those of untrained heads.

box_loss: ciou          # iou, giou, diou or ciou. YOLOv1 and classifiers have their own losses.
box_weight: 3           # Objectness has weight 1.
class_weight: 1
label_smoothing: 0
anchor_iou: 0.4         # An object trains its best anchor, and any other whose shape is this close.
objectness: one         # Its target for an object: one, or the iou of the predicted box.
background: score       # What is pushed down where there is no object: objectness, or each score.

dropout: 0              # In [dropout] layers.
dropblock: 0            # The share of the two coarsest scales' features dropped, by the end.
adversarial: 0          # The share of steps with self-adversarial training.
int8_budget: 0.7        # --qat trains the layers that calibration holds within this AP. 100 is all.
