"""Package attributes that load on first use, so that the command line starts without Numba."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def lazy_attributes(package: str, submodules: Mapping[str, str]) -> Callable[[str], Any]:
    """A package's `__getattr__`. `submodules` gives the submodule that defines each name."""

    def load(name: str) -> Any:
        if name not in submodules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(f"{package}.{submodules[name]}"), name)
        setattr(sys.modules[package], name, value)
        return value

    return load
