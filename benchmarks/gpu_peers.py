"""Array to boxes on a GPU: ours and the usual pipeline around the same FP16 network, in turns."""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import torch
from torch import Tensor

import yolo_deploy as yd
from yolo_deploy.baseline import open_torch
from yolo_deploy.bench.timing import measure
from yolo_deploy.engine.builder import BuildOptions, compile_network
from yolo_deploy.gpu.device import open_device
from yolo_deploy.graph.artifact import load_artifact, remove_tail
from yolo_deploy.media.fitting import Placement
from yolo_deploy.media.images import Image, images_under, read_image
from yolo_deploy.media.scenes import generated_scene
from yolo_deploy.runtime.tensorrt import deserialize
from yolo_deploy.sources import SourceOptions, TorchSource, load_source
from yolo_deploy.spec import INPUT, ModelSpec
from yolo_deploy.train.predictions import cell_positions, predictions

Network = Callable[[Tensor], Sequence[Tensor]]
Runner = Callable[[Image, float], Any]
"""It returns one item for each box."""

FRAMES, ROUNDS, TURN_SECONDS, STREAM_FRAMES = 4, 5, 0.06, 500
CASES = (((640, 480), 0.25), ((640, 480), 0.005), ((320, 240), 0.25), ((3840, 2160), 0.25))


def usual_pipeline(network: Network, spec: ModelSpec, device: str) -> Runner:
    """OpenCV's resize, a decode in PyTorch and torchvision's NMS."""
    batched_nms = import_module("torchvision.ops").batched_nms

    @torch.no_grad()
    def detect(image: Image, confidence: float) -> Any:
        at = Placement.of(image, spec)
        fitted = cv2.resize(image, (at.fitted_width, at.fitted_height))
        below, right = (
            spec.height - at.top - at.fitted_height,
            spec.width - at.left - at.fitted_width,
        )
        fitted = cv2.copyMakeBorder(fitted, at.top, below, at.left, right, 0, value=[114] * 3)
        pixels = torch.from_numpy(fitted).to(device).permute(2, 0, 1).flip(0)[None] / 255
        boxes, scores = (table[0] for table in _decode(network(pixels.contiguous()), spec))
        rows, classes = (scores > confidence).nonzero().T
        kept = batched_nms(boxes[rows], scores[rows, classes], classes, spec.thresholds.iou)
        return at.to_source(boxes[rows[kept[: spec.max_detections]]].cpu().numpy())

    return detect


def _decode(raw: Sequence[Tensor], spec: ModelSpec) -> tuple[Tensor, Tensor]:
    if (kind := spec.heads[0].kind) != "distances":
        return (found := predictions(raw, spec)).boxes, found.scores(kind)
    boxes, scores = [], []
    for values, head in zip(raw, spec.heads, strict=True):
        rows = values.float().flatten(2).transpose(1, 2)
        sides, logits = rows.split([4 * head.bins, len(spec.labels)], 2)
        lengths = sides.unflatten(2, (4, -1)).softmax(3) @ torch.arange(head.bins).to(rows)
        centres = cell_positions(head, rows) + 0.5
        corners = torch.cat([centres - lengths[..., :2], centres + lengths[..., 2:]], 2)
        boxes.append(corners * head.anchors[0][0])
        scores.append(logits.sigmoid())
    return torch.cat(boxes, 1), torch.cat(scores, 1)


def bare_engine(artifact: Path) -> Network:
    """The same network in TensorRT, to its raw heads, on PyTorch's tensors."""
    model, spec = load_artifact(artifact)
    remove_tail(model, spec)
    plan = compile_network(model, None, BuildOptions(), open_device(0), artifact)[0]
    library, runtime, engine = deserialize(plan, artifact)
    context, stream = engine.create_execution_context(), torch.cuda.Stream()
    context.set_input_shape(INPUT, (1, spec.channels, spec.height, spec.width))
    shapes = [tuple(context.get_tensor_shape(name)) for name in spec.head_names]
    heads = [torch.empty(shape, dtype=torch.float16, device="cuda") for shape in shapes]

    def run(pixels: Tensor, _owners: Any = (runtime, engine)) -> list[Tensor]:
        for name, tensor in zip((INPUT, *spec.head_names), (pixels, *heads), strict=True):
            context.set_tensor_address(name, tensor.data_ptr())
        stream.wait_stream(torch.cuda.current_stream())
        if not context.execute_async_v3(stream.cuda_stream):
            raise library.failure("run the engine")
        torch.cuda.current_stream().wait_stream(stream)
        return heads

    return run


def contenders(given: argparse.Namespace, folder: Path) -> tuple[yd.Detector, dict[str, Runner]]:
    options, device = SourceOptions(given.weights, size=given.size), given.device
    network: Network
    if given.backend == "tensorrt":
        onnx = folder / "model.onnx"
        yd.export(
            given.model, weights=given.weights, size=given.size, precision="fp16", output=onnx
        )
        ours, network = (
            yd.Detector(yd.build(onnx, output=folder / "ours.engine")),
            bare_engine(onnx),
        )
    else:
        ours = yd.Detector(open_torch(load_source(given.model, options), "fp16", device, 1))
        source, half = load_source(given.model, options), torch.half if device != "cpu" else None
        assert isinstance(source, TorchSource)
        module = source.module.to(device, half)
        network = lambda pixels: module(pixels.to(device, half))  # noqa: E731
    runners: dict[str, Runner] = {"ours": lambda image, c: ours(image, confidence=c)}

    def ultralytics() -> Runner:
        model = import_module("ultralytics").YOLO(given.model, task="detect")
        return lambda image, c: model(image, conf=c, device=device, verbose=False)[0].boxes.cpu()

    def trtutils() -> Runner:
        engine = yd.build(onnx, output=folder / "plain.engine", plugins=False, confidence=0.005)
        fit = "linear" if ours.spec.fit == "stretch" else "letterbox"
        detect: Runner = (
            import_module("trtutils.impls.yolo").YOLO(engine, resize_method=fit).end2end
        )
        return detect

    peers = {"usual": lambda: usual_pipeline(network, ours.spec, device)}
    peers |= {"Ultralytics": ultralytics} if given.model.endswith(".onnx") else {}
    peers |= {"trtutils": trtutils} if given.backend == "tensorrt" else {}
    for name, start in peers.items():
        try:
            (runner := start())(generated_scene(), 0.25)
            runners[name] = runner
        except Exception as error:  # A peer that is absent or broken must not cost the others.
            print(f"{name} is left out: {error!r}")
    return ours, runners


def race(runners: dict[str, Runner], frames: list[Image], confidence: float) -> Iterator[str]:
    turns, endless = {name: list[float]() for name in runners}, cycle(frames)

    def next_frame(runner: Runner) -> None:
        runner(next(endless), confidence)

    for _ in range(ROUNDS):
        for name, runner in runners.items():
            turns[name].append(measure(partial(next_frame, runner), TURN_SECONDS).p50)
    for name, times in turns.items():
        ms, boxes = statistics.median(times), len(runners[name](frames[0], confidence))
        yield f"{name} {ms:.3f} ms ({ms / statistics.median(turns['ours']):.2f}x, {boxes} boxes)"


def around_the_network(ours: yd.Detector, frame: Image) -> str:
    network = measure(ours.backend.stages([frame]).network, 0.3).p50
    whole, started = measure(lambda: ours(frame), 0.3).p50, time.perf_counter()
    count = sum(1 for _ in ours.stream(frame for _ in range(STREAM_FRAMES)))
    share = network / 1000 * count / (time.perf_counter() - started)
    return (
        f"network {network:.3f} ms, all else {whole - network:.3f} ms; a stream has {share:.0%} "
        "of the network's rate. An engine's network includes its decode and NMS."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--weights")
    parser.add_argument("--size")
    parser.add_argument("--images", type=Path, help="[default: generated scenes]")
    parser.add_argument("--backend", choices=["torch", "tensorrt"], default="tensorrt")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    given = parser.parse_args()
    os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0"}
    photos = [*map(read_image, images_under(given.images)[-FRAMES:])] if given.images else []
    photos = photos or [generated_scene(seed=seed) for seed in range(FRAMES)]
    with TemporaryDirectory() as folder:
        ours, runners = contenders(given, Path(folder))
        for size, confidence in CASES:
            frames: list[Any] = [cv2.resize(photo, size) for photo in photos]
            print(
                f"{size[0]}x{size[1]} at {confidence}:",
                ", ".join(race(runners, frames, confidence)),
            )
        print(around_the_network(ours, generated_scene()))


if __name__ == "__main__":
    main()
