"""Run a GPU back end beside its ONNX file on the CPU, so that a first run proves itself.

No photographs are at hand, so a trained model's scores are low and many are nearly equal. Rounding
then changes which boxes NMS keeps, and the two lists cannot be paired off. Instead, each of the
GPU's boxes must be one that the CPU predicts before NMS, and each box that the CPU keeps must be on
the GPU's list or overlap one that is.
"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolo_deploy.detections import pairwise_iou
from yolo_deploy.engine.builder import Plan
from yolo_deploy.errors import UnavailableError, YoloDeployError
from yolo_deploy.gpu.device import Device
from yolo_deploy.gpu.stream import Stream
from yolo_deploy.graph.fixed_tail import CANDIDATES
from yolo_deploy.graph.topology import Array
from yolo_deploy.media.fitting import network_input
from yolo_deploy.media.images import Image
from yolo_deploy.media.scenes import generated_scene
from yolo_deploy.runtime.backend import Backend, Tables
from yolo_deploy.runtime.heads_cpu import CpuTail, as_written, decode_every_box
from yolo_deploy.runtime.sessions import onnxruntime
from yolo_deploy.runtime.tensorrt import TensorRtEngine
from yolo_deploy.runtime.tolerances import TOLERANCES, Tolerance
from yolo_deploy.spec import ModelSpec, Thresholds

_SCENES = 2
_WANTED_CANDIDATES = 50  # The confidence is lowered until an image has this many.
_LOWEST_CONFIDENCE = 1e-4  # FP16 holds smaller probabilities with too few digits.
_SUBPIXEL = 0.25  # A tiny box has a low IoU with itself after any rounding.


def check_engine(plan: Plan, onnx: Path, device: Device) -> str:
    """Return a sentence on what was compared, or raise an error if the engine is wrong."""
    try:
        onnxruntime()
    except UnavailableError as error:
        return f"The engine has not been compared with the CPU: {error}"
    engine = TensorRtEngine(plan.content, onnx, Stream(device), _SCENES, plan.embeds_plugins)
    with closing(engine):
        scenes = [generated_scene(seed=seed) for seed in range(engine.batch)]
        return require_cpu_results(engine, onnx, scenes)


def require_cpu_results(backend: Backend, onnx: Path, images: Sequence[Image]) -> str:
    """The images are run as one batch. Returns a sentence on what was compared."""
    spec, network = backend.spec, as_written(onnx).heads
    tolerance = TOLERANCES[spec.precision]
    heads = [network(network_input([image], spec)) for image in images]
    if spec.heads:
        compared, faults = _compare_boxes(backend, images, heads, tolerance)
        things, allowed = "boxes", int((1 - tolerance.share) * compared) + tolerance.near_ties
    else:
        (found,) = backend.infer(images, spec.thresholds)
        drifts = np.abs(found - np.concatenate([head for (head,) in heads])).max(1)
        faults = [f"a probability is off by {d:.2g}" for d in drifts if not d <= tolerance.score]
        things, compared, allowed = "classifications", len(images), 0
    if len(faults) > min(allowed, compared // 2):
        raise YoloDeployError(
            f"{backend.version} on {backend.gpu} disagrees with {onnx} on the CPU, in "
            f"{len(faults)} of {compared} {things}: {faults[0]}. To find the layer at fault, run "
            "`yolo-deploy build --no-check`, then `yolo-deploy verify` on the file and the engine."
        )
    if not compared:
        return "It runs, but neither it nor the CPU finds a box in the test images to compare."
    return f"It agrees with the CPU in {compared - len(faults)} of {compared} {things}."


def _compare_boxes(
    backend: Backend, images: Sequence[Image], heads: list[list[Array]], tolerance: Tolerance
) -> tuple[int, list[str]]:
    spec, thresholds = backend.spec, backend.spec.thresholds
    references = [_Reference(own, spec, tolerance) for own in heads]
    if not backend.fixed_thresholds:
        lowest = min(reference.nth_score(_WANTED_CANDIDATES) for reference in references)
        confidence = min(max(0.9 * lowest, _LOWEST_CONFIDENCE), thresholds.confidence)
        thresholds = replace(thresholds, confidence=confidence)
    tables, faults = backend.infer(images, thresholds), list[str | None]()
    for index, reference in enumerate(references):
        faults += reference.faults(_rows(tables, index), thresholds)
    return len(faults), [fault for fault in faults if fault]


def _rows(tables: Tables, index: int) -> list[Array]:
    (count,), *parts = (table[index] for table in tables)
    return [part[:count] for part in parts]


class _Reference:
    """What the CPU predicts for one image, before NMS and after it."""

    def __init__(self, heads: list[Array], spec: ModelSpec, tolerance: Tolerance) -> None:
        self._heads, self._spec, self._tolerance, self._tail = heads, spec, tolerance, CpuTail(spec)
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
        lowered = thresholds.confidence - float(self._drift(thresholds.confidence))
        kept = _rows(self._tail(self._heads, replace(thresholds, confidence=lowered)), 0)
        if (surplus := len(boxes) - 2 * len(kept[0])) > 2:
            faults += [f"NMS keeps {len(boxes)} boxes, and {len(kept[0])} on the CPU"] * surplus
        # The GPU may leave out what is below its threshold or past its limits.
        is_full = len(scores) == self._spec.max_detections
        cutoff = max(thresholds.confidence, self.nth_score(CANDIDATES), is_full and scores[-1])
        any_class = thresholds.agnostic or self._spec.best_class
        for box, score, class_id in zip(*kept, strict=True):
            if (least := score - self._drift(score)) > cutoff:
                rivals = (scores >= least) & (any_class | (classes == class_id))
                if not _are_near(boxes[rivals], box, thresholds.iou * self._tolerance.iou).any():
                    faults.append(f"the GPU misses the {self._describe(box, score, class_id)}")
        return faults

    def _predicts(self, box: Array, score: float, class_id: int) -> bool:
        if not 0 <= class_id < self._scores.shape[1]:
            return False
        own = self._scores[_are_near(self._boxes, box, self._tolerance.iou), class_id]
        return bool((np.abs(own - score) <= self._drift(np.maximum(own, score))).any())

    def _drift(self, score: Array | float) -> Array:
        """Rounding moves a logit by a like amount everywhere, and so moves a low score less."""
        return np.asarray(self._tolerance.score * np.minimum(4 * score, 1))

    def _describe(self, box: Array, score: float, class_id: int) -> str:
        corners = ", ".join(f"{side:.0f}" for side in box)
        return f"box of class {class_id} with score {score:.3g} at ({corners})"


def _are_near(boxes: Array, box: Array, iou: float) -> Array:
    is_close = np.abs(boxes - box).max(1) <= _SUBPIXEL
    return np.asarray(is_close | (pairwise_iou(boxes, box[None])[:, 0] > iou))
