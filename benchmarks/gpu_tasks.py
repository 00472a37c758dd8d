"""Hold a trained segmentation or pose model on a GPU to the CPU's results, and time it in FP16."""

import argparse
import gzip
import sys
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import cv2
import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor, nn
from torch.nn import functional

import yolo_deploy as yd
from benchmarks.gpu_kernels import Launch, describe_launches
from yolo_deploy.backends.base import RunOptions
from yolo_deploy.backends.common.reference import ReferenceRunner
from yolo_deploy.backends.cuda import pipeline
from yolo_deploy.backends.cuda.raw_heads import RawHeadPipeline
from yolo_deploy.backends.registry import open_runner
from yolo_deploy.benchmarking.timing import measure
from yolo_deploy.core.spec import INPUT, Precision, task_of
from yolo_deploy.core.tolerances import TOLERANCES
from yolo_deploy.graph.passes.standardize import standardize
from yolo_deploy.graph.topology import array_of, name_of
from yolo_deploy.importers.loading import TorchSource, load_source
from yolo_deploy.io.finding import images_under
from yolo_deploy.io.images.reading import Image, read_image
from yolo_deploy.training.onnx_operators import OPERATORS
from yolo_deploy.verification.comparison import Matches

BATCH, TIMED_FRAMES = 4, 8
CASES = (((640, 480), 0.25), ((1920, 1080), 0.25), ((640, 480), 0.001))
MAX_DET = 100  # This is COCO's limit.
_OPERATORS = OPERATORS | {
    "ConvTranspose": lambda a, x, kernel, bias: functional.conv_transpose2d(
        x, kernel, bias, a["strides"], a["pads"][:2]
    )
}


class OnnxModule(nn.Module):
    """Runs an ONNX network in PyTorch, for a GPU that has no other runtime."""

    def __init__(self, graph: ir.Graph) -> None:
        super().__init__()
        self.graph = graph
        self.constants = {n: torch.tensor(array_of(v)) for n, v in graph.initializers.items()}
        # Shapes and scales stay on the CPU, where reading them does not wait for the GPU.
        self.weight_names = [
            name
            for name, value in graph.initializers.items()
            if self.constants[name].is_floating_point() and value.consumers()[0].op_type != "Resize"
        ]
        self.weights = nn.ParameterList(
            nn.Parameter(self.constants[name], requires_grad=False) for name in self.weight_names
        )

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        values = {**self.constants, **dict(zip(self.weight_names, self.weights, strict=True))}
        values[INPUT] = images
        for node in self.graph:
            attributes = {name: attribute.value for name, attribute in node.attributes.items()}
            inputs = (
                None if value is None else values.get(name_of(value)) for value in node.inputs
            )
            values[name_of(node.outputs[0])] = _OPERATORS[node.op_type](attributes, *inputs)
        return tuple(values[name_of(value)] for value in self.graph.outputs)


def open_model(model: Path, backend: str, precision: Precision, folder: Path) -> yd.Detector:
    opened: Any
    if backend == "torch":
        opened = source = load_source(model)
        if not isinstance(source, TorchSource):
            standardize(network := source.network(), source.spec)
            opened = TorchSource(lambda: OnnxModule(network.graph), source.spec, source.files)
        options = RunOptions(backend, "cuda", BATCH, precision=precision)
    else:
        opened = yd.export(model, precision=precision, output=folder / "exported.onnx")
        options = RunOptions(backend, "cuda", BATCH)
    return yd.Detector(open_runner(opened, options))


def agrees(detector: yd.Detector, photos: list[Image], expected: Sequence[Any]) -> bool:
    """Print how the results, with their masks or keypoints, compare with the CPU's."""
    task, matches = task_of(detector.spec), Matches(TOLERANCES[detector.spec.precision])
    for found, wanted in zip(detector(photos, confidence=0.1), expected, strict=True):
        matches.add(task.compare(found, wanted, matches.tolerance, 0.3, (False, False)))
    print(
        f"{detector.spec.precision}: {matches.matched} objects match the CPU's, and "
        f"{matches.unmatched} do not; {len(detector.runner.graphs)} CUDA graphs"  # type: ignore[attr-defined]
    )
    return matches.agree and matches.matched > 0


def describe_speed(
    detector: yd.Detector, frames: Sequence[Image], confidence: float, seconds: float
) -> str:
    """Return the time and the downloaded bytes of a frame, as means over the frames."""
    runner, thresholds = detector.runner, detector.spec.thresholds_with(confidence, max_det=MAX_DET)
    outputs, endless = [runner.infer([frame], thresholds) for frame in frames], cycle(frames)
    to_outputs, to_results = (
        measure(work, seconds, warm_up=1).p50 / len(frames)
        for work in (
            lambda: [runner.infer([next(endless)], thresholds) for _ in frames],
            lambda: [detector.predict([next(endless)], thresholds) for _ in frames],
        )
    )
    boxes = np.mean([min(output["num_dets"].item(), MAX_DET) for output in outputs])
    sizes = {name: np.mean([o[name].nbytes for o in outputs]) / 1000 for name in outputs[0]}
    return (
        f"{to_results:.3f} ms, of which {to_results - to_outputs:.3f} make the result on the host; "
        f"{boxes:.1f} boxes; kB of outputs for an image: "
        + ", ".join(f"{name} {size:.0f}" for name, size in sizes.items())
    )


def describe_kernels(runner: RawHeadPipeline, frame: Image, repeats: int) -> str:
    """Return the time of each kernel after the network, on one frame's heads."""
    runner.infer([frame], runner.spec.thresholds)
    launches: list[Launch] = []
    with mock.patch.object(runner.stream, "launch", lambda *launch: launches.append(launch)):
        runner.enqueue_postprocess(1)
        if runner.masks:
            runner.masks.enqueue(1, runner.addresses)
    with runner.stream.current():
        return describe_launches(runner.stream, launches, repeats)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="it may be there as MODEL.gz instead")
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--backend", choices=["tensorrt", "torch", "onnxruntime"], default="torch")
    parser.add_argument("--photos", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=0.4, help="of each timing")
    parser.add_argument("--repeats", type=int, default=50, help="of the kernels in each graph")
    args = parser.parse_args()
    photos = [*map(read_image, images_under(args.images)[: args.photos])]
    with TemporaryDirectory() as name:
        folder, model = Path(name), args.model
        if not model.exists():
            model = folder / model.name
            model.write_bytes(gzip.decompress(Path(f"{args.model}.gz").read_bytes()))
        source = load_source(model)
        cpu = ReferenceRunner(source.heads, source.spec, 1)
        expected = yd.Detector(cpu)(photos, confidence=0.1)
        with open_model(model, args.backend, "fp32", folder) as detector:
            is_right = agrees(detector, photos, expected)
        detectors = {"ours": (detector := open_model(model, args.backend, "fp16", folder))}
        is_right &= agrees(detector, photos, expected)
        if task_of(source.spec).prototypes(source.spec):
            with mock.patch.object(pipeline, "task_of") as task:
                task.return_value.prototypes.return_value = None
                detectors["downloading the prototypes"] = open_model(
                    model, args.backend, "fp16", folder
                )
    network = measure(detector.runner.stages(photos[:1]).network, args.seconds).p50
    print(f"{source.spec.name} in FP16 on {detector.runner.version}: network {network:.3f} ms")
    for size, confidence in CASES:
        frames: list[Any] = [cv2.resize(photo, size) for photo in photos[:TIMED_FRAMES]]
        print(f"{size[0]}x{size[1]} at {confidence}:")
        for title, timed in detectors.items():
            print(f"  {title}: {describe_speed(timed, frames, confidence, args.seconds)}")
    if isinstance(detector.runner, RawHeadPipeline):
        counts = [(result.confidence > 0.25).sum() for result in expected]
        times = describe_kernels(detector.runner, photos[np.argmax(counts)], args.repeats)
        print(f"Microseconds with {max(counts)} boxes: {times}")
    return int(not is_right)


if __name__ == "__main__":
    sys.exit(main())
