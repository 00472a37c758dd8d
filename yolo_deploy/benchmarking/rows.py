"""Measure one row of a benchmark: the speed and the accuracy of one model on one back end."""

from dataclasses import asdict, dataclass, field, fields, replace
from itertools import cycle, islice
from typing import Any

from yolo_deploy.benchmarking.timing import WARM_UP_RUNS, describe_cpu, measure
from yolo_deploy.core.progress import Advance
from yolo_deploy.core.spec import TASKS, task_of
from yolo_deploy.inference.predictor import Predictor
from yolo_deploy.io.datasets import Dataset
from yolo_deploy.io.images.reading import Image
from yolo_deploy.io.images.synthetic import generated_scene

TIMED_IMAGES = 8


@dataclass(frozen=True)
class BenchmarkRow:
    """The measurements of one model, at one size, precision and batch, on one back end.

    Times are in milliseconds for a whole batch, and are medians unless their name has p99.
    Accuracy runs from 0 to 100, and is None where it was not measured.
    """

    model: str
    backend: str
    version: str
    device: str
    hardware: str
    precision: str
    emulated: bool
    """Whether the precision is only simulated, as FP16 is on a CPU: same rounding, no speed-up."""
    size: str
    batch: int
    prepare_ms: float
    """The time to resize the images and upload them."""
    decode_nms_ms: float | None
    """This is None if the network's time includes decode and NMS, or if the model has neither."""
    network_ms: float
    network_p99_ms: float
    latency_ms: float
    """The time from BGR arrays to results."""
    latency_p99_ms: float
    fps: float
    runs: int
    confidence: float | None
    iou: float | None
    """The thresholds of the timed runs. They are None for a task that has no boxes."""
    ap: float | None = None
    ap50: float | None = None
    ap75: float | None = None
    ap_small: float | None = None
    ap_medium: float | None = None
    ap_large: float | None = None
    ap_confidence: float | None = None
    ap_iou: float | None = None
    ap_images: int | None = None
    ap_classes: int | None = None
    ap_by_class: dict[str, float] | None = None
    top1: float | None = None
    top5: float | None = None
    top_images: int | None = None
    ap_max_det: int | None = None
    """COCO's maxDets, which is raised from 100 for a dataset with crowded images."""
    ap_iou_type: str | None = None
    """What the AP fields compare, by COCO's name: "bbox", "segm", "keypoints" or "obb"."""
    box_ap: float | None = None
    """The AP of the boxes, where `ap` is that of masks or keypoints."""
    results_ms: float | None = None
    """The time to turn the outputs into results, which includes making any masks."""
    task: str = field(kw_only=True)
    """The name of the model's task, such as "detect"."""
    other_scores: dict[str, Any] = field(default_factory=dict, repr=False)
    """The results of the task's evaluation that have no field above."""

    @property
    def metric(self) -> str:
        """The name of the task's measure of accuracy, such as "AP"."""
        return TASKS[self.task].metric

    @property
    def accuracy(self) -> float | None:
        """The value of the task's measure of accuracy."""
        key = TASKS[self.task].metric_key
        value: float | None = getattr(self, key, self.other_scores.get(key))
        return value

    def to_dict(self) -> dict[str, Any]:
        """Return the row as the JSON output has it, with `other_scores` among the other keys."""
        record = asdict(self)
        other_scores = record.pop("other_scores")
        return {**record, "metric": self.metric, **other_scores}


def can_be_scored(predictor: Predictor) -> bool:
    """Return whether a model can run at the thresholds that its accuracy is measured at."""
    spec = predictor.spec
    is_fixed = predictor.runner.fixed_thresholds and spec.threshold_inputs
    return not is_fixed or spec.thresholds == spec.scoring_thresholds


def measure_row(
    predictor: Predictor, dataset: Dataset | None, seconds: float, advance: Advance
) -> BenchmarkRow:
    """Time a model, and score it if there is a dataset."""
    row = _time(predictor, dataset, seconds)
    if not (dataset and can_be_scored(predictor)):
        return row
    scores = predictor.evaluate(dataset, advance)
    known = {each.name: scores.pop(each.name) for each in fields(row) if each.name in scores}
    return replace(row, **known, other_scores=scores)


def _time(predictor: Predictor, dataset: Dataset | None, seconds: float) -> BenchmarkRow:
    runner, spec = predictor.runner, predictor.spec
    if dataset:
        images = [sample.read() for sample in dataset.samples[:TIMED_IMAGES]]
    else:
        images = [generated_scene(seed=seed) for seed in range(TIMED_IMAGES)]
    endless_images = cycle(images)
    batches = [list(islice(endless_images, runner.batch)) for _ in images]
    stages = runner.stages(batches[0])
    prepare, network = measure(stages.prepare, seconds / 20), measure(stages.network, seconds / 2)
    decode_nms = measure(stages.decode_nms, seconds / 20) if stages.decode_nms else None
    del stages  # The stages hold their inputs in memory.
    # A GPU back end records a CUDA graph for each new upload size, so it must see every batch.
    warm_up = 2 * len(batches) if runner.gpu else WARM_UP_RUNS
    endless_batches = cycle(batches)
    end_to_end = measure(
        lambda: predictor.predict(next(endless_batches), spec.thresholds), seconds, warm_up
    )
    has_boxes = task_of(spec).has_boxes
    return BenchmarkRow(
        model=spec.name,
        task=spec.task,
        backend=runner.name,
        version=runner.version,
        device=runner.device,
        hardware=runner.gpu or describe_cpu(),
        precision=spec.precision,
        emulated=runner.emulates_precision,
        size=f"{spec.width}x{spec.height}",
        batch=runner.batch,
        prepare_ms=prepare.p50,
        decode_nms_ms=decode_nms.p50 if decode_nms else None,
        results_ms=_time_results(predictor, images, seconds / 20),
        network_ms=network.p50,
        network_p99_ms=network.p99,
        latency_ms=end_to_end.p50,
        latency_p99_ms=end_to_end.p99,
        fps=1000 * runner.batch / end_to_end.p50,
        runs=end_to_end.runs,
        confidence=spec.thresholds.confidence if has_boxes else None,
        iou=spec.thresholds.iou if has_boxes else None,
    )


def _time_results(predictor: Predictor, images: list[Image], seconds: float) -> float:
    """Time the last stage on every image, since masks take longer for more and larger objects."""
    runner, spec, task = predictor.runner, predictor.spec, task_of(predictor.spec)
    outputs = [
        {name: array[0].copy() for name, array in runner.infer([image], spec.thresholds).items()}
        for image in images
    ]
    endless = cycle(zip(outputs, images, strict=True))

    def make_results() -> list[Any]:
        return [task.result(*pair, spec, spec.thresholds) for pair in islice(endless, runner.batch)]

    return measure(make_results, seconds).p50
