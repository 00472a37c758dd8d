"""Read a PyTorch checkpoint without running any code from it.

`weights_only` admits tensors and plain data. Allowing a class by name would also let the file call
its constructor, and some evaluate their arguments. So every other name that the file uses gets an
inert stub, which records its arguments and its state.
"""

import pickle
import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.importers.pytorch.legacy_checkpoint import read_legacy_checkpoint
from yolo_deploy.io.files import existing_file, refuse_failed_download


class Stub:
    """Takes the place of an object whose class or function a checkpoint names."""

    name: str
    """The full name of that class or function, with its module."""
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    @property
    def attributes(self) -> dict[str, Any]:
        return self.state if isinstance(self.state, dict) else {}


class _MappingStub:
    """Takes the place of a subclass of dict, such as EasyDict or a configuration's node."""

    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()  # torch.load sets items only on real dictionaries.


def _stub_class(name: str) -> type:
    is_mapping = re.search(r"(dict|node)$", name, re.IGNORECASE) and "torch.nn" not in name
    return type("Stub", (_MappingStub if is_mapping else Stub,), {"name": name})


@contextmanager
def _only_stubs_allowed(path: Path) -> Iterator[None]:
    """Let torch.load use the stubs, and none of the classes that this process has allowed."""
    serialization = torch.serialization
    previous = serialization.get_safe_globals()
    try:
        serialization.clear_safe_globals()
        names = serialization.get_unsafe_globals_in_checkpoint(path)
        serialization.add_safe_globals([(_stub_class(name), name) for name in names])
        yield
    finally:
        serialization.clear_safe_globals()
        serialization.add_safe_globals(previous)


def read_checkpoint(path: Path) -> Any:
    """Return the content of a torch.save or safetensors file, with a Stub for each object."""
    refuse_failed_download(existing_file(path))
    with path.open("rb") as file:
        start = file.read(9)
    try:
        if start[8:] == b"{":  # A safetensors file starts with the length of its JSON header.
            from safetensors.torch import load

            return load(path.read_bytes())
        if not start.startswith(b"PK"):
            return read_legacy_checkpoint(path)
        _verify_checksums(path)
        with _only_stubs_allowed(path), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if not start.startswith((b"PK", b"\x80")):
            raise _unreadable_error(path) from error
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
        raise _unreadable_error(path) from error


def rebuild_module(saved: Stub, layer_class: Callable[[str], Any], path: Path) -> nn.Module:
    """Turn the stub of a module that was saved whole back into that module.

    `layer_class` returns the class for each name that is allowed. No constructor runs: each layer
    is given its saved attributes, apart from hooks and anything else that could be called.
    """
    rebuilt: dict[int, nn.Module] = {}

    def layer(item: Any) -> nn.Module:
        if id(item) in rebuilt:
            return rebuilt[id(item)]
        name = item.name if isinstance(item, Stub) else type(item).__name__
        found = layer_class(name)
        if not (isinstance(found, type) and issubclass(found, nn.Module)):
            raise YoloDeployError(
                f"{path} holds a layer that is not allowed or not installed: {name}. "
                "Export it to ONNX with the code that trained it, and give that file."
            )
        rebuilt[id(item)] = module = object.__new__(found)
        nn.Module.__init__(module)
        for key, value in item.attributes.items():
            if key == "_modules":
                children = {n: None if c is None else layer(c) for n, c in value.items()}
                module._modules.update(children)
            elif key == "forward":
                # Ultralytics rebinds forward when it fuses batch norm. No other method is restored.
                if hasattr(found, "forward_fuse"):
                    module.forward = module.forward_fuse  # type: ignore[assignment]
            elif not ("_hook" in key or callable(value) or callable(getattr(found, key, None))):
                vars(module)[key] = value
        return module

    return layer(saved)


def _verify_checksums(path: Path) -> None:
    """Check the archive's CRCs, which PyTorch writes (or leaves at zero) and never reads."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                if member.CRC:
                    archive.read(member)


def _unreadable_error(path: Path) -> YoloDeployError:
    return YoloDeployError(
        f"{path} is cut short, or is neither a torch.save checkpoint nor a safetensors file. "
        "For TorchScript, save the model's state_dict() instead."
    )
