"""Keep an unfinished benchmark's rows and files on disk, so that it can resume from them."""

import hashlib
import json
import shutil
import time
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from yolo_deploy.benchmarking.rows import BenchmarkRow
from yolo_deploy.io.files import cache_folder, ensure_writable_folder, write_atomically

KEEP_SECONDS = 7 * 24 * 3600


class MeasuredRow(NamedTuple):
    row: BenchmarkRow
    files: list[Path]
    """The files to deploy. A back end that runs the unexported model has none."""


class ResumeCache:
    """A folder for one benchmark's rows, exported files and engines.

    Args:
        identity: Everything that the results depend on, apart from this package's code. The folder
            is named by a hash of both, so a change to either starts the benchmark afresh.
    """

    def __init__(self, *identity: object) -> None:
        home = cache_folder("sweeps")
        ensure_writable_folder(home, "Benchmarks work there: set XDG_CACHE_HOME to another folder.")
        for old in home.glob("*"):
            if old.stat().st_mtime < time.time() - KEEP_SECONDS:
                shutil.rmtree(old, ignore_errors=True)
        code = file_fingerprints(sorted(Path(__file__).parents[1].rglob("*.py")))
        self.folder = home / hashlib.sha256(ascii((identity, code)).encode()).hexdigest()[:16]
        self._file = self.folder / "rows.json"
        stored = json.loads(self._file.read_bytes()) if self._file.exists() else {}
        self.rows = {
            key: MeasuredRow(BenchmarkRow(**row), [*map(Path, files)])
            for key, (row, files) in stored.items()
            if all(Path(file).exists() for file in files)
        }

    def add(self, key: str, measured: MeasuredRow) -> None:
        self.rows[key] = measured
        stored = {key: (asdict(row), [*map(str, files)]) for key, (row, files) in self.rows.items()}
        self.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self._file, json.dumps(stored).encode())

    def delete(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def file_fingerprints(paths: Iterable[Path]) -> list[tuple[str, int, int]]:
    """Return each file's absolute path, size and modification time, which reveal a change."""
    states = ((path.absolute(), path.stat()) for path in paths)
    return [(str(path), status.st_size, status.st_mtime_ns) for path, status in states]
