"""Open the two models that `verify` compares. Each is unexported, an ONNX export or an engine."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from yolo_deploy.backends.base import Probes, Runner, RunOptions
from yolo_deploy.backends.common.reference import ReferenceRunner
from yolo_deploy.backends.registry import is_artifact, is_engine, open_runner
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import ModelSpec, Thresholds, task_of
from yolo_deploy.importers.loading import (
    SourceOptions,
    load_source,
    options_for,
    options_for_one_model,
)
from yolo_deploy.io.images.reading import Image
from yolo_deploy.tasks.base import ImageOutputs


@dataclass(frozen=True)
class ComparedModel:
    """One of the two models in a comparison."""

    name: str
    """What the report calls it."""
    runner: Runner
    probes: Probes

    @property
    def spec(self) -> ModelSpec:
        return self.runner.spec

    def applicable(self, thresholds: Thresholds) -> Thresholds:
        """Return the thresholds, with the model's defaults for any that it has no input for."""
        inputs = self.spec.threshold_inputs
        return self.spec.thresholds.override(
            *(getattr(thresholds, n) if n in inputs else None for n in thresholds.as_inputs())
        )

    def infer(self, image: Image, thresholds: Thresholds) -> ImageOutputs:
        outputs = self.runner.infer([image], self.applicable(thresholds))
        return {name: values[0] for name, values in outputs.items()}


def open_models(
    names: tuple[str, str],
    options: SourceOptions,
    backend: str | None,
    device: str | int | None,
    cleanup: ExitStack,
) -> tuple[ComparedModel, ComparedModel]:
    """Open both models, and leave `cleanup` to close them.

    `backend` runs the last of them that is an exported ONNX file. The other keeps its default back
    end, so that one file can be compared with itself on two back ends.
    """
    files = {index: Path(name) for index, name in enumerate(names) if is_artifact(Path(name))}
    last_onnx = max((index for index, path in files.items() if not is_engine(path)), default=-1)
    if backend and last_onnx not in files:
        raise YoloDeployError(
            f"`backend=` chooses what runs an exported .onnx file, and neither {names[0]} nor "
            f"{names[1]} is one."
        )
    if len(files) == len(names):
        options.allow("exported files", ())
    opened: dict[int, ComparedModel] = {}
    for index, path in files.items():
        chosen = backend if index == last_onnx else None
        runner = cleanup.enter_context(closing(open_runner(path, RunOptions(chosen, device, 1))))
        name = f"{path} on {chosen}" if chosen else str(path)
        opened[index] = ComparedModel(name, runner, runner.probes(files.get(last_onnx)))
    # An unexported model defaults to the input size of the model that was opened before it. A
    # third-party ONNX file (the only kind that accepts `family`) is opened first, because its input
    # size is harder to change.
    sources = sorted({0, 1} - {*files}, key=lambda i: ("family" not in options_for(names[i]), i))
    for index in sources:
        model_options = options_for_one_model(names[index], names, options)
        if opened and not model_options.size:
            other = next(iter(opened.values())).spec
            model_options = model_options._replace(size=(other.width, other.height))
        source = load_source(names[index], model_options)
        runner = ReferenceRunner(source.heads, source.spec, 1)
        opened[index] = ComparedModel(names[index], runner, Probes(source.heads, source.layers))
    first, second = opened[0], opened[1]
    if first.spec.task != second.spec.task:
        raise YoloDeployError(
            f"{names[0]} is a {task_of(first.spec).model_noun} and {names[1]} is a "
            f"{task_of(second.spec).model_noun}, so they cannot be compared."
        )
    return first, second
