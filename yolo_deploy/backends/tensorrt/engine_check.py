"""Compare a newly built engine with its ONNX file on the CPU, before it is written or cached."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

from yolo_deploy.backends.base import RunOptions
from yolo_deploy.backends.common.self_check import require_cpu_results
from yolo_deploy.backends.cuda.device import Device
from yolo_deploy.backends.tensorrt.builder import BuiltEngine
from yolo_deploy.backends.tensorrt.runner import TensorRtRunner
from yolo_deploy.core.errors import UnavailableError, YoloDeployError
from yolo_deploy.graph.sessions import onnxruntime
from yolo_deploy.io.images.synthetic import generated_scene

_SCENES = 2
_SCENES_AT_A_FIXED_CONFIDENCE = 8  # Few boxes of a generated scene reach a usual confidence.
_REMEDY = (
    "`yd.build(check=False)` writes an engine anyway, in which `yd.verify()` can find the layer at "
    "fault."
)


def check_engine(engine: BuiltEngine, onnx: Path, device: Device) -> str:
    """Return a sentence on what was compared, or raise an error if the engine is wrong."""
    try:
        onnxruntime()
    except UnavailableError as error:
        return f"The engine has not been compared with the CPU: {error}"
    if not engine.embeds_plugins:
        return _check(engine.content, onnx, RunOptions(device=device.ordinal))
    # TensorRT refuses a plugin library whose names this process may already have registered.
    command = [sys.executable, "-m", __name__, str(onnx.absolute()), str(device.ordinal)]
    folder = Path(__file__).parents[3]  # Python imports from there first, so it is not the user's.
    child = subprocess.run(command, input=engine.content, capture_output=True, cwd=folder)
    if child.returncode:
        raise YoloDeployError(f"the engine failed its check: {child.stderr.decode().strip()}")
    return child.stdout.decode().splitlines()[-1]


def _check(content: bytes | memoryview, onnx: Path, options: RunOptions) -> str:
    with closing(TensorRtRunner(content, onnx, options)) as runner:
        count = _SCENES_AT_A_FIXED_CONFIDENCE if runner.fixed_thresholds else _SCENES
        scenes = [generated_scene(seed=seed) for seed in range(count)]
        return require_cpu_results(runner, onnx, scenes, _REMEDY)


if __name__ == "__main__":
    try:
        # Its plugins are trusted, because it has just been built with the library that was named.
        trusting = RunOptions(device=int(sys.argv[2]), trust_engine=True)
        print(_check(sys.stdin.buffer.read(), Path(sys.argv[1]), trusting))
    except YoloDeployError as failure:
        sys.exit(str(failure))
