"""One benchmark row: a model on a back end, timed and scored."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice

from yolo_deploy.benchmarking.machine import processor
from yolo_deploy.benchmarking.timing import WARM_UP_RUNS, measure
from yolo_deploy.core.progress import Advance
from yolo_deploy.core.spec import task_of
from yolo_deploy.inference.classifier import Classifier
from yolo_deploy.inference.detector import Detector
from yolo_deploy.inference.predictor import Predictor
from yolo_deploy.io.datasets import Dataset
from yolo_deploy.io.images.synthetic import generated_scene

TIMED_IMAGES = 8


@dataclass(frozen=True)
class Row:
    model: str
    backend: str
    version: str
    device: str
    hardware: str
    precision: str
    emulated: bool
    """FP16 on a CPU, or INT8 on a GPU without TensorRT: the rounding without the speed."""
    size: str
    batch: int
    prepare_ms: float
    decode_nms_ms: float | None
    """None for an engine, whose network time includes them."""
    network_ms: float
    network_p99_ms: float
    latency_ms: float
    """The median time of one batch, from arrays to boxes."""
    latency_p99_ms: float
    fps: float
    runs: int
    confidence: float | None
    iou: float | None
    """None for a classifier."""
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

    @property
    def metric(self) -> str:
        return "top-1" if self.confidence is None else "AP"

    @property
    def accuracy(self) -> float | None:
        return self.top1 if self.confidence is None else self.ap

    @property
    def result(self) -> str:
        return "classes" if self.confidence is None else "boxes"


def can_be_scored(detector: Predictor) -> bool:
    spec = detector.spec
    is_fixed = detector.runner.fixed_thresholds and spec.threshold_inputs
    return not is_fixed or spec.thresholds == spec.scoring_thresholds


def measure_row(
    runner: Detector | Classifier, dataset: Dataset | None, seconds: float, advance: Advance
) -> Row:
    backend, spec = runner.runner, runner.spec
    if dataset:
        images = [sample.read() for sample in dataset.samples[:TIMED_IMAGES]]
    else:
        images = [generated_scene(seed=seed) for seed in range(TIMED_IMAGES)]
    endless = cycle(images)
    batches = [list(islice(endless, backend.batch)) for _ in images]
    stages = backend.stages(batches[0])
    prepare, network = measure(stages.prepare, seconds / 20), measure(stages.network, seconds / 2)
    tail = measure(stages.decode_nms, seconds / 20) if stages.decode_nms else None
    del stages
    # A GPU records a graph at the first sight of each upload size.
    warm_up, turns = 2 * len(batches) if backend.gpu else WARM_UP_RUNS, cycle(batches)
    whole = measure(lambda: runner(next(turns)), seconds, warm_up)
    row = Row(
        model=spec.name,
        backend=backend.name,
        version=backend.version,
        device=backend.device,
        hardware=backend.gpu or processor(),
        precision=spec.precision,
        emulated=backend.emulates_precision,
        size=f"{spec.width}x{spec.height}",
        batch=backend.batch,
        prepare_ms=prepare.p50,
        decode_nms_ms=tail.p50 if tail else None,
        network_ms=network.p50,
        network_p99_ms=network.p99,
        latency_ms=whole.p50,
        latency_p99_ms=whole.p99,
        fps=1000 * backend.batch / whole.p50,
        runs=whole.runs,
        confidence=spec.thresholds.confidence if spec.heads else None,
        iou=spec.thresholds.iou if spec.heads else None,
    )
    if not (dataset and can_be_scored(runner)):
        return row
    predict = partial(Predictor.predict, runner)
    return replace(row, **task_of(spec).evaluate(predict, backend.batch, spec, dataset, advance))
