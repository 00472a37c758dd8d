"""Run a GPU back end beside its ONNX file on the CPU, so that a first run proves itself.

No photographs are at hand, so a trained model's scores are low and many are nearly equal. Rounding
then changes which boxes NMS keeps, and the two lists cannot be paired off. Instead, each of the
GPU's boxes must be one that the CPU predicts before NMS, and each box that the CPU keeps must be on
the GPU's list or overlap one that is.
"""

import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolo_deploy.backends.base import Outputs, Runner
from yolo_deploy.backends.cuda.device import Device, open_device
from yolo_deploy.backends.cuda.stream import Stream
from yolo_deploy.backends.reference import CpuPostprocessor, as_written, decode_every_box
from yolo_deploy.backends.tensorrt.builder import BuiltEngine
from yolo_deploy.backends.tensorrt.runner import TensorRtRunner
from yolo_deploy.core.errors import UnavailableError, WrongResultError, YoloDeployError
from yolo_deploy.core.results import pairwise_iou
from yolo_deploy.core.spec import ModelSpec, Thresholds
from yolo_deploy.core.tolerances import TOLERANCES, Tolerance
from yolo_deploy.graph.postprocess.static import FEWEST_CANDIDATES
from yolo_deploy.graph.sessions import onnxruntime
from yolo_deploy.graph.topology import Array
from yolo_deploy.io.images.preprocessing import network_input
from yolo_deploy.io.images.reading import Image
from yolo_deploy.io.images.synthetic import generated_scene

_SCENES = 2
_SCENES_AT_A_FIXED_CONFIDENCE = 8  # Few boxes of a generated scene reach a usual confidence.
_WANTED_CANDIDATES = 50  # The confidence is lowered until an image has this many.
_LOWEST_CONFIDENCE = 1e-4  # FP16 holds smaller probabilities with too few digits.
_SUBPIXEL = 0.25  # A tiny box has a low IoU with itself after any rounding.


def check_engine(plan: BuiltEngine, onnx: Path, device: Device) -> str:
    """Return a sentence on what was compared, or raise an error if the engine is wrong."""
    try:
        onnxruntime()
    except UnavailableError as error:
        return f"The engine has not been compared with the CPU: {error}"
    if not plan.embeds_plugins:
        return _check_plan(plan.content, onnx, device, trusted=False)
    # TensorRT refuses a plugin library whose names this process may already have registered.
    command = [sys.executable, "-m", __name__, str(onnx.absolute()), str(device.ordinal)]
    folder = Path(__file__).parents[2]  # Python imports from there first, so it is not the user's.
    child = subprocess.run(command, input=plan.content, capture_output=True, cwd=folder)
    if child.returncode:
        raise YoloDeployError(f"the engine failed its check: {child.stderr.decode().strip()}")
    return child.stdout.decode().splitlines()[-1]


def _check_plan(content: bytes | memoryview, onnx: Path, device: Device, trusted: bool) -> str:
    with closing(TensorRtRunner(content, onnx, Stream(device), None, trusted)) as engine:
        count = _SCENES_AT_A_FIXED_CONFIDENCE if engine.fixed_thresholds else _SCENES
        return require_cpu_results(engine, onnx, [generated_scene(seed=n) for n in range(count)])


def require_cpu_results(backend: Runner, onnx: Path, images: Sequence[Image]) -> str:
    """Return a sentence on what was compared.

    The first image runs alone, and each of the others at the end of the largest batch.
    """
    spec, network, faults = backend.spec, as_written(onnx).heads, list[str | None]()
    tolerance = TOLERANCES[spec.precision]
    for index, image in enumerate(images):
        heads = network(network_input([image], spec))
        batch = [*[images[0]] * (backend.batch - 1 if index else 0), image]
        compare = _compare_boxes if spec.heads else _compare_probabilities
        faults += compare(backend, batch, heads, tolerance)
    wrong, things = [*filter(None, faults)], "boxes" if spec.heads else "classifications"
    allowed = int((1 - tolerance.share) * len(faults)) + tolerance.near_ties if spec.heads else 0
    if len(wrong) > min(allowed, len(faults) // 2):
        advice = (
            "`yolo-deploy build --no-check` writes an engine anyway, in which `yolo-deploy verify`"
            if backend.name == "tensorrt"
            else f"`yolo-deploy verify --backend {backend.name}`"
        )
        raise WrongResultError(
            f"{backend.version} on {backend.gpu or 'the CPU'} disagrees with {onnx} on the CPU, in "
            f"{len(wrong)} of {len(faults)} {things}: {wrong[0]}. {advice} can find the layer at "
            "fault."
        )
    if not faults:
        return (
            "It runs, but has not been compared with the CPU, because no box in the test images is "
            "clearly above its confidence. `yolo-deploy verify` compares them on your own images."
        )
    return f"It agrees with the CPU in {len(faults) - len(wrong)} of {len(faults)} {things}."


def _compare_probabilities(
    backend: Runner, batch: list[Image], heads: list[Array], tolerance: Tolerance
) -> list[str | None]:
    found, expected = backend.infer(batch, backend.spec.thresholds)[0][-1], heads[0][0]
    error = np.abs(found - expected).max()
    is_close = error <= _drift(expected.max(), tolerance)
    return [None if is_close else f"a probability is off by {error:.2g}"]


def _compare_boxes(
    backend: Runner, batch: list[Image], heads: list[Array], tolerance: Tolerance
) -> list[str | None]:
    reference, thresholds = _Reference(heads, backend.spec, tolerance), backend.spec.thresholds
    if not backend.fixed_thresholds:
        confidence = max(0.9 * reference.nth_score(_WANTED_CANDIDATES), _LOWEST_CONFIDENCE)
        thresholds = replace(thresholds, confidence=min(confidence, thresholds.confidence))
    return reference.faults(_last_rows(backend.infer(batch, thresholds)), thresholds)


def _last_rows(tables: Outputs) -> list[Array]:
    """Return the boxes, scores and classes of a batch's last image."""
    (count,), *parts = (table[-1] for table in tables)
    return [part[:count] for part in parts]


def _drift(score: Array | float, tolerance: Tolerance) -> Array:
    """Rounding moves a logit by a like amount everywhere, and so moves a low score less."""
    return np.asarray(tolerance.score * np.minimum(4 * score, 1))


class _Reference:
    """What the CPU predicts for one image, before NMS and after it."""

    def __init__(self, heads: list[Array], spec: ModelSpec, tolerance: Tolerance) -> None:
        self._heads, self._spec, self._tolerance, self._tail = (
            heads,
            spec,
            tolerance,
            CpuPostprocessor(spec),
        )
        (self._boxes,), (self._scores,) = decode_every_box(heads, spec)

    def nth_score(self, count: int) -> float:
        """Return zero if there are fewer scores than that."""
        scores = np.nan_to_num(self._scores.ravel())
        return float(np.partition(scores, -count)[-count]) if count <= len(scores) else 0.0

    def faults(self, found: list[Array], thresholds: Thresholds) -> list[str | None]:
        """Return an item for each box compared: what is wrong with it, or None."""
        boxes, scores, classes = found
        faults = [
            None if self._predicts(*row) else f"the CPU has no {self._describe(*row)}"
            for row in zip(boxes, scores, classes, strict=True)
        ]
        lowered = thresholds.confidence - float(_drift(thresholds.confidence, self._tolerance))
        kept = _last_rows(self._tail(self._heads, replace(thresholds, confidence=lowered)))
        if (surplus := len(boxes) - 2 * len(kept[0])) > 2:
            faults += [f"NMS keeps {len(boxes)} boxes, and {len(kept[0])} on the CPU"] * surplus
        # The GPU may leave out what is below its threshold or past its limits.
        last_row = scores[-1] if len(scores) == self._spec.most_boxes else 0
        cutoff = max(thresholds.confidence, self.nth_score(FEWEST_CANDIDATES), last_row)
        any_class = thresholds.agnostic or self._spec.best_class
        for box, score, class_id in zip(*kept, strict=True):
            if (least := score - _drift(score, self._tolerance)) > cutoff:
                rivals = (scores >= least) & (any_class | (classes == class_id))
                if not _are_near(boxes[rivals], box, thresholds.iou * self._tolerance.iou).any():
                    faults.append(f"the GPU misses the {self._describe(box, score, class_id)}")
        return faults

    def _predicts(self, box: Array, score: float, class_id: int) -> bool:
        if not 0 <= class_id < self._scores.shape[1]:
            return False
        own = self._scores[_are_near(self._boxes, box, self._tolerance.iou), class_id]
        return bool((np.abs(own - score) <= _drift(np.maximum(own, score), self._tolerance)).any())

    def _describe(self, box: Array, score: float, class_id: int) -> str:
        corners = ", ".join(f"{side:.0f}" for side in box)
        return f"box of class {class_id} with score {score:.3g} at ({corners})"


def _are_near(boxes: Array, box: Array, iou: float) -> Array:
    is_close = np.abs(boxes - box).max(1) <= _SUBPIXEL
    return np.asarray(is_close | (pairwise_iou(boxes, box[None])[:, 0] > iou))


if __name__ == "__main__":
    try:
        # Its plugins are trusted, because it has just been built with the library that was named.
        gpu = open_device(int(sys.argv[2]))
        print(_check_plan(sys.stdin.buffer.read(), Path(sys.argv[1]), gpu, trusted=True))
    except YoloDeployError as failure:
        sys.exit(str(failure))
