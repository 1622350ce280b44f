"""Puts off slow imports until they are first needed."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any


def lazy_names(package: str, homes: dict[str, str]) -> Callable[[str], Any]:
    """A `__getattr__` for the package. `homes` maps each of its modules to the names that it defines."""

    def find(name: str) -> Any:
        for module, names in homes.items():
            if name in names.split():
                found = getattr(import_module(f"{package}.{module}"), name)
                return vars(sys.modules[package]).setdefault(name, found)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find


@cache
def adapter_for(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
