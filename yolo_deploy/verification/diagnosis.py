"""Why two stages disagree, from the first step of the pipeline to the last."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np

from yolo_deploy.core.errors import some_of
from yolo_deploy.core.results import Array, pairwise_iou
from yolo_deploy.core.spec import Head, ModelSpec, Precision, Thresholds, task_of
from yolo_deploy.core.tolerances import TOLERANCES, head_error
from yolo_deploy.graph.postprocess.standalone import CpuPostprocessor, decode_every_box
from yolo_deploy.io.images.preprocessing import network_input
from yolo_deploy.io.images.reading import Image
from yolo_deploy.verification.layers import Divergence, first_divergence, signal_to_noise
from yolo_deploy.verification.stages import Stage

_SETTINGS = {
    "color": "the colour order",
    "pixel_scale": "the scale of the pixels",
    "fit": "the fit",
    "pad_value": "the padding",
    "best_class": "best-class scoring",
    "distance_exponent": "the distance exponent of NMS",
}


def spec_differences(first: ModelSpec, second: ModelSpec) -> Iterator[str]:
    """Those that change the results."""
    a, b = (_facts(spec) for spec in (first, second))
    for what in filter(b.__contains__, a):
        if not _same(a[what], b[what]):
            yield f"{what} is {_written(a[what])} in the first, {_written(b[what])} in the second"


def _facts(spec: ModelSpec) -> dict[str, object]:
    facts: dict[str, object] = {
        "the input size": (spec.width, spec.height),
        "the number of classes": len(spec.labels),
        "the number of heads": len(spec.heads),
        "the branch": "NMS-free" if spec.thresholds.iou == 1 else "with NMS",
        **{title: getattr(spec, key) for key, title in _SETTINGS.items()},
    }
    for number, head in enumerate(spec.heads, 1):
        facts[f"the number of anchors of head {number}"] = len(head.anchors)
        facts |= {f"anchor {n} of head {number}": a for n, a in enumerate(head.anchors, 1)}
        facts |= {f"{key} of head {number}": asdict(head)[key] for key in ("kind", "scale_xy")}
    return facts


def _same(first: object, second: object) -> bool:
    if isinstance(first, float | tuple) and isinstance(second, float | int | tuple):
        return bool(np.allclose(first, second, rtol=1e-3, atol=0))
    return first == second


def _written(fact: object) -> str:
    if isinstance(fact, tuple):
        return "x".join(map(_written, fact))
    return f"{fact:g}" if isinstance(fact, float) else str(fact)


def renamed_classes(first: ModelSpec, second: ModelSpec) -> list[str]:
    if not (first.has_names and second.has_names):
        return []
    return [f"{a} / {b}" for a, b in zip(first.labels, second.labels, strict=False) if a != b]


def compare_layers(
    first: Stage, second: Stage, image: Image, precision: Precision
) -> tuple[int, Divergence | None, list[str]]:
    """How many layers were compared, the first that diverges, and what else that suggests.

    Both get the first's pixels, so that a difference here is the network's own."""
    if not (first.layers and second.layers) or _input(first.spec) != _input(second.spec):
        return 0, None, []
    pixels = network_input([image], first.spec)
    expected = first.layers(pixels)
    ratios = signal_to_noise(expected, second.layers(pixels), precision)
    if (where := first_divergence(ratios, precision)) and where.position == 1:
        swapped = second.layers(np.ascontiguousarray(pixels[:, ::-1]))
        if not first_divergence(signal_to_noise(expected, swapped, precision), precision):
            return len(ratios), where, ["the second's network has red and blue swapped"]
    return len(ratios), where, []


def _input(spec: ModelSpec) -> tuple[int, int, int]:
    return spec.channels, spec.height, spec.width


def heads_differ(first: Stage, second: Stage, image: Image, precision: Precision) -> list[str]:
    if not (first.heads and second.heads) or _input(first.spec) != _input(second.spec):
        return []
    pixels = network_input([image], first.spec)
    errors = map(head_error, first.heads(pixels), second.heads(pixels))
    return [
        f"output {number} of the network differs by {error:.2%} of its range"
        for number, error in enumerate(errors, 1)
        if error > TOLERANCES[precision].head_error
    ]


def tail_faults(stage: Stage, image: Image, thresholds: Thresholds) -> list[str]:
    """Where a file's own decode does not do what its spec says, the anchors that it gets wrong."""
    spec = stage.spec
    if not (stage.heads and task_of(spec).has_boxes) or spec.precision == "int8":
        return []
    heads = stage.heads(network_input([image], spec))
    expected, found = (
        task_of(spec).objects({name: values[0] for name, values in outputs.items()})[0]
        for outputs in (
            CpuPostprocessor(spec)(heads, thresholds),
            stage.backend.infer([image], thresholds),
        )
    )
    lost = expected[pairwise_iou(expected, found).max(1, initial=0) < 0.95]
    lost = lost[(lost[:, 2:] > lost[:, :2]).all(1)]
    every_box = decode_every_box(heads, spec)[0][0]
    slots = (
        int(np.nan_to_num(np.abs(every_box - box).sum(1), nan=np.inf).argmin()) for box in lost
    )
    anchors = [_anchor_of(slot, spec.heads) for slot in slots]
    if not anchors:
        return []
    by_count = sorted(set(anchors), key=lambda anchor: (-anchors.count(anchor), anchor))
    return [f"the decode in {stage.name} does not follow its own spec, at {some_of(by_count, 3)}"]


def _anchor_of(slot: int, heads: tuple[Head, ...]) -> str:
    starts: Array = np.cumsum([0, *(head.predictions for head in heads)])
    index = int(np.searchsorted(starts, slot, "right")) - 1
    return f"anchor {(slot - starts[index]) // heads[index].cells + 1} of head {index + 1}"
