"""Check a runner's results against those of its ONNX file on the CPU."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from yolo_deploy.backends.base import Outputs, Runner
from yolo_deploy.backends.common.reference import reference_runner
from yolo_deploy.core.errors import WrongResultError
from yolo_deploy.core.spec import Thresholds, task_of
from yolo_deploy.core.tolerances import TOLERANCES
from yolo_deploy.io.images.preprocessing import preprocess
from yolo_deploy.io.images.reading import Image


def require_match_with_cpu(
    runner: Runner, onnx: Path, images: Sequence[Image], remedy: str | None = None
) -> str:
    """Return a sentence that summarises the comparison, or raise WrongResultError.

    The first image runs alone. Each of the others runs last in the largest batch, where a mistake
    in the batch's indexing would show. `remedy` replaces the advice that ends the error.
    """
    spec, network, faults = runner.spec, reference_runner(onnx).network, list[str | None]()
    task, tolerance = task_of(spec), TOLERANCES[spec.precision]
    for index, image in enumerate(images):
        batch = [*[images[0]] * (runner.batch - 1 if index else 0), image]
        run, expected = (
            partial(_outputs_of_last_image, runner, batch),
            network(preprocess([image], spec)),
        )
        faults += task.check_outputs(run, expected, spec, runner.fixed_thresholds)
    wrong, noun = [*filter(None, faults)], "boxes" if task.has_boxes else "results"
    # Rounding can change which of two nearly equal boxes NMS keeps.
    allowed = int((1 - tolerance.share) * len(faults)) + tolerance.near_ties
    if len(wrong) > (min(allowed, len(faults) // 2) if task.has_boxes else 0):
        remedy = remedy or f"`yd.verify(backend={runner.name!r})` can find the layer at fault."
        raise WrongResultError(
            f"{runner.version} on {runner.gpu or 'the CPU'} disagrees with {onnx} on the CPU, in "
            f"{len(wrong)} of {len(faults)} {noun}: {wrong[0]}. {remedy}"
        )
    if not faults:
        return (
            "It runs, but has not been compared with the CPU, because no box in the test images is "
            "clearly above its confidence. `yd.verify()` compares them on your own images."
        )
    return f"It agrees with the CPU in {len(faults) - len(wrong)} of {len(faults)} {noun}."


def _outputs_of_last_image(
    runner: Runner, batch: Sequence[Image], thresholds: Thresholds
) -> Outputs:
    """Run a batch, and return the outputs for its last image."""
    return {name: values[-1] for name, values in runner.infer(batch, thresholds).items()}
