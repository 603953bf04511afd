"""All the builtins, by importing every module that defines some. A script loads only those that it names."""

import importlib
import pkgutil

from matfuse.ops.core import arithmetic, basics, concat, contract, reduce, scan, view  # noqa: F401
from matfuse.ops.definition import BUILTINS
from matfuse.ops.library.frames import (  # noqa: F401
    binding,
    casts,
    cells,
    cleaning,
    indexing,
    mapping,
    ordering,
    printing,
    schema,
    tokens,
    transforms,
)
from matfuse.ops.lookup import LIBRARY, OWN, builtins_named

PARTS = ("compression", "linalg", "nn", "random", "statistics")
PACKAGES = (OWN, LIBRARY, *[f"{LIBRARY}.{part}" for part in PARTS])

for _package in map(importlib.import_module, PACKAGES):
    for _module in pkgutil.iter_modules(_package.__path__):
        importlib.import_module(f"{_package.__name__}.{_module.name}")
for _name in list(BUILTINS):
    builtins_named(_name)  # which puts them in order

__all__ = ["BUILTINS"]
