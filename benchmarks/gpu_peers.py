"""Compare our time from array to boxes on a GPU with that of other pipelines.

Each runs the same FP16 network. They are timed in alternation, so that all meet the same noise.
"""

import argparse
import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

import yolo_deploy as yd
from benchmarks.models import SEEDED_BOXES
from yolo_deploy.backends.base import RunOptions
from yolo_deploy.backends.cuda.device import open_device
from yolo_deploy.backends.registry import open_runner
from yolo_deploy.backends.tensorrt.builder import BuildOptions, compile_network
from yolo_deploy.backends.tensorrt.runner import deserialize
from yolo_deploy.benchmarking.timing import measure
from yolo_deploy.core.spec import INPUT, ModelSpec
from yolo_deploy.graph.artifact import load_artifact, remove_postprocess
from yolo_deploy.importers.darknet.architectures import BUILT_IN
from yolo_deploy.importers.darknet.random_weights import random_weights
from yolo_deploy.importers.darknet.weights import write_weights
from yolo_deploy.importers.loading import SourceOptions, TorchSource, load_source
from yolo_deploy.io.finding import images_under
from yolo_deploy.io.images.preprocessing import LetterboxTransform, preprocess_uint8
from yolo_deploy.io.images.reading import Image, read_image
from yolo_deploy.io.images.synthetic import generated_scene

Network = Callable[[Tensor], Sequence[Tensor]]
Predict = Callable[[Tensor], tuple[Tensor, Tensor]]
"""A function that takes a resized image, and returns every box and its scores before NMS."""
Pipeline = Callable[[Image, float], Any]
"""A function that takes an image and a confidence threshold, and returns an item for each box."""

FRAMES, ROUNDS, ROUND_SECONDS, STREAM_SECONDS = 4, 5, 0.06, 0.06
MAX_CANDIDATES = 30_000  # This is Ultralytics' limit.
CASES = (((640, 480), 0.25), ((640, 480), 0.005), ((1920, 1080), 0.25), ((3840, 2160), 0.25))


def usual_pipeline(network: Network, spec: ModelSpec, device: str, as_graph: bool) -> Pipeline:
    """Return a pipeline of OpenCV's resize, a decode in PyTorch and torchvision's NMS.

    With `as_graph` it is as an expert would tune it: the upload is from pinned memory, and one CUDA
    graph holds everything from there to the decoded boxes.
    """
    batched_nms, decode = import_module("torchvision.ops").batched_nms, _decoder(spec, device)

    def predict(resized: Tensor) -> tuple[Tensor, Tensor]:
        pixels = resized.to(device, non_blocking=as_graph).permute(2, 0, 1)[None]
        return decode(network(pixels * spec.pixel_scale))

    step = _as_cuda_graph(predict, spec) if as_graph else predict

    @torch.no_grad()
    def detect(image: Image, confidence: float) -> Any:
        boxes, scores = step(torch.from_numpy(preprocess_uint8(image, spec)))
        rows, classes = (scores > confidence).nonzero()[:MAX_CANDIDATES].T
        kept = batched_nms(boxes[rows], scores[rows, classes], classes, spec.thresholds.iou)
        corners = boxes[rows[kept[: spec.rows]]].cpu().numpy()
        return LetterboxTransform.of(image, spec).to_source(corners)

    return detect


@torch.no_grad()
def _as_cuda_graph(predict: Predict, spec: ModelSpec) -> Predict:
    pinned = torch.zeros(spec.height, spec.width, spec.channels, dtype=torch.uint8).pin_memory()
    predict(pinned)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = predict(pinned)

    # The graph reads the decoder's constants, which live only as long as `predict` does.
    def replay(resized: Tensor, _owner: Predict = predict) -> tuple[Tensor, Tensor]:
        pinned.numpy()[...] = resized.numpy()
        graph.replay()
        return results

    return replay


def _decoder(spec: ModelSpec, device: str) -> Callable[[Sequence[Tensor]], tuple[Tensor, Tensor]]:
    """Return a decode for `yolo` and `distances` heads, whose grids are computed only once."""
    first, classes = spec.heads[0], len(spec.labels)
    predictions = [
        (column, row, *anchor, spec.width / head.grid_width, head.scale_xy)
        for head in spec.heads
        for anchor in head.anchors
        for row in range(head.grid_height)
        for column in range(head.grid_width)
    ]
    cells, anchors, stride, scale = torch.tensor(predictions, device=device).split([2, 2, 1, 1], 1)
    lengths = torch.arange(first.bins, dtype=torch.float32, device=device)

    def decode(raw: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        planes = (head[0].unflatten(0, (-1, first.values_per_box(classes))) for head in raw)
        rows = torch.cat([x.permute(0, 2, 3, 1).flatten(0, 2) for x in planes]).float()
        if first.kind == "distances":
            sides = rows[:, :-classes].unflatten(1, (4, -1)).softmax(2) @ lengths
            corners = torch.cat([cells - sides[:, :2], cells + sides[:, 2:]], 1)
            return (corners + 0.5) * stride, rows[:, -classes:].sigmoid()
        sigmoids, half = rows.sigmoid(), rows[:, 2:4].exp() * anchors / 2
        centres = (cells + (sigmoids[:, :2] - 0.5) * scale + 0.5) * stride
        return torch.cat([centres - half, centres + half], 1), sigmoids[:, 4:5] * sigmoids[:, 5:]

    return decode


def raw_head_engine(artifact: Path) -> Network:
    """Build a TensorRT engine that ends at the raw heads, and wrap it for PyTorch's tensors."""
    model, spec = load_artifact(artifact)
    remove_postprocess(model, spec)
    plan = compile_network(model, None, BuildOptions(), open_device(0), artifact)[0]
    library, runtime, engine = deserialize(plan, artifact)
    context, stream = engine.create_execution_context(), torch.cuda.Stream()
    packed = torch.empty(1, spec.channels, spec.height, spec.width, device="cuda")
    context.set_input_shape(INPUT, tuple(packed.shape))
    shapes = [tuple(context.get_tensor_shape(name)) for name in spec.network_outputs]
    heads = [torch.empty(shape, dtype=torch.float16, device="cuda") for shape in shapes]

    def run(pixels: Tensor, _owners: Any = (runtime, engine)) -> list[Tensor]:
        for name, tensor in zip(
            (INPUT, *spec.network_outputs), (packed.copy_(pixels), *heads), strict=True
        ):
            context.set_tensor_address(name, tensor.data_ptr())
        stream.wait_stream(torch.cuda.current_stream())
        if not context.execute_async_v3(stream.cuda_stream):
            raise library.failure("run the engine")
        torch.cuda.current_stream().wait_stream(stream)
        return heads

    return run


def open_pipelines(
    args: argparse.Namespace, folder: Path
) -> tuple[yd.Detector, dict[str, Pipeline]]:
    """Return our detector, and each pipeline that works on this machine by its name."""
    if args.seeded:
        args.weights = folder / "seeded.weights"
        write_weights(args.weights, random_weights(BUILT_IN[args.model]()))
    options, device = SourceOptions(args.weights, size=args.size), args.device
    network: Network
    if args.backend == "tensorrt":
        onnx = folder / "model.onnx"
        yd.export(args.model, weights=args.weights, size=args.size, precision="fp16", output=onnx)
        ours, network = (
            yd.Detector(yd.build(onnx, output=folder / "ours.engine")),
            raw_head_engine(onnx),
        )
    else:
        ours = yd.Detector(
            open_runner(args.model, RunOptions("torch", device, source=options, precision="fp16"))
        )
        source, half = load_source(args.model, options), torch.half if device != "cpu" else None
        assert isinstance(source, TorchSource)
        module = source.module.to(device, half, memory_format=torch.channels_last)  # type: ignore[call-overload]
        network = lambda pixels: module(pixels.to(device, half))  # noqa: E731
    pipelines: dict[str, Pipeline] = {"ours": lambda image, c: ours(image, confidence=c)}
    pipelines["usual"] = usual_pipeline(network, ours.spec, device, as_graph=False)

    def ultralytics() -> Pipeline:
        model = import_module("ultralytics").YOLO(args.ultralytics, task="detect")
        return lambda image, c: model(image, conf=c, device=device, verbose=False)[0].boxes.cpu()

    def trtutils() -> Pipeline:
        # Its engines have one threshold, so it does less work than the others at 0.005.
        engine = yd.build(onnx, output=folder / "plain.engine", plugins=False)
        resize = "linear" if ours.spec.fit == "stretch" else "letterbox"
        detect: Pipeline = (
            import_module("trtutils.impls.yolo").YOLO(engine, resize_method=resize).end2end
        )
        return detect

    peers: dict[str, Callable[[], Pipeline]] = {}
    if device == "cuda":
        peers["tuned"] = partial(usual_pipeline, network, ours.spec, device, as_graph=True)
    peers |= {"Ultralytics": ultralytics} if args.ultralytics else {}
    peers |= {"trtutils": trtutils} if args.backend == "tensorrt" else {}
    for name, start in peers.items():
        try:
            (pipeline := start())(generated_scene(), 0.25)
            pipelines[name] = pipeline
        except Exception as error:  # A peer that is absent or broken must not cost the others.
            print(f"{name} is left out: {error!r}")
    return ours, pipelines


def compare(
    pipelines: dict[str, Pipeline], frames: list[Image], confidence: float
) -> Iterator[str]:
    """Time the pipelines in alternation, and yield a description of each one's result."""
    rounds, endless = {name: list[float]() for name in pipelines}, cycle(frames)

    def next_frame(pipeline: Pipeline) -> None:
        pipeline(next(endless), confidence)

    for _ in range(ROUNDS):
        for name, pipeline in pipelines.items():
            rounds[name].append(measure(partial(next_frame, pipeline), ROUND_SECONDS).p50)
    for name, times in rounds.items():
        ms, boxes = statistics.median(times), len(pipelines[name](frames[0], confidence))
        yield f"{name} {ms:.3f} ms ({ms / statistics.median(rounds['ours']):.2f}x, {boxes} boxes)"


def describe_overhead(ours: yd.Detector, frames: list[Image], confidence: float) -> str:
    """Return a line that says how much time we spend outside the network.

    An engine's network time includes its decode and NMS.
    """
    detect, endless = partial(ours, confidence=confidence), cycle(frames)
    alone = ours.runner.stages(frames[:1]).network
    detect(frames[0])
    rounds = [
        [measure(work, ROUND_SECONDS).p50 for work in (alone, lambda: detect(next(endless)))]
        for _ in range(ROUNDS)
    ]
    network, whole = np.median(rounds, 0)
    many = [*islice(endless, max(int(1000 * STREAM_SECONDS / whole), 2))]
    rates = [
        len(many) / measure(work, 0, warm_up=0).p50 * network
        for work in (lambda: detect(many), lambda: [*ours.stream(many, confidence=confidence)])
    ]
    return (
        f"  network {network:.3f} ms, all else {whole - network:.3f} ms; a list has {rates[0]:.0%} "
        f"of the network's rate, and a stream {rates[1]:.0%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--weights")
    parser.add_argument("--size")
    parser.add_argument("--ultralytics", metavar="FILE", help="its own FP16 engine of this model")
    parser.add_argument(
        "--seeded", action="store_true", help="give a built-in model random weights"
    )
    parser.add_argument("--images", type=Path, help="[default: generated scenes]")
    parser.add_argument("--backend", choices=["torch", "tensorrt"], default="tensorrt")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "0"}
    photos = [*map(read_image, images_under(args.images)[-FRAMES:])] if args.images else []
    photos = photos or [generated_scene(seed=seed) for seed in range(FRAMES)]
    with TemporaryDirectory() as folder:
        ours, pipelines = open_pipelines(args, Path(folder))
        for size, confidence in CASES:
            frames: list[Any] = [cv2.resize(photo, size) for photo in photos]
            if args.seeded:
                scores = ours(frames[0], confidence=0.005).confidence
                confidence = float(scores[: SEEDED_BOXES[confidence]][-1])
            print(
                f"{size[0]}x{size[1]} at {confidence:.3f}:",
                ", ".join(compare(pipelines, frames, confidence)),
            )
            print(describe_overhead(ours, frames, confidence))


if __name__ == "__main__":
    main()
