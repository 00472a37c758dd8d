"""`yd.train`: check its arguments, and run the training loop."""

from collections.abc import Mapping, Sequence
from contextlib import closing, nullcontext
from numbers import Integral
from pathlib import Path

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError, example
from yolo_deploy.core.extras import require
from yolo_deploy.core.spec import Size, parse_size
from yolo_deploy.io.files import PathLike
from yolo_deploy.training.history import TrainingResult
from yolo_deploy.training.options import TrainingOptions, parse_classes
from yolo_deploy.training.recipe import parse_settings

DEFAULT_EPOCHS = 30


def train(
    model: PathLike | None = None,
    data: PathLike | None = None,
    output: PathLike | None = None,
    *,
    epochs: int | None = None,
    val: PathLike | None = None,
    weights: PathLike | None = None,
    names: PathLike | None = None,
    pretrained: bool | None = None,
    classes: str | Sequence[str | int] | None = None,
    size: Size | None = None,
    recipe: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
    batch: int | None = None,
    qat: bool = False,
    seed: int = 0,
    resume: bool = False,
    device: str | None = None,
    workers: int | None = None,
) -> TrainingResult:
    """Train or fine-tune a Darknet network, and save a checkpoint that `yd.export` takes.

    Under torchrun, every process calls this with the same arguments and gets the same result.
    Progress goes to the `yolo_deploy` logger.

    Args:
        model: A .cfg file, the name of a built-in network, or a checkpoint from an earlier run.
        data: The dataset to train on. With `qat`, a folder of images is enough.
        output: The folder for the checkpoints, the history and the plots.
        epochs: The number of passes over the data. The default is 30.
        val: The dataset that each epoch is scored on. The default is the validation split of
            `data`, or else a fifth of its images.
        weights: Darknet weights to start from, of the whole network or of a backbone.
        names: A file that lists the classes of those weights, one on each line.
        pretrained: True downloads a built-in network's weights, and False starts from scratch.
            By default the weights beside the cfg are used, if there are any.
        classes: The dataset's classes to train, as a list or as "cat,dog". The default is all.
        size: The input size, such as 416, "640x384" or (640, 384). The default is the model's.
        recipe: A YAML file of settings, or the name of a shipped recipe such as "yolov4".
        settings: Changes to the recipe, such as {"mosaic": 0, "learning_rate": 0.002}.
        batch: The images in one optimiser step, over all processes. It overrides `settings`.
        qat: Whether to train the model's INT8 form to match its FP32 results.
        seed: The seed of the initial weights, the shuffling and the augmentation.
        resume: Whether to carry on with the run in `output`. No other argument is then needed.
        device: "cpu", "cuda" or "cuda:N". The default is a GPU if PyTorch sees one.
        workers: The number of threads that prepare images. The default suits the device.

    Returns:
        The path of the best checkpoint, its epoch and scores, and the history of every epoch.

    Raises:
        YoloDeployError: An argument, the model or the dataset is wrong, `output` holds another
            run, training diverged, or a package or the device is missing.

    Example:
        >>> result = yd.train("yolov4-tiny", "data.yaml", "run", pretrained=True, epochs=10)
        >>> yd.export(result.checkpoint, precision="fp16")
    """
    if not output:
        raise YoloDeployError("training needs `output=`, the folder for its files.")
    _check_range("epochs", epochs, 1, 100_000)
    _check_range("batch", batch, 1, 4096)
    _check_range("seed", seed, 0, 2**32)
    _check_range("workers", workers, 0, 256)
    if not isinstance(settings or {}, Mapping):
        raise YoloDeployError("`settings=` must be a mapping, such as {'mosaic': 0.5}.")
    if (class_names := parse_classes(classes)) == ():
        raise YoloDeployError("`classes=` is empty. Leave it out to train every class.")
    changes = [f"{key}={value}" for key, value in (settings or {}).items()]
    changes += [] if batch is None else [f"batch={batch}"]
    given = (
        model,
        data,
        epochs,
        val,
        weights,
        names,
        class_names,
        size,
        recipe,
        changes,
        qat,
        seed,
    )

    options = None
    if model and data:
        options = TrainingOptions(
            model=str(model),
            data=Path(data),
            epochs=int(epochs or DEFAULT_EPOCHS),
            val=Path(val) if val else None,
            weights=Path(weights) if weights else None,
            names=Path(names) if names else None,
            size=None if size is None else "{}x{}".format(*parse_size(size)),
            classes=class_names,
            pretrained=None if pretrained is None else bool(pretrained),
            recipe=str(recipe) if recipe else None,
            settings=parse_settings(changes),
            qat=bool(qat),
            seed=int(seed),
        )
    elif not resume or any(given) or pretrained is not None:
        raise YoloDeployError(
            "training needs a model and `data=`, or else `resume=True` and `output=` alone."
        )
    return _run(options, Path(output), resume, device, workers)


def _check_range(name: str, value: int | None, lowest: int, highest: int) -> None:
    if value is not None and not (isinstance(value, Integral) and lowest <= value <= highest):
        raise YoloDeployError(
            f"`{name}=` must be a whole number from {lowest} to {highest:,}, not {value!r}."
        )


def _run(
    options: TrainingOptions | None,
    output: Path,
    resume: bool,
    device: str | None,
    workers: int | None,
) -> TrainingResult:
    for package in ("torch", "matplotlib"):
        require(package, "train")
    from yolo_deploy.training.distributed import distributed_context
    from yolo_deploy.training.loop import TrainingRun
    from yolo_deploy.training.run_folder import RunFolder

    with (
        distributed_context(device) as context,
        closing(RunFolder(output)) as folder,
        # Only the main process shows notes and progress bars.
        progress.reporting_to(progress.LogReporter()) if context.rank else nullcontext(),
        closing(TrainingRun(options, folder, resume, context)) as run,
    ):
        try:
            run.train(workers)
        except KeyboardInterrupt:
            if run.history.epochs:
                command = example("train", resume=True, output=output)
                progress.note(f"Interrupted. To carry on from the last finished epoch: {command}")
            raise
    return run.result()
