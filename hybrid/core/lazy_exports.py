"""Package exports that are imported on first access, so that a command loads only the modules it uses."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def make_lazy_getattr(
    package_name: str, names_by_module: Mapping[str, Sequence[str]]
) -> Callable[[str], Any]:
    """Return a module-level `__getattr__` (PEP 562) for the package `package_name`.

    `names_by_module` maps the absolute name of each module to the names that the package exports from it.
    """
    module_by_name = {name: module for module, names in names_by_module.items() for name in names}

    def import_attribute(name: str) -> Any:
        if name not in module_by_name:
            raise AttributeError(f"module '{package_name}' has no attribute '{name}'")
        return getattr(importlib.import_module(module_by_name[name]), name)

    return import_attribute
