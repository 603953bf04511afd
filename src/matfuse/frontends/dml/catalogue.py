"""All the builtins, by importing every module that defines some."""

import importlib
import pkgutil

from matfuse.ops.core import arithmetic, basics, concat, contract, reduce, scan, view  # noqa: F401
from matfuse.ops.definition import BUILTINS, Builtin

OWN, CORE, LIBRARY = "matfuse.frontends.dml.builtins", "matfuse.ops.core", "matfuse.ops.library"
PACKAGES = (OWN, LIBRARY, *[f"{LIBRARY}.{part}" for part in ("linalg", "nn", "random", "statistics")])

# Where definitions share a name, the earlier one wins a tie and words the errors. Those in these modules go
# first, and the others by their module's name, so that the order does not depend on which was imported first.
FIRST = (
    *[f"{CORE}.{name}" for name in ("arithmetic", "reduce", "basics")],
    *[f"{OWN}.{name}" for name in ("arithmetic", "indexing")],
    f"{LIBRARY}.lists",
    f"{CORE}.concat",
    *[f"{LIBRARY}.{name}" for name in ("joining", "rearranging")],
)


def _precedence(builtin: Builtin) -> tuple[int, str]:
    module = builtin.key[0]
    return FIRST.index(module) if module in FIRST else len(FIRST), module


for _package in map(importlib.import_module, PACKAGES):
    for _module in pkgutil.iter_modules(_package.__path__):
        importlib.import_module(f"{_package.__name__}.{_module.name}")
for _overloads in BUILTINS.values():
    _overloads.sort(key=_precedence)

__all__ = ["BUILTINS"]
