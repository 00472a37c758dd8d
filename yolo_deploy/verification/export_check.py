"""Every export is run, as Detector will run it, beside its source."""

import numpy as np
import onnx_ir as ir

from yolo_deploy.errors import YoloDeployError
from yolo_deploy.graph.cpu import tune_for_cpu
from yolo_deploy.graph.fp16 import to_fp32
from yolo_deploy.graph.topology import Array
from yolo_deploy.media.scenes import probe_input
from yolo_deploy.progress import Reporter
from yolo_deploy.runtime.probing import Probe, layer_tensors
from yolo_deploy.runtime.sessions import open_session, runtime_errors
from yolo_deploy.sources import Source
from yolo_deploy.spec import INPUT, Precision
from yolo_deploy.verification.layers import first_divergence, signal_to_noise
from yolo_deploy.verification.tolerances import TOLERANCES, head_error

# The source sees the middle one of three images alone, so any mixing within a batch shows.
BATCH, COMPARED = 3, slice(1, 2)


def check_export(model: ir.Model, source: Source, precision: Precision, reporter: Reporter) -> None:
    spec = source.spec
    with reporter.task(f"comparing it with {source.title}", None):
        pixels = probe_input(spec, BATCH)
        expected = source.heads(pixels[COMPARED])
        if not all(np.isfinite(head).all() for head in expected):
            raise YoloDeployError(
                f"{spec.name} itself gives values that are not finite. Its training diverged, or "
                "its weights are damaged."
            )
        try:
            error = max(map(head_error, expected, _heads(model, spec.network_outputs, pixels)))
        except YoloDeployError as failure:
            raise YoloDeployError(
                f"the export of {spec.name} does not run on a batch. Make its source with a "
                f"dynamic batch. {failure}"
            ) from failure
        if error > TOLERANCES[precision].head_error:
            raise YoloDeployError(
                f"the export disagrees with {source.title}, by {error:.2%} of an output's range, "
                f"so it was not written. {_whereabouts(model, source, precision, pixels[COMPARED])}"
            )
    reporter.note(f"It agrees with {source.title}: outputs differ by {error:.2g} of their range.")


def _heads(model: ir.Model, names: tuple[str, ...], pixels: Array) -> list[Array]:
    """The tail stays and runs too."""
    model = model.clone()
    values = ir.convenience.create_value_mapping(model.graph, include_subgraphs=False)
    model.graph.outputs.extend(values[n] for n in names if not values[n].is_graph_output())
    tune_for_cpu(model)
    with runtime_errors():
        heads: list[Array] = open_session(model).run(names, {INPUT: pixels})
    return [head[COMPARED] for head in heads]


def _whereabouts(model: ir.Model, source: Source, precision: Precision, pixels: Array) -> str:
    to_fp32(model := model.clone())
    found = Probe(model, layer_tensors(model))(pixels)
    where = first_divergence(signal_to_noise(source.layers(pixels), found, precision), precision)
    if precision == "fp16":
        remedy = "Export it in FP32."
    else:
        remedy = "Is its forward random, or does it depend on the batch or on earlier calls?"
    return f"The first layer that diverges is {where}. {remedy}" if where else remedy
