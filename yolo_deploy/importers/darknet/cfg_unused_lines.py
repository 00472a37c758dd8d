"""Check the lines of a Darknet cfg that were not used to build the network.

Darknet ignores any line that it does not understand. Here a line is ignored only if it
cannot change a box, so that a mistyped `stride` does not silently give another network.
"""

import re
from collections.abc import Collection
from difflib import get_close_matches

from yolo_deploy.core.errors import suggestion
from yolo_deploy.importers.darknet.cfg_syntax import Section

# These keys are for training, tracking and scheduling. They change no box, in any section.
_TRAINING_KEYS = """
    B1 B2 absolute adam adversarial_lr angle aspect assisted_excitation attention augment_speed
    badlabels_rejection_percentage batch beta1 bias_match blur burn_in burnin_update class_scale
    clip cls_normalizer contrastive contrastive_color contrastive_jit_flip coord_scale
    counters_per_class cutmix decay delta_normalizer dets_for_show dets_for_track dont_update dot
    dropblock dropblock_size_abs dropblock_size_rel dynamic_minibatch ema_alpha embedding_layer eps
    equidistant_point exposure flip focal_loss forced gamma gaussian_noise grad_centr hue
    ignore_thresh inputs iou_loss iou_normalizer iou_thresh iou_thresh_kind jitter label_smooth_eps
    learning_rate learning_rate_min log loss_scale mask_scale max max_batches max_chart_loss
    max_crop max_delta max_epochs maxpool_zero_nonmax min_crop mixup momentum mosaic mosaic_bound
    noloss noobject_scale num_sigmas_reject_badlabels obj_normalizer object_scale objectness_smooth
    onlyforward optimized_memory policy power probability random ratio rescore resize resize_step
    saturation scales seq_scales sequential_subdivisions sgdr_cycle sgdr_mult show_details
    show_receptive_field sim_thresh step steps stopbackward stream subdivisions thresh
    track_ciou_norm track_history_size train_only_bn truth_thresh try_fix_nan uc_normalizer
    unsupervised use_cuda_graph wait_stream weights_reject_freq workspace_size_limit_MB
"""
# These keys matter only in other sections. Most are left from a section that was copied and edited.
_HARMLESS_IN_SECTION = {
    "net": "classes scale",
    "maxpool": "out_channels pad",
    "cost": "scale type",
    "yolo": "coords softmax",
    "Gaussian_yolo": "coords softmax",
    "region": "sqrt",
    "detection": "reorg",
}

# The keys below can change a box. Those with a value here do nothing when they have that value.
_NO_OP_VALUES: dict[str, str | float] = {
    "activation": "linear",
    "weights_normalization": "none",
    "weights_type": "none",
    "yolo_point": "center",
    **dict.fromkeys(("dilation", "groups", "scale", "scale_x_y", "stride", "temperature"), 1),
    **dict.fromkeys(("antialiasing", "batch_normalize", "bin_output", "binary", "cbn"), 0),
    **dict.fromkeys(("classfix", "coordconv", "dontload", "dontloadscales", "flipped"), 0),
    **dict.fromkeys(("letter_box", "maxpool_depth", "new_coords", "pad", "padding", "reverse"), 0),
    **dict.fromkeys(("rotate", "scale_wh", "spatial", "stretch", "stretch_sway", "sway"), 0),
    **dict.fromkeys(("track", "xnor"), 0),
    "time_steps": 1,
}
_OTHER_INFERENCE_KEYS = """
    anchors beta_nms channels classes coords filters from group_id height layers map mask nms_kind
    num out_channels output share_index side size softmax sqrt stride_x stride_y tree width
"""
_INFERENCE_KEYS = {*_NO_OP_VALUES, *_OTHER_INFERENCE_KEYS.split()}

# Darknet reads these keys, and we do not support them.
_UNSUPPORTED_ANYWHERE = "dontload dontloadscales"
_UNSUPPORTED_IN_SECTION = {
    "net": "time_steps track",
    "convolutional": """
        antialiasing bin_output binary coordconv flipped reverse rotate share_index stretch
        stretch_sway sway xnor
    """,
    "connected": "batch_normalize",
    "maxpool": "antialiasing maxpool_depth",
    "upsample": "scale",
    "reorg": "reverse",
    "reorg3d": "reverse",
    "shortcut": "weights_normalization weights_type",
    "sam": "activation",
    "scale_channels": "activation scale_wh",
    "softmax": "groups spatial temperature tree",
    "yolo": "map",
    "Gaussian_yolo": "map yolo_point",
    "region": "classfix map tree",
}


def check_unused_lines(section: Section) -> list[str]:
    """Refuse any unused line that could change a box, and return notes on other suspect lines."""
    harmless = {*_TRAINING_KEYS.split(), *_HARMLESS_IN_SECTION.get(section.name, "").split()}
    ignored = {}
    for key, value in section.values.items():
        if key in section.used_keys or key in harmless or _is_no_op(key, value):
            continue
        if _resembles(key, _INFERENCE_KEYS, 0.75) or not _resembles(key, harmless, 0.8):
            problem = f"{key}={value} is not supported in [{section.name}]."
            raise section.error(key, f"{problem} {_advice(section, key)}")
        ignored[section.lines[key]] = f"{key}={value}"
    for line, text in section.stray_lines.items():
        if _is_broken_setting(text):
            raise section.error(line, f"expected a [section] or key=value, found {text[:40]!r}.")
        ignored[line] = text
    return [
        f"{section.file}, line {line}: {text[:40]!r} is ignored, as it is in Darknet."
        for line, text in sorted(ignored.items())
    ]


def _is_no_op(key: str, value: str) -> bool:
    try:
        return float(value) == _NO_OP_VALUES.get(key)
    except ValueError:
        return value == _NO_OP_VALUES.get(key)


def _resembles(word: str, keys: Collection[str], similarity: float) -> bool:
    return bool(get_close_matches(word.lower(), keys, 1, similarity))


def _advice(section: Section, key: str) -> str:
    if key in f"{_UNSUPPORTED_ANYWHERE} {_UNSUPPORTED_IN_SECTION.get(section.name, '')}".split():
        return "It changes the network's result, so deleting it would give another model."
    hint = "" if key in _INFERENCE_KEYS else suggestion(key, section.used_keys)
    return (
        f"{hint.strip() or 'Check its spelling and its section.'} Darknet ignores this line, so "
        "delete it if Darknet trained the weights with this file."
    )


def _is_broken_setting(text: str) -> bool:
    """Return whether a line that is not key=value looks like a mistyped setting or section.

    Examples are `stride 2`, `yolo]` and the second line of a list. A comment that has lost its #
    does not count.
    """
    if text.startswith("//"):
        return False
    if re.match(r"\[|\w+\s*\]$|-?\.?\d[-\d.,\s]*$", text):
        return True
    setting = re.fullmatch(r"\W*([a-zA-Z_]+)(?:\W*[-\d.,\s]*|\W+\w+)", text)
    return setting is not None and _resembles(setting[1], _INFERENCE_KEYS, 0.85)
