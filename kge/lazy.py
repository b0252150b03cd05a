"""Importing a package's public names on first use, so that a program loads only what it needs."""

from collections.abc import Callable, Collection, Mapping
from importlib import import_module


def lazy_getattr(package: str, homes: Mapping[str, Collection[str]]) -> Callable[[str], object]:
    """Make a package's `__getattr__`. `homes` lists the public names of each of its modules."""

    def get(name: str) -> object:
        for module, names in homes.items():
            if name in names:
                return getattr(import_module(f"{package}.{module}"), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return get
