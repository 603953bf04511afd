"""Finding an algorithm by its name, for an attribute or for an import."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from matfuse import library
from matfuse.frontends.dml.modules import FUNCTION_FOLDERS
from matfuse.frontends.dml.search_path import PATH_VARIABLE, search_path
from matfuse.support.errors import did_you_mean
from matfuse.systemds.operator.nodes.functions import DmlFunction
from matfuse.systemds.operator.nodes.values import Matrix, Scalar
from matfuse.systemds.search import installed_jar, library_path, modules_of

# SystemDS's Python functions take their required parameters first. They count these as required, although
# Apache's DML or ours gives them defaults.
REQUIRED_ALSO = {
    "knn": ("START_SELECTED",),
    "outlierByIQR": ("k", "max_iterations"),
    "winsorize": ("verbose",),
}


def solve(a: Matrix, b: Matrix) -> Matrix:
    """The `x` for which `a @ x` is `b`, or is nearest to it."""
    return Matrix(a.sds_context, "solve", [a, b])


def cov(x: Matrix, y: Matrix, w: Matrix | None = None) -> Scalar:
    """The covariance of two columns, whose rows may have the weights `w`."""
    return Scalar(x.sds_context, "cov", [x, y] if w is None else [x, y, w])


NATIVE: dict[str, Callable[..., Any]] = {"cov": cov, "solve": solve}


def algorithm(name: str) -> Callable[..., Any]:
    if found := NATIVE.get(name) or _from_library(name, library_path()):
        return found
    if name.startswith("_"):
        raise AttributeError(name)
    hint = did_you_mean(name, _candidates(library_path())) or "dir() lists those that there are"
    if installed_jar() is None:
        hint += f". For Apache's library, run `pip install systemds` or set {PATH_VARIABLE}"
    raise AttributeError(f"there is no algorithm `{name}`; {hint}")


def algorithm_names() -> list[str]:
    path = library_path()
    return sorted(name for name in _candidates(path) if name in NATIVE or _from_library(name, path))


def _candidates(path: tuple[str, ...]) -> set[str]:
    """By the names of files alone. One that defines no function of its name is no algorithm."""
    files = [file for home in search_path(path) for folder in FUNCTION_FOLDERS for file in home.list(folder)]
    return {*NATIVE, *library.names(), *[file[: -len(".dml")] for file in files if file.endswith(".dml")]}


@lru_cache(maxsize=1024)
def _from_library(name: str, path: tuple[str, ...]) -> DmlFunction | None:
    modules = modules_of("", path)
    callee = modules.from_library(modules.main, name)
    if callee is None:
        return None
    also = REQUIRED_ALSO.get(name, ())
    parameters = [p._replace(default=None) if p.name in also else p for p in callee.function.parameters]
    return DmlFunction(name, callee.function, sorted(parameters, key=lambda p: p.default is not None))


class SubmoduleFinder:
    """Makes SystemDS's modules `builtin.NAME` when they are imported, and explains a missing `NAME`."""

    def __init__(self, package: str) -> None:
        self._prefix = f"{package}."

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not name.startswith(self._prefix):
            return None
        is_package = name == f"{self._prefix}builtin"
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if not hasattr(module, "__path__"):
            name = module.__name__.rpartition(".")[2]
            try:
                setattr(module, name, algorithm(name))
            except AttributeError as missing:
                raise ImportError(str(missing)) from None
