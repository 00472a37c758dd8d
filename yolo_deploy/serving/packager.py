"""Package an exported model as a folder that Triton Inference Server or DeepStream runs."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

from yolo_deploy.backends.registry import is_engine
from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError, one_of
from yolo_deploy.core.spec import check_batch
from yolo_deploy.graph.artifact import load_artifact
from yolo_deploy.io.files import PathLike
from yolo_deploy.serving.deepstream import deepstream_contents, require_deepstream_support
from yolo_deploy.serving.engine_source import EngineSource
from yolo_deploy.serving.folder import require_new_or_empty, write_folder
from yolo_deploy.serving.triton import triton_contents

Target = Literal["triton", "deepstream"]

# The name goes into paths, URLs, configs and scripts, and needs quoting in none of them.
_SAFE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


@dataclass(frozen=True, repr=False)
class Package:
    """A folder that `package` has written.

    Attributes:
        folder: Where it is. The package itself can be passed wherever a path is expected.
        target: "triton" or "deepstream".
        warnings: How the served results will differ from those of a `Detector`.
        next_steps: The shell commands that start serving, to be run in the folder. A line that
            begins with # explains the lines after it.

    Example:
        >>> print(*yd.package("yolov4.onnx", "deepstream").next_steps, sep="; ")
        # Where DeepStream 7.1 or later is installed, ...; ./build.sh; ./run.sh video.mp4
    """

    folder: Path
    target: Target
    warnings: tuple[str, ...]
    next_steps: tuple[str, ...]

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        count = len(self.warnings)
        warnings = {0: "no warnings", 1: "1 warning"}.get(count, f"{count} warnings")
        return f"<Package: {self.folder}, for {self.target}, {warnings}>"


def package(
    onnx: PathLike,
    target: Target,
    *,
    batch: int = 8,
    plugins: bool = True,
    name: str | None = None,
    confidence: float | None = None,
    iou: float | None = None,
    agnostic: bool | None = None,
    output: PathLike | None = None,
) -> Package:
    """Write a folder from which Triton Inference Server or DeepStream serves a model.

    This needs no GPU, TensorRT or PyTorch. The folder has a script that builds the engine on the
    machine that will serve. It is written whole or not at all, and nothing is overwritten.

    Triton serves every task. DeepStream takes boxes, masks and rotated boxes.

    Args:
        onnx: An .onnx file, as `export` writes it.
        target: "triton" or "deepstream".
        batch: The largest batch.
        plugins: Whether the engine decodes and runs NMS in our plugins. Without them it has only
            standard operators, and is built with no CUDA compiler.
        name: What Triton's clients call the model. By default it is the model's own name.
        confidence: The score that a box must exceed. By default it is the model's own. Triton's
            clients can override this, `iou` and `agnostic`. In DeepStream all three are fixed.
        iou: The IoU threshold of NMS.
        agnostic: Whether NMS compares boxes of different classes.
        output: A new or empty folder. By default `my.onnx` gives `my-triton` or `my-deepstream`
            in the current folder.

    Returns:
        The folder, with any warnings and the commands to run next.

    Raises:
        YoloDeployError: The file is not an exported model that the target can serve, an option is
            invalid, or the folder is in use or cannot be written.

    Example:
        >>> yd.package("yolov4.onnx", "triton", batch=16)
        <Package: yolov4-triton, for triton, no warnings>
    """
    _check_options(onnx := Path(onnx), target, batch, name)
    require_new_or_empty(folder := Path(output or f"{onnx.stem}-{target}"))
    with progress.step(f"packaging {onnx}"):
        model, spec = load_artifact(onnx)
        if target == "deepstream":
            require_deepstream_support(spec, onnx)
        spec = replace(spec, thresholds=spec.thresholds_with(confidence, iou, agnostic))
        # DeepStream's nvinfer feeds an engine only the images, so the thresholds must be constants.
        fixed_thresholds = target == "deepstream"
        engine = EngineSource.from_model(model, spec, batch, plugins, fixed_thresholds)
        if target == "triton":
            contents = triton_contents(engine, onnx.read_bytes(), name or _safe_name(spec.name))
        else:
            contents = deepstream_contents(engine)
        write_folder(folder, contents.files)
    return Package(folder, target, tuple(contents.warnings), tuple(contents.next_steps))


def _check_options(onnx: Path, target: str, batch: int, name: str | None) -> None:
    if target not in get_args(Target):
        targets = one_of(map(repr, get_args(Target)))
        raise YoloDeployError(f"`target=` must be {targets}, not {target!r}.")
    check_batch(batch)
    if name is not None and target != "triton":
        raise YoloDeployError(
            "`name=` is for `target='triton'`. Name DeepStream's folder with `output=`."
        )
    if name is not None and not _SAFE_NAME.fullmatch(name):
        raise YoloDeployError(
            f"the name {name!r} cannot go in a URL. Give `name=` up to 100 ASCII letters, digits, "
            "dots, dashes and underscores, starting with a letter or a digit."
        )
    if is_engine(onnx):
        raise YoloDeployError(
            f"{onnx} is an engine, and a package builds its own where it will run. "
            "Give the .onnx file that it was built from."
        )


def _safe_name(name: str) -> str:
    return "_".join(_SAFE_NAME.findall(name))[:100] or "detector"
