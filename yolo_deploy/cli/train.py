"""yolo-deploy train"""

from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from yolo_deploy.cli import options
from yolo_deploy.cli.output import note, suggest
from yolo_deploy.core.errors import YoloDeployError

if TYPE_CHECKING:
    from yolo_deploy.training.loop import Run

EPOCHS = 30


def train(
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where its files go.")],
    model: Annotated[
        str | None, Argument(help="A .cfg, a built-in name, or an earlier run's best.pt.")
    ] = None,
    data: Annotated[
        Path | None,
        Option("--data", metavar="DATA", help="A dataset. For --qat, images are enough."),
    ] = None,
    val: Annotated[
        Path | None,
        Option(metavar="DATA", help="What to score on. [default: the dataset's own, or a fifth]"),
    ] = None,
    epochs: Annotated[
        int | None, Option(min=1, max=100_000, metavar="N", help=f"[default: {EPOCHS}]")
    ] = None,
    weights: Annotated[
        Path | None, Option(metavar="FILE", help="Start from these: whole, or a backbone's.")
    ] = None,
    names: Annotated[
        Path | None, Option(metavar="FILE", help="The classes of those weights, one a line.")
    ] = None,
    pretrained: Annotated[
        bool | None,
        Option(
            "--pretrained/--scratch",
            help="Download a built-in's weights, or use none. [default: any beside the cfg]",
        ),
    ] = None,
    classes: Annotated[
        str | None, Option(metavar="A,B,...", help="Train these alone. [default: the dataset's]")
    ] = None,
    size: options.Size = None,
    recipe: Annotated[
        str | None, Option(metavar="F|NAME", help="A YAML file of settings, or yolov4.")
    ] = None,
    changes: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one of the settings.")
    ] = None,
    batch: Annotated[int | None, Option(metavar="N", help="Short for --set batch=N.")] = None,
    qat: Annotated[
        bool, Option("--qat", help="Teach the model to keep its own results in INT8.")
    ] = False,
    seed: Annotated[int, Option(min=0, max=2**32, metavar="N")] = 0,
    resume: Annotated[bool, Option("--resume", help="Carry on with the run in DIR.")] = False,
    device: options.Device = None,
    workers: Annotated[
        int | None,
        Option(min=0, max=256, metavar="N", help="Threads that prepare images. [default: auto]"),
    ] = None,
) -> None:
    """Train or fine-tune a Darknet network, into a checkpoint that export takes."""
    given = {"val": val, "weights": weights, "names": names, "size": size, "classes": classes}
    settings = (*(changes or ()), *([] if batch is None else [f"batch={batch}"]))
    has_options = any(
        [model, data, epochs, pretrained is not None, recipe, settings, qat, seed, *given.values()]
    )
    if not (model and data) and (has_options or not resume):
        raise YoloDeployError("train needs MODEL and --data, or else --resume and -o alone.")
    from yolo_deploy.core.extras import require

    for package in ("torch", "hotcoco", "matplotlib"):
        require(package, "train")
    from yolo_deploy.core.progress import LogReporter, reporting_to
    from yolo_deploy.training.distributed import joined
    from yolo_deploy.training.job import Job
    from yolo_deploy.training.loop import Run
    from yolo_deploy.training.run_folder import RunFolder

    job = None
    if model and data:
        start: dict[str, Any] = given | {"pretrained": pretrained, "recipe": recipe}
        job = Job(model, data, epochs or EPOCHS, changes=settings, qat=qat, seed=seed, **start)
    with (
        joined(device) as processes,
        closing(RunFolder(output)) as folder,
        reporting_to(LogReporter()) if processes.rank else nullcontext(),
    ):
        run = Run(job, folder, resume, processes)
        try:
            run.train(workers)
        except KeyboardInterrupt:
            if run.history.epochs and not processes.rank:
                note("Interrupted. To carry on from the last finished epoch:")
                suggest("train", "--resume", "-o", output)
            raise
    if not processes.rank:
        _summarize(run, output)
    processes.leave()


def _summarize(run: "Run", folder: Path) -> None:
    history = run.history
    print(best := folder / "best.pt")
    note(f"The best was epoch {history.best}: {history.epochs[history.best].summary()}.")
    if history.merit(0) > history.merit(history.best):
        note(f"The starting weights did better: {history.epochs[0].summary()}.")
    note(f"See {folder / 'progress.png'} and {folder / 'batch.jpg'}. Next:")
    suggest("export", best, *(("--int8", "--calib", run.job.data) if run.job.qat else ("--fp16",)))
