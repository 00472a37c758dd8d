"""Run every test and benchmark that needs a GPU, with no network and within a deadline.

The most valuable steps run first. This module uses the standard library alone, and each step runs
in processes of its own, so that a missing package, a crash or a hang costs that step and no other.
"""

import argparse
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.gpu_kit import KIT, POSE_MODEL, SEGMENTATION_MODEL

ROOT = Path(__file__).parents[1]
PYTHON = (sys.executable, "-u")
COMMAND = (*PYTHON, "-m", "yolo_deploy")
PYTEST = (*PYTHON, "-m", "pytest", "-q", "--tb=short", "--show-capture=no")
KERNEL_TESTS = (
    "tests/backends/cuda/test_kernels.py",
    "tests/backends/cuda/test_task_kernels.py",
    "tests/graph/test_decode_and_nms.py",
    "tests/graph/test_rotated_nms.py",
    "tests/backends/cuda/test_staging.py",
)
PIPELINE_TESTS = (
    "tests/backends/test_gpu_backends.py",
    "tests/backends/test_gpu_tasks.py",
    "tests/backends/cuda/test_pipeline.py",
)
ENGINE_TESTS = tuple(
    f"tests/{name}" for name in ("backends/tensorrt", "backends/test_options.py", "verification")
)
TRAINED_TESTS = "tests/backends/test_gpu_trained.py"
TRAINING_TESTS = ("tests/training/test_train.py", "tests/training/test_qat.py")
CPP_TESTS, CPP_ENGINE_TESTS = "tests/cpp/test_pipeline.py", "tests/cpp/test_tensorrt.py"
OTHER_TESTS = (
    "tests/graph/test_crowds.py",
    "tests/tasks/test_new_task.py",
    "tests/benchmarking/test_engines.py",
)
# cuda-bindings probes for functions that an older driver lacks, and we check our own calls.
SANITIZER = ["compute-sanitizer", "--report-api-errors", "no"]
SANITIZER += ["--error-exitcode", "1", "--launch-timeout", "0"]
# A sanitizer is slow, so it gets one case of each path through the kernels.
SANITIZED_CASES = (
    "(selects and some and (4097 or 65537)) or (every_kind and float16 and 0.6) or limit "
    "or (distributions and 16) or (resize and rgb) or nv12 "
    "or turned_crowd or gather or masks_are_cropped"
)
FAILURE_LINES = 30
# This shell wrapper kills the step's process group when its input closes, which happens however
# the check itself ends.
KILL_WITH_PARENT = (
    'exec 3<&0; { cat <&3; kill -KILL 0; } >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'
)


@dataclass(frozen=True)
class Step:
    name: str
    """The name that --only takes."""
    title: str
    command: Sequence[object]
    needs: Sequence[str] = ()
    """The names of the probes that must have passed."""
    is_probe: bool = False
    """A probe finds out what this machine has, so its failure is not the product's."""


def probes() -> list[Step]:
    def probe(name: str, title: str, *command: object) -> Step:
        return Step(name, title, command, is_probe=True)

    def python(code: str) -> tuple[str, ...]:
        return (*PYTHON, "-c", code)

    gpu = "from yolo_deploy.backends.cuda.device import open_device as o; print(o(0).name)"
    torch = "import torch; torch.ones(1).cuda(); print(torch.__version__)"
    provider = "import yolo_deploy.backends.onnxruntime.cuda as o; o.require_cuda_provider()"
    # A bare network, so that a fault in our plugins is not taken for a TensorRT that cannot run.
    engine = (
        "import numpy, yolo_deploy.backends.cuda.device as d; "
        "import yolo_deploy.backends.tensorrt.layer_probe as e; "
        "from yolo_deploy.sample import ARTIFACT; "
        "e.engine_layers(ARTIFACT, numpy.zeros((1, 3, 192, 192), 'f'), d.open_device(0))"
    )
    # Some virtual machines have the sanitizer, and do not let it use the GPU.
    context = (
        "import yolo_deploy.backends.cuda.device as d, yolo_deploy.backends.cuda.stream as s; "
    )
    context += "s.Stream(d.open_device(0))"
    return [
        probe("has-gpu", "An NVIDIA GPU", *python(gpu)),
        probe("has-torch", "PyTorch runs on it", *python(torch)),
        probe("has-onnxruntime", "ONNX Runtime has CUDA", *python(provider)),
        probe("has-tensorrt", "TensorRT builds and runs an engine", *python(engine)),
        probe("has-sanitizer", "compute-sanitizer runs", *SANITIZER, *python(context)),
        probe("has-nvcc", "nvcc", "nvcc", "--version"),
    ]


def step_groups(data: Path, backend: str, backends: Sequence[str]) -> list[list[Step]]:
    """Return the steps in groups that run in parallel. A step that is timed has its own group.

    `backend` is the one to benchmark, and `backends` are all those whose probes passed.
    """
    cores, needs_backend = min(len(os.sched_getaffinity(0)), 16), [f"has-{backend}"]

    def tests(marks: str, keywords: str, *files: str, cores_each: int = 4) -> list[object]:
        """Return a pytest command with one worker for every `cores_each` cores."""
        workers = ("-n", max(cores // cores_each, 1)) if importlib.util.find_spec("xdist") else ()
        return [*PYTEST, *workers, *files, "-m", f"{marks} and not simulated", "-k", keywords]

    def pipeline(name: str, title: str, marks: str, keywords: str) -> Step:
        command = tests(marks, f"{keywords} and not memory_stays", *PIPELINE_TESTS, TRAINED_TESTS)
        return Step(name, f"The GPU pipeline with {title}", command, [f"has-{name}"])

    def sanitizer(tool: str) -> Step:
        command = [*SANITIZER, "--tool", tool, *PYTEST, *KERNEL_TESTS, "-m", "kernel"]
        command += ["-k", SANITIZED_CASES]
        return Step(tool, f"compute-sanitizer's {tool}", command, ["has-sanitizer"])

    def peers(name: str, *model: object) -> list[Step]:
        command = [*PYTHON, "-m", "benchmarks.gpu_peers", *model, "--backend", backend]
        command += ["--images", data / "coco-val/images"]
        return [
            Step(name, f"{name} beside the usual pipeline", command, [*needs_backend, "has-torch"])
        ]

    def task(name: str, model: str) -> list[Step]:
        command = [*PYTHON, "-m", "benchmarks.gpu_tasks", data / "models" / model]
        command += ["--images", data / "coco-val/images", "--backend", backend]
        command += ["--photos", 1, "--seconds", 0, "--repeats", 1] if is_simulated else []
        return [Step(name, f"{model} against the CPU, and its speed", command, needs_backend)]

    is_simulated = "YOLO_DEPLOY_SIMULATED_GPU" in os.environ
    tiny, v8n = data / "models/yolov4-tiny.cfg", data / "models/yolov8n.onnx"
    has_engines = backend == "tensorrt"
    bench = [*COMMAND, "bench", tiny, "--names", data / "models/coco.names", "--fp16"]
    bench += ["--device", "cuda", "--backend", backend, "--batch", 1, 8, "--seconds", 0.5]
    bench += ["--data", data / "coco-val/annotations.json"]
    bench += ["--int8", "--calib", data / "coco-train"] if has_engines else []
    kernels = [*PYTHON, "-m", "benchmarks.gpu_kernels", data]
    kernels += ["--repeats", 1, "--photos", 1] if is_simulated else []
    cases = " or ".join("plugins" if name == "tensorrt" else name for name in backends) or "torch"
    soak = tests("gpu", f"memory_stays and ({cases})", *PIPELINE_TESTS, cores_each=cores)
    cpp = tests(
        "gpu", "", CPP_TESTS, *([CPP_ENGINE_TESTS] if has_engines else []), cores_each=cores
    )
    training = tests("hardware", "", *TRAINING_TESTS, cores_each=8)
    others = tests(
        "gpu" if has_engines else "gpu and not tensorrt",
        "" if "onnxruntime" in backends else "not onnxruntime",
        *OTHER_TESTS,
        cores_each=8,
    )
    engines = tests("tensorrt", "not memory_stays", *PIPELINE_TESTS, *ENGINE_TESTS, cores_each=2)
    return [
        [
            Step("kernels", "Kernels against the reference", tests("kernel", "", *KERNEL_TESTS)),
            pipeline("torch", "PyTorch", "hardware", "torch"),
            pipeline("onnxruntime", "ONNX Runtime", "gpu", "onnxruntime"),
            Step(
                "tensorrt",
                "Engines of trained models",
                tests("tensorrt", "", TRAINED_TESTS),
                ["has-tensorrt"],
            ),
        ],
        task("segment", SEGMENTATION_MODEL),
        task("pose", POSE_MODEL),
        peers("yolov4-tiny", tiny),
        peers("yolov4-608", "yolov4", "--seeded"),
        peers("yolov8n", v8n) if has_engines else [],
        [Step("profile", "The time of each decode and NMS kernel", kernels)],
        [Step("staging", "The time of staging", [*PYTHON, "-m", "benchmarks.gpu_staging"])],
        [Step("bench", "FPS and AP of yolov4-tiny", bench, needs_backend)],
        [
            *map(sanitizer, ("memcheck", "racecheck", "synccheck")),
            Step("cpp", "The C++ pipeline, and engines from C++", cpp, ["has-nvcc"]),
            Step("training", "Training", training, ["has-torch"]),
            Step("doctor", "doctor", [*COMMAND, "doctor"], needs_backend),
        ],
        [Step("soak", "Memory over 50,000 frames and 100 opens", soak, needs_backend)],
        # Classic TensorRT takes seconds for each of these builds, so they get what time is left.
        [
            Step("engines", "Engines of every kind", engines, ["has-tensorrt"]),
            Step("others", "Crowded images, a new task, and benchmarks of engines", others),
        ],
    ]


@dataclass
class GpuCheck:
    """Runs steps, and rewrites the Markdown report as each one ends."""

    report: Path
    deadline: float
    step_seconds: float
    outcomes: dict[str, str] = field(default_factory=dict)
    _sections: list[str] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def run_in_parallel(self, steps: Sequence[Step]) -> None:
        with ThreadPoolExecutor(len(steps) or 1) as pool:
            list(pool.map(lambda step: self._record(step, *self._execute(step)), steps))

    def passed(self, name: str) -> bool:
        return self.outcomes.get(name, "").startswith("passed")

    def _execute(self, step: Step) -> tuple[str, str]:
        """Run a step, and return its outcome and its output."""
        needs = [] if step.is_probe else ["has-gpu", *step.needs]
        if lacking := [name for name in needs if not self.passed(name)]:
            return f"skipped: it needs {lacking[0]}", ""
        start = time.monotonic()
        if (left := self.deadline - start) <= 0:
            return "unfinished: the deadline came first", ""
        command = ["sh", "-c", KILL_WITH_PARENT, "sh", *map(str, step.command)]
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            with subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
            ) as process:
                try:
                    status = process.wait(min(left, self.step_seconds))
                    outcome = f"FAILED with status {status}" if status else "passed"
                except subprocess.TimeoutExpired:
                    is_slow = left > self.step_seconds
                    outcome = "FAILED: out of time" if is_slow else "unfinished at the deadline"
            log.seek(0)
            output = log.read().strip()
        if step.is_probe and outcome != "passed":
            outcome = "no"
        # pytest also exits with 0 when every test skipped.
        if counts := re.findall(r"^(\d+ \w+(?:, \d+ \w+)*) in [\d.]+s", output, re.MULTILINE):
            nothing_ran = outcome == "passed" and "passed" not in counts[-1]
            outcome = f"{'skipped' if nothing_ran else outcome}: {counts[-1]}"
        return f"{outcome} ({time.monotonic() - start:.0f} s)", output

    def _record(self, step: Step, outcome: str, output: str) -> None:
        with self._lock:
            self.outcomes[step.name] = outcome
            print(f"{step.name}: {outcome}", flush=True)
            # A probe that fails gives its reason in its last line.
            shown = FAILURE_LINES if outcome.startswith("FAILED") else int(outcome[:3] == "no ")
            for line in output.splitlines()[-shown:] if shown else ():
                print(f"    {line}", flush=True)
            if output:
                self._sections.append(f"## {step.name}: {step.title}\n\n```\n{output}\n```\n")
            rows = "".join(f"| {name} | {result} |\n" for name, result in self.outcomes.items())
            table = f"# GPU check\n\n| Step | Outcome |\n|---|---|\n{rows}"
            self.report.write_text("\n".join([table, *self._sections]))


def use_the_kit(folder: Path) -> None:
    """Let the steps import this checkout, and each of the kit's wheels that this Python lacks."""
    for wheel in (KIT / "wheels").glob("*.whl"):
        if not importlib.util.find_spec(wheel.name.partition("-")[0]):
            zipfile.ZipFile(wheel).extractall(folder)
    for name, paths in (("PYTHONPATH", [ROOT, folder]), ("PATH", ["/usr/local/cuda/bin"])):
        os.environ[name] = os.pathsep.join(filter(None, [os.environ.get(name), *map(str, paths)]))
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")


def main() -> int:
    names = [step.name for group in step_groups(KIT, "tensorrt", []) for step in group]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, default=ROOT / "out", help="where gpu-check.md goes")
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="STEP")
    parser.add_argument("--minutes", type=float, default=8, help="the deadline [default: 8]")
    parser.epilog = f"The steps are {', '.join(names)}."
    args = parser.parse_args()
    data = next(filter(Path.is_dir, [KIT / "data", ROOT.parent / "shared/data"]), None)
    if not data:
        sys.exit("There is no test data. Run `make gpu-kit` where it is, and copy gpu-kit/ here.")
    args.out.mkdir(parents=True, exist_ok=True)
    seconds = 60 * args.minutes
    # No one step that hangs may take the time of all the others.
    check = GpuCheck(args.out.resolve() / "gpu-check.md", time.monotonic() + seconds, seconds / 2)
    os.chdir(ROOT)
    folder = Path(tempfile.mkdtemp())
    try:
        use_the_kit(folder)
        check.run_in_parallel(probes())
        backends = [
            name for name in ("tensorrt", "torch", "onnxruntime") if check.passed(f"has-{name}")
        ]
        for group in step_groups(data, "tensorrt" if "tensorrt" in backends else "torch", backends):
            check.run_in_parallel([step for step in group if step.name in args.only])
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    print(f"The results are in {check.report}.")
    has_failed = any(outcome.startswith("FAILED") for outcome in check.outcomes.values())
    return int(has_failed or not check.passed("has-gpu"))


if __name__ == "__main__":
    sys.exit(main())
