"""Check an exported network against the original model, before the file is written."""

import numpy as np
import onnx_ir as ir

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import INPUT, Precision
from yolo_deploy.core.tolerances import TOLERANCES, output_errors
from yolo_deploy.graph.passes.fp16 import emulate_fp16
from yolo_deploy.graph.passes.mish import algebraic_mish
from yolo_deploy.graph.probing import layer_probe
from yolo_deploy.graph.sessions import open_session, runtime_errors
from yolo_deploy.importers.loading import Source
from yolo_deploy.io.images.synthetic import probe_input
from yolo_deploy.verification.layers import first_divergence

# The export runs a batch of three images and the original model only the middle one, which reveals
# any leakage between the images of a batch.
BATCH, COMPARED = 3, slice(1, 2)


class ExportCheck:
    """Compares exports with the original model's raw heads for a generated image."""

    def __init__(self, source: Source) -> None:
        self._source, self._name = source, source.spec.name
        self._pixels = probe_input(source.spec, BATCH)
        self._expected = source.heads(self._pixels[COMPARED])
        if not all(np.isfinite(head).all() for head in self._expected):
            raise YoloDeployError(
                f"{self._name} itself gives values that are not finite. Its training diverged, or "
                "its weights are damaged."
            )

    def check_fp32(self, model: ir.Model) -> None:
        """Raise an error unless the FP32 network agrees with the original model.

        It runs first for every export, because a lower precision's tolerance can hide a fault.
        """
        title = self._source.title
        with progress.step(f"comparing it with {title}", None):
            algebraic_mish(model := model.clone())
            try:
                error = self._head_error(model, self._pixels, COMPARED)
            except YoloDeployError as failure:
                raise YoloDeployError(
                    f"the export of {self._name} does not run on a batch. Make its source with a "
                    f"dynamic batch. {failure}"
                ) from failure
            if error > TOLERANCES["fp32"].head_error:
                raise YoloDeployError(
                    f"the export disagrees with {title}, by {error:.2%} of an output's range, so "
                    f"it was not written.{self._locate_error(model, 'fp32')} Is its forward "
                    "random, or does it depend on the batch or on earlier calls?"
                )
        progress.note(f"It agrees with {title}: outputs differ by {error:.2g} of their range.")

    def check_fp16(self, model: ir.Model, precision: Precision) -> None:
        """Raise an error if an FP16 or INT8 network overflows, or is too far from the original.

        FP16 is emulated on the CPU, so that what would overflow on a GPU does so here.
        """
        with progress.step(f"checking it in {precision}", None):
            emulate_fp16(model := model.clone())
            error = self._head_error(model, self._pixels[COMPARED], slice(None))
            if error == np.inf or error > TOLERANCES[precision].head_error:
                what = "overflows" if error == np.inf else f"is off by {error:.0%} of an output"
                raise YoloDeployError(
                    f"in FP16, {self._name} {what}, so it was not written."
                    f"{self._locate_error(model, precision)} Keep it in FP32."
                )

    def _head_error(self, model: ir.Model, pixels: Array, compared: slice) -> float:
        """Return the largest error in a raw head, as a fraction of that head's range.

        The heads are added to the existing outputs, so this also checks that any post-processing
        runs.
        """
        names = self._source.spec.network_outputs
        values = ir.convenience.create_value_mapping(model.graph, include_subgraphs=False)
        model.graph.outputs.extend(values[n] for n in names if not values[n].is_graph_output())
        with runtime_errors():
            heads = open_session(model).run(names, {INPUT: pixels})
        found = [head[compared] for head in heads]
        return max(output_errors(self._source.spec, self._expected, found))

    def _locate_error(self, model: ir.Model, precision: Precision) -> str:
        """Return a sentence that names the first layer that diverges, or an empty string."""
        pixels = self._pixels[COMPARED]
        layer = first_divergence(self._source.layers(pixels), layer_probe(model)(pixels), precision)
        return f" The first layer that diverges is {layer}." if layer else ""
