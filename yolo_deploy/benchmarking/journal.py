"""The rows and artifacts of an unfinished sweep, so that the same command carries on from them."""

import hashlib
import json
import shutil
import time
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from yolo_deploy.benchmarking.rows import Row
from yolo_deploy.io.files import cache_folder, writable_folder, write_atomically

KEEP_SECONDS = 7 * 24 * 3600


def file_states(paths: Iterable[Path]) -> list[tuple[str, int, int]]:
    states = ((path.absolute(), path.stat()) for path in paths)
    return [(str(path), status.st_size, status.st_mtime_ns) for path, status in states]


class Journal:
    def __init__(self, *identity: object) -> None:
        """`identity` is everything that the results depend on, apart from our own code."""
        home = cache_folder("sweeps")
        writable_folder(home, "bench keeps its work there: set XDG_CACHE_HOME to another folder.")
        for old in home.glob("*"):
            if old.stat().st_mtime < time.time() - KEEP_SECONDS:
                shutil.rmtree(old, ignore_errors=True)
        text = ascii((identity, file_states(sorted(Path(__file__).parents[1].rglob("*.py")))))
        self.folder = home / hashlib.sha256(text.encode()).hexdigest()[:16]
        self._file = self.folder / "rows.json"
        stored = json.loads(self._file.read_bytes()) if self._file.exists() else {}
        self.rows = {key: Row(**row) for key, row in stored.items()}

    def add(self, key: str, row: Row) -> None:
        self.rows[key] = row
        stored = {key: asdict(row) for key, row in self.rows.items()}
        self.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self._file, json.dumps(stored).encode())

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
