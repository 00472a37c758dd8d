"""ReferenceRunner: wraps any function from pixels to raw heads in our pre- and post-processing."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from yolo_deploy.backends.base import Outputs, Probes, Runner, Stages
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import INPUT, ModelSpec, Thresholds
from yolo_deploy.graph.artifact import load_fp32_network
from yolo_deploy.graph.passes.mish import algebraic_mish
from yolo_deploy.graph.postprocess.standalone import CpuPostprocessor
from yolo_deploy.graph.sessions import open_session
from yolo_deploy.io.images.preprocessing import preprocess
from yolo_deploy.io.images.reading import Image

Network = Callable[[Array], list[Array]]
"""A function from a preprocessed FP32 batch to the network's outputs."""


class ReferenceRunner(Runner):
    """Runs the preprocessing, decode and NMS on the CPU, around a function that runs the network.

    `name` is the back end's, and `version` says which runtime `network` uses.
    """

    def __init__(
        self,
        network: Network,
        spec: ModelSpec,
        batch: int,
        name: str = "source",
        version: str | None = None,
    ) -> None:
        self.name, self.version = name, version or name
        self.network, self.spec, self.batch = network, spec, batch
        self._postprocess = CpuPostprocessor(spec)

    def infer(self, images: Sequence[Image], thresholds: Thresholds) -> Outputs:
        return self._postprocess(self.network(preprocess(images, self.spec)), thresholds)

    def stages(self, images: Sequence[Image]) -> Stages:
        prepare = partial(preprocess, images, self.spec)
        network = partial(self.network, prepare())
        postprocess = partial(self._postprocess, network(), self.spec.thresholds)
        return Stages(prepare, network, postprocess if self.spec.has_postprocess else None)

    def probes(self, onnx: Path | None) -> Probes:
        return Probes(heads=self.network)


def reference_runner(artifact: Path) -> ReferenceRunner:
    """Open an exported file on ONNX Runtime with FP32 arithmetic, simulating any Q/DQ nodes."""
    model, spec = load_fp32_network(artifact)
    algebraic_mish(model)
    session = open_session(model)
    return ReferenceRunner(lambda pixels: session.run(None, {INPUT: pixels}), spec, 1)
