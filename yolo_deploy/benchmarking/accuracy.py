"""A detector's AP on a dataset, and a classifier's top-1 and top-5."""

import logging
from dataclasses import asdict, replace

import numpy as np

from yolo_deploy.core.progress import Advance
from yolo_deploy.core.results import Detections
from yolo_deploy.inference.classifier import Classifier
from yolo_deploy.inference.detector import Detector
from yolo_deploy.io.datasets import Dataset
from yolo_deploy.io.datasets.average_precision import Scores, average_precision, detections_needed
from yolo_deploy.io.datasets.classes import match_classes
from yolo_deploy.io.datasets.dataset import Annotation


def score(detector: Detector, dataset: Dataset, advance: Advance = lambda _: None) -> Scores:
    """At the thresholds that the model's family is scored at."""
    classes = match_classes(detector.spec, dataset)
    step, spec, needed = detector.runner.batch, detector.spec, detections_needed(dataset)
    thresholds = asdict(replace(spec.scoring_thresholds, max_det=min(needed, spec.most_boxes)))
    if spec.most_boxes < needed:
        logging.getLogger("yolo_deploy").warning(
            "%s gives at most %d boxes an image, which may lower its AP on this dataset. Build it "
            "with --max-det %d.",
            spec.name,
            spec.most_boxes,
            needed,
        )
    found: list[Detections] = []
    truths: list[list[Annotation]] = []
    for start in range(0, len(dataset.samples), step):
        samples = dataset.samples[start : start + step]
        images = [sample.read() for sample in samples]
        found += detector(images, **thresholds)
        truths += [
            sample.objects_in_pixels(image) for sample, image in zip(samples, images, strict=True)
        ]
        advance(len(images))
    return average_precision(found, truths, classes)


def top_accuracy(classifier: Classifier, dataset: Dataset, advance: Advance) -> dict[str, float]:
    """From 0 to 100, over the images whose class the model has. It chooses among all its own."""
    classes, step = match_classes(classifier.spec, dataset), classifier.runner.batch
    known = set(classes.values())
    samples = [sample for sample in dataset.samples if sample.objects[0].class_id in known]
    advance(len(dataset.samples) - len(samples))
    hits = np.zeros(2)
    for start in range(0, len(samples), step):
        batch = samples[start : start + step]
        for sample, result in zip(batch, classifier([s.read() for s in batch]), strict=True):
            guesses = [classes.get(class_id) for class_id in result.top(5).tolist()]
            hits += [sample.objects[0].class_id in guesses[:count] for count in (1, 5)]
        advance(len(batch))
    top1, top5 = (100 * hits / len(samples)).tolist()
    return {"top1": top1, "top5": top5, "top_images": len(samples)}
