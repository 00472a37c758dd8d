"""Find a task, a head's decoder or a back end by its name."""

import pkgutil
from functools import cached_property
from importlib import import_module
from typing import Generic, Protocol, TypeVar

from yolo_deploy.core.errors import YoloDeployError, one_of


class _Named(Protocol):
    name: str


Item = TypeVar("Item", bound=_Named)


class Registry(Generic[Item]):
    """The implementations of one interface, each defined by the module that has its name.

    Adding a module to the package is enough to register it. A module is imported only when it is
    asked for, which keeps start-up quick.

    Args:
        kind: What the items are, for error messages.
        package: The package that has a module for each item.
        variable: The name of the module-level variable that holds the item.
    """

    def __init__(self, kind: str, package: str, variable: str) -> None:
        self._kind, self._package, self._variable = kind, package, variable
        self._items: dict[str, Item] = {}

    def register(self, item: Item) -> None:
        """Add an item that is defined outside the package."""
        if self.get(item.name) not in (None, item):
            raise YoloDeployError(f"the name {item.name} is already taken.")
        self._items[item.name] = item

    def get(self, name: str) -> Item | None:
        if name not in self._items and name in self._module_names:
            module = import_module(f"{self._package}.{name}")
            if item := getattr(module, self._variable, None):
                self._items[name] = item
        return self._items.get(name)

    def __getitem__(self, name: str) -> Item:
        if (item := self.get(name)) is None:
            raise YoloDeployError(f"{self._kind} must be {one_of(self.names())}, not {name!r}.")
        return item

    def names(self) -> list[str]:
        return [name for name in sorted({*self._module_names, *self._items}) if self.get(name)]

    @cached_property
    def _module_names(self) -> set[str]:
        folders = import_module(self._package).__path__
        return {module.name for module in pkgutil.iter_modules(folders)}
