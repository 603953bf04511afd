"""All the builtins, by importing every module that defines some."""

import importlib
import pkgutil

from matfuse import ops
from matfuse.ops.definition import BUILTINS

# Where definitions share a name, the earlier one wins a tie and words the errors: the common ones go first.
FIRST = ("core.arithmetic", "core.reduce", "core.contract", "library.indexing", "core.basics")
PACKAGES = ("core", "library", "library.linalg", "library.nn", "library.random", "library.statistics")

for _name in FIRST:
    importlib.import_module(f"{ops.__name__}.{_name}")
for _name in PACKAGES:
    _package = importlib.import_module(f"{ops.__name__}.{_name}")
    for _module in pkgutil.iter_modules(_package.__path__):
        importlib.import_module(f"{_package.__name__}.{_module.name}")

__all__ = ["BUILTINS"]
