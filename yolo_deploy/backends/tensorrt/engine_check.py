"""Compare a newly built engine with its ONNX file on the CPU, before it is written or cached."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

from yolo_deploy.backends.base import RunOptions
from yolo_deploy.backends.common.diagnostics import SampleModel, compare_with_cpu
from yolo_deploy.backends.common.self_check import require_match_with_cpu
from yolo_deploy.backends.cuda.device import Device, first_device
from yolo_deploy.backends.tensorrt.builder import BuildOptions, BuiltEngine, build_engine
from yolo_deploy.backends.tensorrt.library import Flavor, load_tensorrt
from yolo_deploy.backends.tensorrt.postprocess import prepare_for_tensorrt
from yolo_deploy.backends.tensorrt.runner import TensorRtRunner
from yolo_deploy.core.errors import UnavailableError, YoloDeployError
from yolo_deploy.graph.artifact import load_artifact
from yolo_deploy.graph.sessions import onnxruntime
from yolo_deploy.io.images.synthetic import generated_scene

_TEST_IMAGES = 2
# Unless its confidence can be lowered, a model gives few results for each generated image.
_TEST_IMAGES_AT_A_FIXED_CONFIDENCE = 8
_REMEDY = (
    "`yd.build(check=False)` writes an engine anyway, in which `yd.verify()` can find the layer at "
    "fault."
)


def check_engine(engine: BuiltEngine, onnx: Path, device: Device) -> str:
    """Return a sentence that summarises the comparison, or raise an error on a mismatch."""
    try:
        onnxruntime()
    except UnavailableError as error:
        return f"The engine has not been compared with the CPU: {error}"
    if not engine.embeds_plugins:
        return _check(engine.content, onnx, RunOptions(device=device.ordinal))
    # The check runs in a new process, because TensorRT refuses a plugin library whose plugin names
    # this process may already have registered.
    command = [sys.executable, "-m", __name__, str(onnx.absolute()), str(device.ordinal)]
    # `python -m` imports from the working directory first, so the child must not run in the user's.
    folder = Path(__file__).parents[3]
    child = subprocess.run(command, input=engine.content, capture_output=True, cwd=folder)
    if child.returncode:
        raise YoloDeployError(f"the engine failed its check: {child.stderr.decode().strip()}")
    return child.stdout.decode().splitlines()[-1]


def _check(content: bytes | memoryview, onnx: Path, options: RunOptions) -> str:
    with closing(TensorRtRunner(content, onnx, options)) as runner:
        is_adjustable = runner.spec.threshold_inputs and not runner.fixed_thresholds
        count = _TEST_IMAGES if is_adjustable else _TEST_IMAGES_AT_A_FIXED_CONFIDENCE
        images = [generated_scene(seed=seed) for seed in range(count)]
        return require_match_with_cpu(runner, onnx, images, _REMEDY)


def check_installation(flavor: Flavor, sample: SampleModel) -> str:
    """Build and check the sample's engine with classic TensorRT or TensorRT-RTX, for `doctor`."""
    library, device = load_tensorrt(flavor), first_device()
    if not device:
        if library.is_rtx:
            return f"{library.name} builds engines here, but running them needs a GPU"
        raise UnavailableError(f"{library.name} is installed, but needs a GPU.")
    model, spec = load_artifact(sample.onnx)
    description = prepare_for_tensorrt(model, spec, use_plugins=True, fixed_thresholds=False)
    options = BuildOptions(len(sample.images), trt=flavor)
    engine = build_engine(model, spec, description, options, device, sample.onnx)
    return compare_with_cpu(TensorRtRunner(engine.content, sample.onnx, RunOptions()), sample)


if __name__ == "__main__":
    try:
        # The engine is trusted, because it has just been built with the plugin library that the
        # user chose.
        run_options = RunOptions(device=int(sys.argv[2]), trust_engine=True)
        print(_check(sys.stdin.buffer.read(), Path(sys.argv[1]), run_options))
    except YoloDeployError as failure:
        sys.exit(str(failure))
