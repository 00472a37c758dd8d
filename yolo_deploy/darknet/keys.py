"""The cfg keys that build nothing: those for training, and features that are switched off."""

from yolo_deploy.darknet.sections import Section
from yolo_deploy.errors import suggestion

_ANY_LAYER = """
    burnin_update clip dont_update learning_rate onlyforward stopbackward stream train_only_bn
    wait_stream
"""
_NET = """
    B1 B2 adam adversarial_lr angle aspect attention augment_speed badlabels_rejection_percentage
    batch blur burn_in contrastive contrastive_color contrastive_jit_flip cutmix decay
    dynamic_minibatch ema_alpha eps equidistant_point exposure flip gamma gaussian_noise hue
    label_smooth_eps learning_rate_min loss_scale max_batches max_chart_loss max_crop max_epochs
    min_crop mixup momentum mosaic mosaic_bound num_sigmas_reject_badlabels optimized_memory policy
    power resize_step saturation scale scales seq_scales sequential_subdivisions sgdr_cycle
    sgdr_mult show_receptive_field step steps subdivisions try_fix_nan unsupervised use_cuda_graph
    weights_reject_freq workspace_size_limit_MB
"""
_HEAD = """
    absolute beta1 bias_match class_scale cls_normalizer coord_scale counters_per_class
    delta_normalizer focal_loss forced ignore_thresh iou_loss iou_normalizer iou_thresh
    iou_thresh_kind jitter label_smooth_eps mask_scale max max_delta noobject_scale obj_normalizer
    object_scale objectness_smooth random rescore resize show_details thresh truth_thresh
    uc_normalizer
"""
_TRAINING = {
    "net": _NET,
    "convolutional": "assisted_excitation grad_centr",
    "dropout": "dropblock dropblock_size_abs dropblock_size_rel probability",
    "softmax": "noloss",
    "cost": "ratio scale type",
    **dict.fromkeys(("yolo", "Gaussian_yolo", "region", "detection"), _HEAD),
}

# Unsupported features, and the value at which each has no effect.
_OFF = {
    "activation": "linear",
    "antialiasing": "0",
    "batch_normalize": "0",
    "bin_output": "0",
    "binary": "0",
    "dilation": "1",
    "dontload": "0",
    "dontloadscales": "0",
    "flipped": "0",
    "groups": "1",
    "maxpool_depth": "0",
    "new_coords": "0",
    "reverse": "0",
    "scale": "1",
    "scale_wh": "0",
    "temperature": "1",
    "weights_normalization": "none",
    "weights_type": "none",
    "xnor": "0",
    "yolo_point": "center",
}
_CHANGE_THE_RESULT = """
    cbn classfix coordconv embedding_layer log map out_channels padding rotate share_index spatial
    sqrt stretch stretch_sway stride_x stride_y sway tree
"""


def refuse_unread_keys(section: Section) -> None:
    """Darknet skips a key that it does not know; here that could mean wrong boxes."""
    known = section.asked_for | {*_ANY_LAYER.split(), *_TRAINING.get(section.name, "").split()}
    for key, value in section.values.items():
        if key not in known and _OFF.get(key) != value:
            if key in _OFF or key in _CHANGE_THE_RESULT.split():
                advice = (
                    " It changes the network's result, so deleting it would give another model."
                )
            else:
                advice = suggestion(key, known) or " Check its spelling and its section."
            raise section.error(key, f"{key}={value} is not supported in [{section.name}].{advice}")
