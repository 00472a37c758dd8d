"""Everything that needs a GPU, most valuable first, with no network and within a deadline.

This module uses the standard library alone, and each step runs in processes of its own, so that a
missing package, a crash or a hang costs that step and no other.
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

from benchmarks.gpu_kit import KIT

ROOT = Path(__file__).parents[1]
PYTHON = (sys.executable, "-u")
COMMAND = (*PYTHON, "-m", "yolo_deploy")
PYTEST = (*PYTHON, "-m", "pytest", "-q", "--tb=short", "--show-capture=no")
KERNEL_TESTS = (
    "tests/backends/cuda/test_kernels.py",
    "tests/graph/test_decode_and_nms.py",
    "tests/backends/cuda/test_staging.py",
)
PIPELINE_TESTS = ("tests/backends/test_gpu_backends.py", "tests/backends/cuda/test_pipeline.py")
ENGINE_TESTS = tuple(
    f"tests/{name}" for name in ("backends/tensorrt", "backends/test_options.py", "verification")
)
TRAINED_TESTS = "tests/backends/test_gpu_trained.py"
# cuda-bindings probes for functions that an older driver lacks, and we check our own calls.
SANITIZER = ["compute-sanitizer", "--report-api-errors", "no"]
SANITIZER += ["--error-exitcode", "1", "--launch-timeout", "0"]
# A sanitizer is slow, so it gets one case of each path through the kernels.
SANITIZED = (
    "(selects and some and (4097 or 65537)) or (every_kind and float16 and 0.6) or limit "
    "or (distributions and 16) or (resize and rgb) or nv12"
)
FAILURE_LINES = 30
# When this process ends in any way, the step's input closes and its whole group is killed.
WATCHED = 'exec 3<&0; { cat <&3; kill -KILL 0; } >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'


@dataclass(frozen=True)
class Step:
    name: str
    """As --only takes it."""
    title: str
    command: Sequence[object]
    needs: Sequence[str] = ()
    """The probes that must have passed."""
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


def stages(data: Path, backend: str, backends: Sequence[str]) -> list[list[Step]]:
    """The steps of a stage run side by side, so one that is timed has a stage to itself."""
    cores, runs = min(len(os.sched_getaffinity(0)), 16), [f"has-{backend}"]

    def tests(marks: str, words: str, *files: str, share: int = 4) -> list[object]:
        workers = ("-n", max(cores // share, 1)) if importlib.util.find_spec("xdist") else ()
        return [*PYTEST, *workers, *files, "-m", f"{marks} and not simulated", "-k", words]

    def around(name: str, title: str, marks: str, words: str) -> Step:
        command = tests(marks, f"{words} and not memory_stays", *PIPELINE_TESTS, TRAINED_TESTS)
        return Step(name, f"The pipeline around {title}", command, [f"has-{name}"])

    def sanitizer(tool: str) -> Step:
        command = [*SANITIZER, "--tool", tool, *PYTEST, *KERNEL_TESTS, "-m", "kernel"]
        command += ["-k", SANITIZED]
        return Step(tool, f"compute-sanitizer's {tool}", command, ["has-sanitizer"])

    def peers(name: str, *model: object) -> list[Step]:
        command = [*PYTHON, "-m", "benchmarks.gpu_peers", *model, "--backend", backend]
        command += ["--images", data / "coco-val/images"]
        return [Step(name, f"{name} beside the usual pipeline", command, [*runs, "has-torch"])]

    tiny, v8n = data / "models/yolov4-tiny.cfg", data / "models/yolov8n.onnx"
    has_engines = backend == "tensorrt"
    bench = [*COMMAND, "bench", tiny, "--names", data / "models/coco.names", "--fp16"]
    bench += ["--device", "cuda", "--backend", backend, "--batch", 1, 8, "--seconds", 0.5]
    bench += ["--data", data / "coco-val/annotations.json"]
    bench += ["--int8", "--calib", data / "coco-train"] if has_engines else []
    kernels = [*PYTHON, "-m", "benchmarks.gpu_kernels", data]
    kernels += ["--repeats", 1, "--photos", 1] if "YOLO_DEPLOY_SIMULATED_GPU" in os.environ else []
    soaked = " or ".join("plugins" if name == "tensorrt" else name for name in backends) or "torch"
    soak = tests("gpu", f"memory_stays and ({soaked})", *PIPELINE_TESTS, share=cores)
    cpp_tests = [
        "tests/cpp/test_pipeline.py",
        *(["tests/cpp/test_tensorrt.py"] if has_engines else []),
    ]
    cpp = tests("gpu", "", *cpp_tests, share=cores)
    training = tests(
        "hardware", "", "tests/training/test_train.py", "tests/training/test_qat.py", share=8
    )
    engines = tests("tensorrt", "not memory_stays", *PIPELINE_TESTS, *ENGINE_TESTS, share=2)
    return [
        [
            Step("kernels", "Kernels against the reference", tests("kernel", "", *KERNEL_TESTS)),
            around("torch", "PyTorch", "hardware", "torch"),
            around("onnxruntime", "ONNX Runtime", "gpu", "onnxruntime"),
            Step(
                "tensorrt",
                "Engines of trained models",
                tests("tensorrt", "", TRAINED_TESTS),
                ["has-tensorrt"],
            ),
        ],
        peers("yolov4-tiny", tiny),
        peers("yolov4-608", "yolov4", "--seeded"),
        peers("yolov8n", v8n) if has_engines else [],
        [Step("profile", "The time of each decode and NMS kernel", kernels)],
        [Step("staging", "The time of staging", [*PYTHON, "-m", "benchmarks.gpu_staging"])],
        [Step("bench", "FPS and AP of yolov4-tiny", bench, runs)],
        [
            *map(sanitizer, ("memcheck", "racecheck", "synccheck")),
            Step("cpp", "The C++ pipeline, and engines from C++", cpp, ["has-nvcc"]),
            Step("training", "Training", training, ["has-torch"]),
            Step("doctor", "doctor", [*COMMAND, "doctor"], runs),
        ],
        [Step("soak", "Memory over 50,000 frames and 100 opens", soak, runs)],
        # Classic TensorRT takes seconds for each of these builds, so they get what time is left.
        [Step("engines", "Engines of every kind", engines, ["has-tensorrt"])],
    ]


@dataclass
class Run:
    report: Path
    deadline: float
    step_seconds: float
    outcomes: dict[str, str] = field(default_factory=dict)
    _sections: list[str] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def side_by_side(self, steps: Sequence[Step]) -> None:
        with ThreadPoolExecutor(len(steps) or 1) as pool:
            list(pool.map(lambda step: self._record(step, *self._execute(step)), steps))

    def passed(self, name: str) -> bool:
        return self.outcomes.get(name, "").startswith("passed")

    def _execute(self, step: Step) -> tuple[str, str]:
        needs = [] if step.is_probe else ["has-gpu", *step.needs]
        if lacking := [name for name in needs if not self.passed(name)]:
            return f"skipped: it needs {lacking[0]}", ""
        start = time.monotonic()
        if (left := self.deadline - start) <= 0:
            return "unfinished: the deadline came first", ""
        command = ["sh", "-c", WATCHED, "sh", *map(str, step.command)]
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
            if (
                shown := FAILURE_LINES
                if outcome.startswith("FAILED")
                else int(outcome[:3] == "no ")
            ):
                print(
                    *(f"    {line}" for line in output.splitlines()[-shown:]), sep="\n", flush=True
                )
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
    names = [step.name for stage in stages(KIT, "tensorrt", []) for step in stage]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, default=ROOT / "out", help="where gpu-check.md goes")
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="STEP")
    parser.add_argument("--minutes", type=float, default=8, help="the deadline [default: 8]")
    parser.epilog = f"The steps are {', '.join(names)}."
    given = parser.parse_args()
    data = next(filter(Path.is_dir, [KIT / "data", ROOT.parent / "shared/data"]), None)
    if not data:
        sys.exit("There is no test data. Run `make gpu-kit` where it is, and copy gpu-kit/ here.")
    given.out.mkdir(parents=True, exist_ok=True)
    seconds = 60 * given.minutes
    # No one step that hangs may take the time of all the others.
    run = Run(given.out.resolve() / "gpu-check.md", time.monotonic() + seconds, seconds / 2)
    os.chdir(ROOT)
    folder = Path(tempfile.mkdtemp())
    try:
        use_the_kit(folder)
        run.side_by_side(probes())
        backends = [
            name for name in ("tensorrt", "torch", "onnxruntime") if run.passed(f"has-{name}")
        ]
        for stage in stages(data, "tensorrt" if "tensorrt" in backends else "torch", backends):
            run.side_by_side([step for step in stage if step.name in given.only])
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    print(f"The results are in {run.report}.")
    has_failed = any(outcome.startswith("FAILED") for outcome in run.outcomes.values())
    return int(has_failed or not run.passed("has-gpu"))


if __name__ == "__main__":
    sys.exit(main())
