"""Work out the pixel range and color order of an ONNX file that differs from its family."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import INPUT, ModelSpec
from yolo_deploy.graph.probing import Probe
from yolo_deploy.graph.topology import add_constant, convolutions, dims_of, name_of
from yolo_deploy.importers.families import Family
from yolo_deploy.importers.input_scaling import measure_scaling
from yolo_deploy.importers.onnx.file import ThirdPartyFile
from yolo_deploy.io.images.synthetic import probe_input

_IMAGENET_MEAN = 255 * np.array([0.485, 0.456, 0.406])
_IMAGENET_STD = 255 * np.array([0.229, 0.224, 0.225])
_SMALLEST_PATCH = 8
_FOCUS_CHANNELS = 12  # YOLOX's first layer stacks each 2x2 block of pixels as channels.
# The first layer's output RMS exceeds this only for pixels outside the range it was trained on.
_MAX_STEM_RMS = 40


def infer_preprocessing(
    file: ThirdPartyFile, model: ir.Model, family: Family, spec: ModelSpec
) -> ModelSpec:
    """Return the spec with the range and the order of colors that this file expects.

    `model` is a copy of the file's graph, simplified at the spec's size. If the weights need
    normalized pixels, that step is added to both graphs.
    """
    if not (layers := [*convolutions(model).values()]):
        raise YoloDeployError(f"{file.path} has no convolutions, so it is not a YOLO or a DETR.")
    if (first_input := name_of((first := layers[0]).inputs[0])) == INPUT:
        if family.normalizes_input_of_vit and any(map(_embeds_patches, layers)):
            progress.note(
                f"{file.path} has a vision transformer for a backbone, so its pixels are "
                "normalized with ImageNet's mean and standard deviation."
            )
            for graph in (file.model, model):
                _add_normalization(graph, _IMAGENET_MEAN / 255, _IMAGENET_STD / 255)
        return spec
    probe = Probe(model, [first_input])
    shape = (spec.channels, spec.height, spec.width)
    scaling = measure_scaling(lambda pixels: probe(pixels)[first_input], shape)
    if scaling.swaps_colors:
        spec = replace(spec, color="bgr" if spec.color == "rgb" else "rgb")
        progress.note(f"{file.path} swaps red and blue itself, so it gets {spec.color.upper()}.")
    if scaling.changes_values:
        # YOLOX changed its order of colors when it dropped the mean, so either order is possible.
        if not scaling.white or (family.early_models_normalize_input and scaling.mean):
            raise YoloDeployError(
                f"{file.path} {scaling} before its first convolution, and it is not clear which "
                "pixels that is meant for. Make the file again without that scaling, or export "
                "its PyTorch module with a description of its input."
            )
        progress.note(f"{file.path} {scaling}, so it gets pixels from 0 to {scaling.white}.")
        scale = scaling.white / 255
        return replace(spec, pixel_scale=scale, pad_value=spec.pad_value / spec.pixel_scale * scale)
    may_be_normalized = family.early_models_normalize_input and spec.color == family.color
    if may_be_normalized and _was_trained_normalized(model, first, spec):
        progress.note(
            f"{file.path} has the weights of a YOLOX from before August 2021, so it gets RGB "
            "pixels, normalized with ImageNet's mean and standard deviation."
        )
        for graph in (file.model, model):
            _add_normalization(graph, _IMAGENET_MEAN, _IMAGENET_STD)
        return replace(spec, color="rgb")
    return spec


def _embeds_patches(conv: ir.Node) -> bool:
    """Return whether a convolution cuts the image into a vision transformer's patches."""
    strides = conv.attributes.get_ints("strides", [1])
    return name_of(conv.inputs[0]) == INPUT and strides[0] >= _SMALLEST_PATCH


def _was_trained_normalized(model: ir.Model, first: ir.Node, spec: ModelSpec) -> bool:
    """Return whether a YOLOX was trained on normalized pixels, which only its weights can show.

    Batch norm keeps a trained stem's outputs small, in single digits, for its training pixel range.
    Pixels from 0 to 255 are some 60 times as large as normalized ones, and so are those outputs.
    """
    if dims_of(first.inputs[0])[:1] != [_FOCUS_CHANNELS]:
        return False
    match first.outputs[0].consumers():
        case [norm] if norm.op_type == "BatchNormalization":
            first = norm
    (stem,) = Probe(model, [name_of(first.outputs[0])])(probe_input(spec, 1)).values()
    return bool(np.median(np.sqrt(np.square(stem).mean((0, 2, 3)))) > _MAX_STEM_RMS)


def _add_normalization(model: ir.Model, mean: Array, std: Array) -> None:
    """Make the graph start with (images - mean) / std, given a value of each for each channel."""
    graph, images = model.graph, model.graph.inputs[0]
    uses, start, result = images.uses(), graph[0], images
    for operator, name, values in (("Sub", "input_mean", mean), ("Div", "input_std", std)):
        operands = [result, add_constant(graph, name, values.astype(np.float32)[:, None, None])]
        result = ir.val(f"{name}/applied", ir.DataType.FLOAT)
        graph.insert_before(start, ir.node(operator, operands, outputs=[result], name=name))
    for node, index in uses:
        node.replace_input_with(index, result)
