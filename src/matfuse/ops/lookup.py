"""Finding the builtins of a name. Their modules are imported at its first use, since a script names few."""

from __future__ import annotations

import importlib
from functools import cache

from matfuse.ops.definition import BUILTINS, Builtin
from matfuse.ops.index import NAMES_BY_MODULE

OWN, CORE, LIBRARY = "matfuse.frontends.dml.builtins", "matfuse.ops.core", "matfuse.ops.library"

# Where definitions share a name, the earlier one wins a tie and words the errors. Those in these modules go
# first, and the others by their module's name, so that the order does not depend on which was imported first.
FIRST = (
    *[f"{CORE}.{name}" for name in ("arithmetic", "reduce", "basics")],
    *[f"{OWN}.{name}" for name in ("arithmetic", "indexing")],
    f"{LIBRARY}.lists",
    f"{CORE}.concat",
    *[f"{LIBRARY}.{name}" for name in ("joining", "rearranging")],
)


def builtins_named(name: str) -> list[Builtin]:
    """In order of precedence; none if no builtin has the name."""
    if name in _modules_by_name():
        _load(name)
    return BUILTINS.get(name, [])


def builtin_names() -> list[str]:
    """Those for users. A name with `::` serves the library."""
    return [name for name in {**_modules_by_name(), **BUILTINS} if "::" not in name]


@cache
def _modules_by_name() -> dict[str, list[str]]:
    modules: dict[str, list[str]] = {}
    for module, names in NAMES_BY_MODULE.items():
        for name in names:
            modules.setdefault(name, []).append(module)
    return modules


@cache
def _load(name: str) -> None:
    for module in _modules_by_name()[name]:
        importlib.import_module(f"matfuse.{module}")
    BUILTINS[name] = sorted(BUILTINS[name], key=_precedence)


def _precedence(builtin: Builtin) -> tuple[int, str]:
    module = builtin.key[0]
    return FIRST.index(module) if module in FIRST else len(FIRST), module
