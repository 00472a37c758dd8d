"""A detector's AP on a dataset."""

from dataclasses import asdict

from yolo_deploy.datasets import Dataset
from yolo_deploy.datasets.classes import match_classes
from yolo_deploy.datasets.dataset import Truth
from yolo_deploy.datasets.scoring import Scores, average_precision
from yolo_deploy.detections import Detections
from yolo_deploy.progress import Advance
from yolo_deploy.runtime.detector import Detector


def score(detector: Detector, dataset: Dataset, advance: Advance = lambda _: None) -> Scores:
    """At the thresholds that the model's family is scored at."""
    classes = match_classes(detector.labels, dataset)
    step, thresholds = detector.backend.batch, asdict(detector.spec.scoring_thresholds)
    found: list[Detections] = []
    truths: list[list[Truth]] = []
    for start in range(0, len(dataset.samples), step):
        samples = dataset.samples[start : start + step]
        images = [sample.read() for sample in samples]
        found += detector(images, **thresholds)
        truths += [sample.objects_in(image) for sample, image in zip(samples, images, strict=True)]
        advance(len(images))
    return average_precision(found, truths, classes)
