"""Stand-ins -> the layers that they stand for. No constructor runs, and nothing else comes back."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import nn

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.importers.pytorch.unpickling import Stub


def rebuild_module(saved: Stub, layer_class: Callable[[str], Any], path: Path) -> nn.Module:
    """`layer_class` gives the class for each name that is allowed."""
    made: dict[int, nn.Module] = {}

    def layer(item: Any) -> nn.Module:
        if id(item) in made:
            return made[id(item)]
        name = item.name if isinstance(item, Stub) else type(item).__name__
        found = layer_class(name)
        if not (isinstance(found, type) and issubclass(found, nn.Module)):
            raise YoloDeployError(
                f"{path} holds a layer that is not allowed or not installed: {name}. "
                "Export it to ONNX with the code that trained it, and give that file."
            )
        made[id(item)] = module = object.__new__(found)
        nn.Module.__init__(module)
        for key, value in item.attributes.items():
            if key == "_modules":
                children = {n: None if c is None else layer(c) for n, c in value.items()}
                module._modules.update(children)
            elif key == "forward":
                # Fusing batch norm rebinds it. No other method is let in.
                if hasattr(found, "forward_fuse"):
                    module.forward = module.forward_fuse  # type: ignore[assignment]
            elif not ("_hook" in key or callable(value) or callable(getattr(found, key, None))):
                vars(module)[key] = value
        return module

    return layer(saved)
