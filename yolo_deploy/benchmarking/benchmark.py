"""The public `benchmark` function, which measures models, chooses one and writes a report."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from yolo_deploy.benchmarking import summary
from yolo_deploy.benchmarking.plan import BenchmarkPlan, read_plan
from yolo_deploy.benchmarking.report import as_json, check_report_writable, write_report
from yolo_deploy.benchmarking.rows import BenchmarkRow
from yolo_deploy.benchmarking.selection import Requirement
from yolo_deploy.benchmarking.sweep import Sweep
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import Precision, Size
from yolo_deploy.importers.options import Description
from yolo_deploy.io.files import PathLike, numbered_names, write_atomically


@dataclass(frozen=True, repr=False)
class BenchmarkResult:
    """What `benchmark` measured and wrote. Printing it shows the rows as a table.

    Attributes:
        rows: A row for each model, size, precision, back end, device and batch.
        chosen: The row that best meets `min_fps` and `min_ap`, if either was given.
        files: The chosen row's ONNX file, and then its engine if it has one.
        recommendation: A sentence that says which files to deploy, if a row was chosen.
        report: The report's HTML page, if one was written.
    """

    rows: Sequence[BenchmarkRow] = ()
    chosen: BenchmarkRow | None = None
    files: Sequence[Path] = ()
    recommendation: str | None = None
    report: Path | None = None

    def table(self) -> str:
        """Return the rows as a text table, followed by how they were measured."""
        return summary.as_text(self.rows) if self.rows else "No rows were measured."

    def to_json(self) -> str:
        """Return the rows as a JSON list."""
        return as_json(self.rows)

    def __repr__(self) -> str:
        report = f"The report is {self.report}." if self.report else None
        return "\n".join(filter(None, [self.table(), self.recommendation, report]))


def benchmark(
    models: PathLike | Iterable[PathLike] = (),
    *,
    plan: PathLike | None = None,
    weights: PathLike | None = None,
    names: PathLike | None = None,
    spec: Description | None = None,
    family: str | None = None,
    data: PathLike | None = None,
    precisions: Precision | Iterable[Precision] = (),
    fp16: bool = False,
    int8: bool = False,
    calib: PathLike | None = None,
    max_ap_drop: float | None = None,
    sizes: int | str | Iterable[Size] = (),
    batches: int | Iterable[int] = (),
    backends: str | Iterable[str] = (),
    device: str | int | None = None,
    seconds: float = 3.0,
    report: PathLike | None = None,
    min_fps: float | None = None,
    min_ap: float | None = None,
    callback: Callable[[BenchmarkResult], object] | None = None,
) -> BenchmarkResult:
    """Measure the speed and the accuracy of models on each back end that works on this machine.

    There is a row for each model, size, precision, back end, device and batch. A row's speed and
    accuracy come from the same file. Each row is saved when it finishes, so after a failure or an
    interruption the same call resumes from them. Where an argument is a list, one value also works.

    Args:
        models: Exported files, engines, or the paths and names that `export` takes.
        plan: A YAML file of these settings, or the name of a shipped one such as "yolov4-paper".
            The other arguments override it.
        weights: One model's weights, or a folder that has NAME.weights for each model.
        names: A file with one class name on each line. By default each model's own are used.
        spec: For "FILE.py:FUNCTION", the description of its heads.
        family: For an ONNX file with no metadata: "yolov5", "yolov7", "yolox" or "yolov8".
        data: A labelled dataset to measure accuracy on. Without one, only speed is measured.
        precisions: Any of "fp32", "fp16" and "int8". The default is FP32 alone.
        fp16: Whether to add FP16 to `precisions`.
        int8: Whether to add INT8 to `precisions`.
        calib: For INT8, a folder of images or a dataset. They need no labels.
        max_ap_drop: For INT8, the points of AP that it may cost. The default is 0.5.
        sizes: Input sizes, as in [416, "640x384"]. By default each model has its own.
        batches: Batch sizes. The default is 1.
        backends: The back ends that must run. By default all are tried, and one that cannot start
            is left out, with its reason logged to the `yolo_deploy` logger.
        device: "cpu", "cuda" or "cuda:N". By default each back end chooses its devices.
        seconds: How long to time each row.
        report: An HTML page to write. Its chart, JSON and CSV go beside it.
        min_fps: Choose the most accurate row that is at least this fast. Its files are kept beside
            the report, or else in the current folder.
        min_ap: The least accuracy of the chosen row, by its task's own measure, such as mask AP or
            top-1. Without `min_fps`, the fastest such row is chosen.
        callback: A function that is given the result so far, after each row and after the report.
            It lets a caller keep the finished rows even if the benchmark then fails.

    Returns:
        The rows, the chosen row with its files, and the path of the report.

    Raises:
        YoloDeployError: An input cannot be used, a back end in `backends` cannot run, or no row
            reaches `min_fps` and `min_ap`. In the last two cases the report is still written.

    Example:
        >>> result = yd.benchmark("yolov4-tiny.cfg", data="val.json", sizes=[320, 416], min_fps=30)
        >>> print(result)
        >>> detector = yd.Detector(result.files[-1], backend=result.chosen.backend)
    """
    settings = read_plan(os.fspath(plan)) if plan else {}
    paths = {"weights": weights, "names": names, "data": data, "calib": calib}
    settings |= {key: Path(path) for key, path in paths.items() if path is not None}
    given = {
        "models": [*map(_model_name, _as_list(models))],
        "sizes": [tuple(size) if isinstance(size, list) else size for size in _as_list(sizes)],
        "precisions": _as_list(precisions),
        "batches": _as_list(batches),
        "backends": _as_list(backends),
        "spec": spec,
        "family": family,
        "device": f"cuda:{device}" if isinstance(device, int) else device,
        "max_ap_drop": max_ap_drop,
        "seconds": seconds,
    }
    settings |= {key: value for key, value in given.items() if value not in (None, [])}
    added = [precision for precision, wanted in (("fp16", fp16), ("int8", int8)) if wanted]
    settings["precisions"] = [*settings.get("precisions", ["fp32"]), *added]
    if (requirement := Requirement(min_fps, min_ap)) and "data" not in settings:
        raise YoloDeployError("`min_fps=` and `min_ap=` choose by AP, so they need `data=`.")
    sweep = Sweep(BenchmarkPlan(**settings))
    if page := Path(report) if report else None:
        check_report_writable(page, sweep.inputs)
    result = _run(sweep, requirement, page, callback or (lambda _: None))
    sweep.cache.delete()
    return result


def _run(
    sweep: Sweep,
    requirement: Requirement,
    page: Path | None,
    callback: Callable[[BenchmarkResult], object],
) -> BenchmarkResult:
    result, files = BenchmarkResult(), list[list[Path]]()
    for measured in sweep.run():
        files.append(measured.files)
        callback(result := BenchmarkResult([*result.rows, measured.row]))
    chosen = None
    try:
        sweep.require_rows()
        if requirement:
            chosen = requirement.choose(result.rows, [i for i, paths in enumerate(files) if paths])
            row, folder = result.rows[chosen], page.parent if page else Path()
            kept = [_copy_out_of_cache(file, sweep.cache.folder, folder) for file in files[chosen]]
            recommendation = (
                f"For at least {requirement.describe(row.metric)}, ship "
                f"{' and '.join(map(str, kept))}: {summary.describe(row)}, "
                f"with {row.accuracy:.2f} {row.metric} at {row.fps:.1f} FPS."
            )
            result = replace(result, chosen=row, files=kept, recommendation=recommendation)
    finally:
        # Every row has been tried by now, so the report is worth having even if none is chosen.
        if page and result.rows:
            write_report(page, result.rows, requirement, chosen)
            callback(result := replace(result, report=page))
    return result


def _copy_out_of_cache(file: Path, cache: Path, folder: Path) -> Path:
    """Copy a file out of the cache under an unused name. A file outside it is returned as is."""
    if not file.is_relative_to(cache):
        return file
    paths = (folder / name for name in numbered_names(file.stem, file.suffix))
    write_atomically(target := next(path for path in paths if not path.exists()), file.read_bytes())
    return target


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return [*value] if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _model_name(model: object) -> str:
    if not isinstance(model, str | os.PathLike):
        raise YoloDeployError(
            f"a model to benchmark must be a path or a name, not a {type(model).__name__}. Give "
            "the file that `yd.export()` makes of it."
        )
    return str(os.fspath(model))
