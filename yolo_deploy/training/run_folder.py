"""Lock a run's output folder, and write its checkpoints and history.

Each file is replaced atomically, and last.pt is written last, so a kill loses at most one epoch.
"""

import csv
import io
import os
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.importers.checkpoint import Checkpoint, check_format, checkpoint_bytes, is_trained
from yolo_deploy.importers.darknet.cfg_writer import cfg_text
from yolo_deploy.importers.darknet.weights import weights_bytes
from yolo_deploy.importers.pytorch.unpickling import read_checkpoint
from yolo_deploy.io.files import ensure_writable_folder, write_all_atomically, write_atomically
from yolo_deploy.training.history import History
from yolo_deploy.training.plots import progress_plot

_FILES = (
    *("best.pt", "best.cfg", "best.weights", "best.names"),
    *("last.pt", "history.csv", "progress.png", "batch.jpg"),
)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = FileLock(path / ".train.lock")

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def saved_run(self) -> dict[str, Any] | None:
        """Return what last.pt stores for resuming, or None if there is no last.pt."""
        if not (last := self / "last.pt").exists():
            return None
        if not (is_trained(content := read_checkpoint(last)) and "training" in content):
            raise YoloDeployError(f"{last} is not from a run of `train`. Choose another folder.")
        check_format(content, last)
        run: dict[str, Any] = content["training"]
        return run

    def require_unused(self) -> None:
        """Refuse a folder in which a new run would replace any file."""
        if self.path.exists() and not self.path.is_dir():
            raise YoloDeployError(f"{self.path} is a file, and `output=` needs a folder.")
        if taken := [name for name in _FILES if os.path.lexists(self / name)]:
            resume = ", or add `resume=True` to carry on with that run" if self.saved_run() else ""
            raise YoloDeployError(f"{self / taken[0]} exists. Choose another folder{resume}.")

    def claim(self) -> None:
        """Lock the folder for a new run."""
        self._lock_folder()
        self.require_unused()

    def reopen(self) -> dict[str, Any] | None:
        """Lock the folder to resume its run, and return that run's state if there is one."""
        if (self / "last.pt").exists():
            self._lock_folder()
        return self.saved_run()

    def _lock_folder(self) -> None:
        """Keep other runs out until `close`. The system drops the lock of a killed process."""
        ensure_writable_folder(self.path, "Give `output=` another folder.")
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            raise YoloDeployError(
                f"another run of `train` is using {self.path}. Choose another folder, or stop it."
            ) from None

    def close(self) -> None:
        self._lock.release(force=True)

    def save_best(self, checkpoint: Checkpoint) -> None:
        files = {"best.pt": checkpoint_bytes(checkpoint.content())}
        if not checkpoint.qat_state:  # Darknet's formats cannot hold INT8 weights.
            model = checkpoint.model
            names = "".join(f"{' '.join(label.split()) or '-'}\n" for label in model.spec.labels)
            files |= {
                "best.cfg": cfg_text(model.architecture).encode(),
                "best.names": names.encode(errors="replace"),
                "best.weights": weights_bytes(model.weights),
            }
        write_all_atomically({self / name: content for name, content in files.items()})

    def save_last(self, checkpoint: Checkpoint, run: dict[str, Any]) -> None:
        write_atomically(
            self / "last.pt", checkpoint_bytes(checkpoint.content() | {"training": run})
        )

    def save_history(self, history: History) -> None:
        rows = [{"epoch": n, **e.losses, **e.scores} for n, e in enumerate(history.epochs)]
        writer = csv.DictWriter(text := io.StringIO(), rows[-1])
        writer.writeheader()
        writer.writerows({key: round(value, 4) for key, value in row.items()} for row in rows)
        write_atomically(self / "history.csv", text.getvalue().encode())
        write_atomically(self / "progress.png", progress_plot(history))
