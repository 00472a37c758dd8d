"""Work out which pixels another exporter's ONNX file takes, where its family's are not right."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import INPUT, ModelSpec
from yolo_deploy.graph.probing import Probe
from yolo_deploy.graph.topology import convolutions, name_of, sides_of
from yolo_deploy.importers.input_scaling import measure_scaling
from yolo_deploy.importers.onnx.file import ThirdPartyFile
from yolo_deploy.importers.onnx.surgery import normalize_input
from yolo_deploy.io.images.synthetic import probe_input

_IMAGENET_MEAN = 255 * np.array([0.485, 0.456, 0.406])
_IMAGENET_STD = 255 * np.array([0.229, 0.224, 0.225])
_FOCUS_CHANNELS = 12
_OVERDRIVEN = 40


def with_own_input(file: ThirdPartyFile, fixed: ir.Model, spec: ModelSpec) -> ModelSpec:
    """Return the spec with the range and the order of colors that this file expects.

    `fixed` is the file's graph, simplified at the spec's size.
    """
    first = next(iter(convolutions(fixed).values()))
    if (read := name_of(first.inputs[0])) == INPUT:
        return spec
    probe, is_yolox = Probe(fixed, [read]), spec.heads[0].kind == "yolox"
    shape = (spec.channels, spec.height, spec.width)
    scaling = measure_scaling(lambda pixels: probe(pixels)[read], shape)
    if scaling.swaps_colors:
        spec = replace(spec, color="bgr" if spec.color == "rgb" else "rgb")
        progress.note(f"{file.path} swaps red and blue itself, so it gets {spec.color.upper()}.")
    if scaling.changes_values:
        # YOLOX changed its order of colors when it dropped the mean, so either order is possible.
        if not scaling.white or (is_yolox and scaling.mean):
            raise YoloDeployError(
                f"{file.path} {scaling} before its first convolution, and it is not clear which "
                "pixels that is meant for. Make the file again without that scaling, or export "
                "its PyTorch module with a description of its input."
            )
        progress.note(f"{file.path} {scaling}, so it gets pixels from 0 to {scaling.white}.")
        scale = scaling.white / 255
        return replace(spec, pixel_scale=scale, pad_value=spec.pad_value / spec.pixel_scale * scale)
    if is_yolox and spec.color == "bgr" and _is_legacy_yolox(fixed, first, spec):
        progress.note(
            f"{file.path} has the weights of a YOLOX from before August 2021, so it gets RGB "
            "pixels, normalized with ImageNet's mean and standard deviation."
        )
        for model in (file.model, fixed):
            normalize_input(model, _IMAGENET_MEAN, _IMAGENET_STD)
        return replace(spec, color="rgb")
    return spec


def _is_legacy_yolox(fixed: ir.Model, first: ir.Node, spec: ModelSpec) -> bool:
    """Only the weights tell the two generations apart.

    Batch norm keeps a trained stem's outputs at a few units for the pixels that it was trained on.
    Pixels from 0 to 255 are some 60 times as large as normalized ones, and so are those outputs.
    """
    if sides_of(first.inputs[0])[:1] != [_FOCUS_CHANNELS]:
        return False
    match first.outputs[0].consumers():
        case [norm] if norm.op_type == "BatchNormalization":
            first = norm
    (stem,) = Probe(fixed, [name_of(first.outputs[0])])(probe_input(spec, 1)).values()
    return bool(np.median(np.sqrt(np.square(stem).mean((0, 2, 3)))) > _OVERDRIVEN)
