"""All the builtins, by importing every module that defines some."""

import importlib
import pkgutil

from matfuse.ops.definition import BUILTINS

# Where definitions share a name, the earlier one wins a tie and words the errors: the common ones go first.
OWN = "frontends.dml.builtins"
FIRST = (f"{OWN}.arithmetic", "ops.core.reduce", "ops.core.contract", f"{OWN}.indexing", "ops.core.basics")
PACKAGES = (
    "ops.core",
    OWN,
    *[f"ops.library{part}" for part in ("", ".linalg", ".nn", ".random", ".statistics")],
)

for _name in FIRST:
    importlib.import_module(f"matfuse.{_name}")
for _name in PACKAGES:
    _package = importlib.import_module(f"matfuse.{_name}")
    for _module in pkgutil.iter_modules(_package.__path__):
        importlib.import_module(f"{_package.__name__}.{_module.name}")

__all__ = ["BUILTINS"]
