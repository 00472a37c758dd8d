"""Read a Darknet cfg as an Architecture: a layer for each section, with Darknet's defaults."""

from dataclasses import replace
from pathlib import Path
from typing import cast, get_args

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import MAX_ANCHORS
from yolo_deploy.importers.darknet import layers as dn
from yolo_deploy.importers.darknet.cfg_syntax import Section, parse_sections, read_cfg_text
from yolo_deploy.importers.darknet.cfg_unused_lines import check_unused_lines

MAX_LAYERS = 2000
MAX_NOTES = 10
GREEDY_NMS_EXPONENT = 0.6
"""The exponent of the distance term in Darknet's nms_kind=greedynms, which is a DIoU-NMS."""

_ALIASES = {
    "network": "net",
    "conv": "convolutional",
    "conn": "connected",
    "max": "maxpool",
    "avg": "avgpool",
    "soft": "softmax",
}
_NON_DARKNET_ACTIVATIONS = ("silu", "h_swish")  # Only the PyTorch ports of Darknet have these.


def read_cfg(path: Path) -> dn.Architecture:
    return parse_cfg(read_cfg_text(path), path)


def parse_cfg(text: str, path: Path) -> dn.Architecture:
    sections = [replace(s, name=_ALIASES.get(s.name, s.name)) for s in parse_sections(text, path)]
    if len(sections) < 2 or sections[0].name != "net":
        raise YoloDeployError(f"{path} is not a Darknet cfg: it needs [net] and then layers.")
    net, *rest = sections
    if len(rest) > MAX_LAYERS:
        raise YoloDeployError(f"{path} has {len(rest):,} layers; the limit is {MAX_LAYERS:,}.")
    architecture = dn.Architecture(
        name=path.name,
        width=net.integer("width"),
        height=net.integer("height"),
        channels=int(net.choice("channels", "3", ("1", "3"))),
        letterbox=net.flag("letter_box"),
        layers=tuple(replace(_layer(s, index), line=s.line) for index, s in enumerate(rest)),
    )
    notes = [note for section in sections for note in check_unused_lines(section)]
    if len(notes) > MAX_NOTES:
        notes[MAX_NOTES:] = [f"{path.name}: {len(notes) - MAX_NOTES:,} more lines are ignored."]
    notes += [
        f"{path.name}: activation={name} is computed as the PyTorch ports compute it. Darknet "
        "itself uses ReLU in its place, so write relu if Darknet trained these weights."
        for name in _NON_DARKNET_ACTIVATIONS
        if any(section.values.get("activation") == name for section in rest)
    ]
    return replace(architecture, notes=tuple(notes))


def _layer(section: Section, index: int) -> dn.Layer:
    match section.name:
        case "convolutional":
            return _convolution(section)
        case "local":
            size, padding = section.integer("size", 1), section.integer("pad", 0, minimum=0)
            if padding and size != 2 * padding + 1:
                raise section.error("pad", "[local] needs pad=0, or size = 2 * pad + 1.")
            filters, stride = section.integer("filters", 1), section.integer("stride", 1)
            return dn.Local(filters, size, stride, padding, _activation(section, "logistic"))
        case "connected":
            return dn.Connected(section.integer("output", 1), _activation(section, "logistic"))
        case "maxpool":
            return _max_pool(section)
        case "avgpool":
            return dn.GlobalAveragePool()
        case "upsample":
            return dn.Upsample(section.integer("stride", 2))
        case "reorg":
            return dn.Reorg(section.integer("stride", 1))
        case "reorg3d":
            return dn.SpaceToDepth(section.integer("stride", 1))
        case "route":
            groups, group_id = section.integer("groups", 1), section.integer("group_id", 0, 0)
            if group_id >= groups:
                raise section.error("group_id", f"group_id must be below groups={groups}.")
            return dn.Route(_sources(section, "layers", index), groups, group_id)
        case "shortcut":
            return dn.Shortcut(_sources(section, "from", index), _activation(section, "linear"))
        case "sam" | "scale_channels":
            source, *others = _sources(section, "from", index)
            if others:
                raise section.error("from", f"[{section.name}] takes one layer in from=.")
            return dn.Scale((source,), per_channel=section.name == "scale_channels")
        case "dropout" | "cost":
            return dn.Dropout()
        case "softmax":
            return dn.Softmax()
        case "yolo":
            return _yolo(section, "new_coords" if section.flag("new_coords") else "yolo")
        case "Gaussian_yolo":
            return _yolo(section, "gaussian")
        case "region":
            _require_values(section, coords=(4, 4), softmax=(1, 0))
            return dn.DetectionHead("region", section.integer("classes", 20), _anchors(section))
        case "detection":
            _require_values(section, coords=(4, 1), softmax=(0, 0), sqrt=(1, 0))
            anchors = ((1.0, 1.0),) * _box_count(section)
            classes, side = section.integer("classes", 1), section.integer("side", 7)
            return dn.DetectionHead("detection", classes, anchors, side=side)
    raise section.error(
        None, f"[{section.name}] is not a supported layer. docs/darknet.md lists those that are."
    )


def _convolution(section: Section) -> dn.Convolution:
    size, padding = section.integer("size", 1), section.integer("padding", 0, minimum=0)
    if section.flag("pad"):
        padding = size // 2
    dilation = section.integer("dilation", 1)
    if size == 1:
        dilation = 1
    # Darknet sizes the output as if there were no dilation, and scrambles it if that is wrong.
    if dilation > 1 and 2 * padding != size - 1:
        raise section.error(
            "dilation", f"dilation={dilation} needs an odd size and pad=1, as it does in Darknet."
        )
    stride, stride_y = _strides(section)
    return dn.Convolution(
        filters=section.integer("filters", 1),
        size=size,
        stride=stride,
        stride_y=stride_y,
        padding=padding,
        activation=_activation(section, "logistic"),
        # Cross mini-batch normalization differs from batch norm only in training.
        batch_normalize=section.flag("batch_normalize") | section.flag("cbn"),
        groups=section.integer("groups", 1),
        dilation=dilation,
    )


def _max_pool(section: Section) -> dn.MaxPool:
    size = section.integer("size", section.integer("stride", 1))
    padding = section.integer("padding", size - 1, minimum=0)
    if padding > 2 * (size - 1):
        raise section.error(
            "padding", f"padding={padding} puts whole windows of size {size} outside the input."
        )
    stride, stride_y = _strides(section)
    return dn.MaxPool(size, stride, None if padding == size - 1 else padding, stride_y=stride_y)


def _strides(section: Section) -> tuple[int, int | None]:
    """Return the horizontal stride, and the vertical one if it differs."""
    stride = section.integer("stride", 1)
    stride_x, stride_y = section.integer("stride_x", stride), section.integer("stride_y", stride)
    return stride_x, None if stride_y == stride_x else stride_y


def _activation(section: Section, default: dn.Activation) -> dn.Activation:
    name = section.choice("activation", default, (*get_args(dn.Activation), "silu"))
    return "swish" if name == "silu" else cast(dn.Activation, name)


def _sources(section: Section, key: str, index: int) -> tuple[int, ...]:
    """Return the absolute indices of the layers that a key names. Negative ones are relative."""
    sources = tuple(n + index if n < 0 else n for n in section.integers(key))
    if not all(0 <= source < index for source in sources):
        raise section.error(
            key, f"{key}={section.text(key)} must name layers before this one, layer {index}."
        )
    return sources


def _require_values(section: Section, **supported_and_default: tuple[int, int]) -> None:
    """Require each key to have its one supported value, which can differ from Darknet's default."""
    for key, (supported, default) in supported_and_default.items():
        section.choice(key, str(default), [str(supported)])


def _box_count(section: Section) -> int:
    if (count := section.integer("num", 1)) > MAX_ANCHORS:
        raise section.error("num", f"num={count} boxes a cell; the limit is {MAX_ANCHORS}.")
    return count


def _anchors(section: Section, mask: list[int] | None = None) -> tuple[tuple[float, float], ...]:
    sizes = section.numbers("anchors")
    if len(sizes) % 2 or min(sizes) < 0:
        raise section.error("anchors", "anchors must be pairs of a width and a height.")
    pairs = list(zip(sizes[::2], sizes[1::2], strict=True))
    key, chosen = ("num", range(_box_count(section))) if mask is None else ("mask", mask)
    if not all(0 <= position < len(pairs) for position in chosen):
        raise section.error(
            key, f"{key}={section.text(key)} reaches past the {len(pairs)} pairs in anchors."
        )
    return tuple(pairs[position] for position in chosen)


def _yolo(section: Section, kind: str) -> dn.DetectionHead:
    section.integer("num", 1)
    mask = section.integers("mask") if "mask" in section.values else None
    beta = section.number("beta_nms", GREEDY_NMS_EXPONENT)
    if beta <= 0:
        raise section.error("beta_nms", "beta_nms must be above 0.")
    # Darknet's greedynms is DIoU too, and ignores beta_nms.
    exponents = {"default": None, "greedynms": GREEDY_NMS_EXPONENT, "diounms": beta}
    return dn.DetectionHead(
        kind,
        classes=section.integer("classes", 20),
        anchors=_anchors(section, mask),
        scale_xy=section.number("scale_x_y", 1),
        distance_exponent=exponents[section.choice("nms_kind", "default", exponents)],
    )
