"""Find why two models disagree: in their specs, their layers, their raw heads or their decode."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from yolo_deploy.core.errors import list_some
from yolo_deploy.core.results import Array, pairwise_iou
from yolo_deploy.core.spec import Head, ModelSpec, Precision, Thresholds, task_of
from yolo_deploy.core.tolerances import TOLERANCES, coarser, output_errors
from yolo_deploy.graph.postprocess.standalone import CpuPostprocessor, decode_every_box
from yolo_deploy.io.images.preprocessing import preprocess
from yolo_deploy.io.images.reading import Image
from yolo_deploy.verification.layers import Divergence, first_divergence
from yolo_deploy.verification.models import ComparedModel

# A layer's signal-to-noise ratio in decibels. Correct INT8 models have had layers as low as 7.
_LOWEST_INT8_NOISE_SNR = 4
_SAME_BOX_IOU = 0.95
_SPEC_FIELDS = {
    "color": "the colour order",
    "pixel_scale": "the scale of the pixels",
    "fit": "the resize mode",
    "pad_value": "the padding",
    "best_class": "best-class scoring",
    "distance_exponent": "the distance exponent of NMS",
}


@dataclass(frozen=True)
class Diagnosis:
    layers_compared: int
    diverging_layer: str | None
    causes: list[str]
    """A sentence on each fault. Any one of them means that the models disagree."""
    notes: list[str]


def diagnose(
    first: ComparedModel,
    second: ComparedModel,
    image: Image,
    thresholds: Thresholds,
    results_agree: bool,
    has_mismatches: bool,
) -> Diagnosis:
    """Compare the two models step by step on one image.

    This is done even when their results agree, because a small fault can hide in the tolerances.
    """
    precision = coarser(first.spec.precision, second.spec.precision)
    causes, notes = [*_spec_differences(first.spec, second.spec)], list[str]()
    compared, divergence, head_causes = 0, None, list[str]()
    if _input_shape(first.spec) == _input_shape(second.spec):
        # Both networks get the same pixels, so that any difference is in the networks themselves.
        pixels = preprocess([image], first.spec)
        is_slow = first.probes.layers_are_slow or second.probes.layers_are_slow
        if not (results_agree and is_slow):
            compared, divergence, is_swapped = _compare_layers(first, second, pixels, precision)
            if is_swapped:
                causes.append("the second's network has red and blue swapped")
        head_causes = _head_differences(first, second, pixels, precision)
    if divergence and results_agree and np.isfinite(divergence.snr):
        if precision == "int8" and divergence.snr > _LOWEST_INT8_NOISE_SNR:
            notes.append(f"The results agree, though INT8 is noisy at {divergence}.")
            divergence = None
        elif precision != "int8" and not head_causes:
            # The heads agree, so the networks are equivalent and only store this layer differently,
            # for example rescaled.
            divergence = None
    causes += [f"the first layer that diverges is {divergence}"] if divergence else head_causes
    if has_mismatches and not (results_agree or causes):
        for model in (first, second):
            causes += _decode_faults(model, image, thresholds)
        if compared and not causes:
            notes.append(
                "Their specs, layers and decodes agree, so the cause is rounding: it moves scores, "
                "and changes which of two near-equal boxes NMS keeps."
            )
    return Diagnosis(compared, divergence.layer if divergence else None, causes, notes)


def renamed_classes(first: ModelSpec, second: ModelSpec) -> list[str]:
    """Return "first / second" for each class that the two specs name differently."""
    if not (first.has_names and second.has_names):
        return []
    return [f"{a} / {b}" for a, b in zip(first.labels, second.labels, strict=False) if a != b]


def _spec_differences(first: ModelSpec, second: ModelSpec) -> Iterator[str]:
    """Yield a sentence for each setting that differs and that changes the results."""
    a, b = _settings(first), _settings(second)
    for what in a:
        if what in b and not _is_same(a[what], b[what]):
            yield f"{what} is {_format(a[what])} in the first, {_format(b[what])} in the second"


def _settings(spec: ModelSpec) -> dict[str, object]:
    """Return the settings that affect a model's results, keyed by their names in a report."""
    settings: dict[str, object] = {
        "the input size": (spec.width, spec.height),
        "the number of classes": len(spec.labels),
        "the number of heads": len(spec.heads),
        "the branch": "NMS-free" if spec.thresholds.iou == 1 else "with NMS",
        **{title: getattr(spec, key) for key, title in _SPEC_FIELDS.items()},
        **{f"the {spec.task} option {key!r}": value for key, value in spec.task_options.items()},
    }
    for number, head in enumerate(spec.heads, 1):
        settings[f"the number of anchors of head {number}"] = len(head.anchors)
        settings |= {f"anchor {n} of head {number}": a for n, a in enumerate(head.anchors, 1)}
        settings |= {f"{key} of head {number}": getattr(head, key) for key in ("kind", "scale_xy")}
    return settings


def _is_same(first: object, second: object) -> bool:
    if isinstance(first, float | tuple) and isinstance(second, float | int | tuple):
        return bool(np.allclose(first, second, rtol=1e-3, atol=0))
    return first == second


def _format(value: object) -> str:
    if isinstance(value, tuple):
        return "x".join(map(_format, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def _input_shape(spec: ModelSpec) -> tuple[int, int, int]:
    return spec.channels, spec.height, spec.width


def _compare_layers(
    first: ComparedModel, second: ComparedModel, pixels: Array, precision: Precision
) -> tuple[int, Divergence | None, bool]:
    """Compare the output of each convolution that both networks have.

    Returns their number, the first that diverges, and whether swapping red and blue in the second
    network's input makes them all agree.
    """
    if not (first.probes.layers and second.probes.layers):
        return 0, None, False
    expected, found = first.probes.layers(pixels), second.probes.layers(pixels)
    divergence, is_swapped = first_divergence(expected, found, precision), False
    if divergence and divergence.position == 1:
        swapped = second.probes.layers(np.ascontiguousarray(pixels[:, ::-1]))
        is_swapped = not first_divergence(expected, swapped, precision)
    return len(expected.keys() & found.keys()), divergence, is_swapped


def _head_differences(
    first: ComparedModel, second: ComparedModel, pixels: Array, precision: Precision
) -> list[str]:
    """Return a sentence for each raw head that differs by more than the precision allows."""
    if not (first.probes.heads and second.probes.heads):
        return []
    errors = output_errors(first.spec, first.probes.heads(pixels), second.probes.heads(pixels))
    return [
        f"output {number} of the network differs by {error:.2%} of its range"
        for number, error in enumerate(errors, 1)
        if error > TOLERANCES[precision].head_error
    ]


def _decode_faults(model: ComparedModel, image: Image, thresholds: Thresholds) -> list[str]:
    """Check a model's own decode against what its spec describes, on its own raw heads.

    Returns a sentence that names the anchors whose boxes are missing from its output, if there are
    any.
    """
    spec, task = model.spec, task_of(model.spec)
    if not (model.probes.heads and task.has_boxes) or spec.precision == "int8":
        return []
    heads = model.probes.heads(preprocess([image], spec))
    reference = CpuPostprocessor(spec)(heads, thresholds)
    expected = task.objects({name: values[0] for name, values in reference.items()})[0]
    found = task.objects(model.infer(image, thresholds))[0]
    missed = expected[pairwise_iou(expected, found).max(1, initial=0) < _SAME_BOX_IOU]
    missed = missed[(missed[:, 2:] > missed[:, :2]).all(1)]  # A box with no area overlaps nothing.
    if not len(missed):
        return []
    every_box = decode_every_box(heads, spec)[0][0]
    predictions = (
        int(np.nan_to_num(np.abs(every_box - box).sum(1), nan=np.inf).argmin()) for box in missed
    )
    anchors = [_describe_anchor(prediction, spec.heads) for prediction in predictions]
    by_count = sorted(set(anchors), key=lambda anchor: (-anchors.count(anchor), anchor))
    return [f"the decode in {model.name} does not follow its own spec, at {list_some(by_count, 3)}"]


def _describe_anchor(prediction: int, heads: tuple[Head, ...]) -> str:
    """Name the head and the anchor that a prediction comes from, given its index."""
    starts: Array = np.cumsum([0, *(head.predictions for head in heads)])
    index = int(np.searchsorted(starts, prediction, "right")) - 1
    return f"anchor {(prediction - starts[index]) // heads[index].cells + 1} of head {index + 1}"
