"""Write an Architecture as a cfg that Darknet can run, and that reads back unchanged."""

from collections.abc import Iterable

from yolo_deploy.importers.darknet import layers as dn
from yolo_deploy.importers.darknet.cfg import GREEDY_NMS_EXPONENT

_Section = tuple[str, dict[str, object]]
_Anchor = tuple[float, float]

# Each kind of head has a section, and may have a key that must be set for it.
_HEAD_SECTIONS: dict[str, _Section] = {
    "yolo": ("yolo", {}),
    "new_coords": ("yolo", {"new_coords": 1}),
    "gaussian": ("Gaussian_yolo", {}),
    "region": ("region", {"softmax": 1}),
    "detection": ("detection", {"sqrt": 1}),
}


def cfg_text(architecture: dn.Architecture) -> str:
    net: dict[str, object] = {
        "batch": 1,
        "subdivisions": 1,
        "width": architecture.width,
        "height": architecture.height,
        "channels": architecture.channels,
        "letter_box": 1 if architecture.letterbox else None,
    }
    # By convention each [yolo] lists all the anchors, smallest first, and selects its own by mask.
    distinct = {anchor for head in architecture.heads.values() for anchor in head.anchors}
    anchors = sorted(distinct, key=lambda anchor: (anchor[0] * anchor[1], anchor))
    layers = (_section(layer, index, anchors) for index, layer in enumerate(architecture.layers))
    return "\n".join(
        f"[{name}]\n" + "".join(f"{k}={v}\n" for k, v in values.items() if v is not None)
        for name, values in (("net", net), *layers)
    )


def _section(layer: dn.Layer, index: int, anchors: list[_Anchor]) -> _Section:
    sources = _number_list(source - index for source in getattr(layer, "sources", ()))
    match layer:
        case dn.Convolution() | dn.Local():
            shape = {"filters": layer.filters, "size": layer.size, **_strides(layer)}
            if isinstance(layer, dn.Local):
                return "local", {**shape, "pad": layer.padding, "activation": layer.activation}
            pads_half_kernel = layer.padding == layer.size // 2
            return "convolutional", {
                "batch_normalize": 1 if layer.batch_normalize else None,
                **shape,
                "pad": int(pads_half_kernel),
                "padding": None if pads_half_kernel else layer.padding or None,
                "dilation": layer.dilation if layer.dilation > 1 else None,
                "groups": layer.groups if layer.groups > 1 else None,
                "activation": layer.activation,
            }
        case dn.Connected():
            return "connected", {"output": layer.outputs, "activation": layer.activation}
        case dn.MaxPool():
            return "maxpool", {"size": layer.size, **_strides(layer), "padding": layer.padding}
        case dn.Upsample() | dn.Reorg() | dn.SpaceToDepth():
            names = {dn.Upsample: "upsample", dn.Reorg: "reorg", dn.SpaceToDepth: "reorg3d"}
            return names[type(layer)], {"stride": layer.stride}
        case dn.Route():
            part = {"groups": layer.groups, "group_id": layer.group_id} if layer.groups > 1 else {}
            return "route", {"layers": sources, **part}
        case dn.Shortcut():
            return "shortcut", {"from": sources, "activation": layer.activation}
        case dn.Scale():
            return "scale_channels" if layer.per_channel else "sam", {"from": sources}
        case dn.DetectionHead():
            return _head(layer, anchors)
    sections_without_keys = {
        dn.GlobalAveragePool: "avgpool",
        dn.Dropout: "dropout",
        dn.Softmax: "softmax",
    }
    return sections_without_keys[type(layer)], {}


def _strides(layer: dn.Layer) -> dict[str, int]:
    stride_y, stride_x = dn.strides(layer)
    return (
        {"stride": stride_x}
        if stride_y == stride_x
        else {"stride_x": stride_x, "stride_y": stride_y}
    )


def _head(head: dn.DetectionHead, anchors: list[_Anchor]) -> _Section:
    name, required_keys = _HEAD_SECTIONS[head.kind]
    common = {"classes": head.classes, "coords": 4, "num": len(head.anchors)}
    if head.decoder.is_flat:
        return name, {**common, "side": head.side, **required_keys}
    if head.decoder.anchors_in_cells:
        return name, {"anchors": _pairs(head.anchors), **common, **required_keys}
    exponent = head.distance_exponent
    nms_kinds = {None: None, GREEDY_NMS_EXPONENT: "greedynms"}
    return name, {
        "mask": _number_list(map(anchors.index, head.anchors)),
        "anchors": _pairs(anchors),
        "classes": head.classes,
        "num": len(anchors),
        "scale_x_y": _number_list([head.scale_xy]) if head.scale_xy != 1 else None,
        **required_keys,
        "nms_kind": nms_kinds.get(exponent, "diounms"),
        "beta_nms": exponent,
    }


def _number_list(numbers: Iterable[float]) -> str:
    return ",".join(str(number).removesuffix(".0") for number in numbers)


def _pairs(anchors: Iterable[_Anchor]) -> str:
    return ", ".join(map(_number_list, anchors))
