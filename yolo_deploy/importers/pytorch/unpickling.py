"""Open a checkpoint without running any of it.

`weights_only` admits tensors and plain data. Allowing a class by name would also let the file call
its constructor, and some evaluate their arguments. So every other name that the file uses gets an
inert stand-in, which records its arguments and its state.
"""

import pickle
import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.importers.pytorch.legacy_checkpoint import read_legacy_checkpoint
from yolo_deploy.io.files import existing_file, refuse_impostor


class Stub:
    name: str
    """Of the class or function, with its module."""
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    @property
    def attributes(self) -> dict[str, Any]:
        return self.state if isinstance(self.state, dict) else {}


class _Mapping:
    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()  # The loader sets items on real dictionaries alone.


def _stand_in(name: str) -> type:
    is_mapping = re.search(r"(dict|node)$", name, re.IGNORECASE) and "torch.nn" not in name
    return type("Stub", (_Mapping if is_mapping else Stub,), {"name": name})


@contextmanager
def _stand_ins(path: Path) -> Iterator[None]:
    """In place of whatever else this process has allowed."""
    rules = torch.serialization
    theirs = rules.get_safe_globals()
    try:
        rules.clear_safe_globals()
        names = rules.get_unsafe_globals_in_checkpoint(path)
        rules.add_safe_globals([(_stand_in(name), name) for name in names])
        yield
    finally:
        rules.clear_safe_globals()
        rules.add_safe_globals(theirs)


def read_checkpoint(path: Path) -> Any:
    refuse_impostor(existing_file(path))
    with path.open("rb") as file:
        start = file.read(9)
    try:
        if start[8:] == b"{":  # A safetensors file starts with the length of its JSON header.
            from safetensors.torch import load

            return load(path.read_bytes())
        if not start.startswith(b"PK"):
            return read_legacy_checkpoint(path)
        _check_sums(path)
        with _stand_ins(path), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if not start.startswith((b"PK", b"\x80")):
            raise _unreadable(path) from error
        needs = re.search(r"GLOBAL (\S+)", str(error))
        raise YoloDeployError(
            f"{path} cannot be read without running code from it: it holds "
            f"{needs[1] if needs else 'an unusual container, or a pickle protocol above 2'}. If "
            "you trust it, load it yourself and save the weights alone: "
            "torch.save(model.state_dict(), 'weights.pt')."
        ) from error
    except zipfile.BadZipFile as error:
        raise YoloDeployError(f"{path} is damaged ({error}). Copy it again.") from error
    except Exception as error:  # Damaged bytes can raise anything in an unpickler.
        raise _unreadable(path) from error


def _check_sums(path: Path) -> None:
    """PyTorch writes them, unless it is told to write zeros, and never reads them."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                if member.CRC:
                    archive.read(member)


def _unreadable(path: Path) -> YoloDeployError:
    return YoloDeployError(
        f"{path} is cut short, or is neither a torch.save checkpoint nor a safetensors file. "
        "For TorchScript, save the model's state_dict() instead."
    )
