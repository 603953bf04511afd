"""What a loop leaves unchanged, so that the work hoisted from a region may be kept between turns.

An input is unchanged if it is the same memory as at the last turn, and nothing has written to it. No region
does. Before Python takes a step that may, the input is copied, and afterwards it is compared with that copy.
"""

from __future__ import annotations

import ast
import time
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from matfuse.compiler.python import kinds
from matfuse.compiler.python.cursors import remaining_in
from matfuse.compiler.python.entry import MOST_ITEMS
from matfuse.compiler.python.library import is_library_function
from matfuse.frontends.python.steps import Do, Loop, Next, Opaque, Step
from matfuse.fusing.algebra.arrays import SPARSE_FORMATS
from matfuse.fusing.algebra.reads import FUNCTIONS, VALUES, Unknown

ONLY_READ = (print, len, str, repr, format, range, float, int, bool, time.time, time.perf_counter)
PLAIN_TEXT = (ast.JoinedStr, ast.FormattedValue, ast.Constant, ast.Name, ast.Load)


class Kept:
    """What one region keeps for one run of its loop."""

    def __init__(self, room: float) -> None:
        self.plan: object = None
        self.variables: dict[str, Any] = {}  # the plan's: invariant inputs, and hoisted values
        self._room = room  # bytes, for copies
        self._seen: dict[str, list[Any]] = {}
        self._copies: dict[str, list[Any]] = {}
        self._exposed: set[str] = set()  # which may have been written since the last turn
        self.is_new = True

    def unchanged(self, given: dict[str, Any]) -> frozenset[str]:
        """Of the inputs that are watched."""
        found = {name for name, seen in self._seen.items() if all(map(_is_same, seen, _parts(given[name])))}
        for name in found & self._exposed:
            copies = self._copies.get(name)
            if not copies or not all(map(np.array_equal, copies, self._seen[name])):
                found.remove(name)
        self._exposed.clear()
        return frozenset(found)

    def watch(self, given: dict[str, Any]) -> None:
        """These are unchanged, or else it is the first turn."""
        self._seen, self.is_new = {name: _parts(value) for name, value in given.items()}, False
        self._copies = {name: copies for name, copies in self._copies.items() if name in given}

    def expose(self, written: list[Any] | None) -> None:
        """Before a step that may write to these arrays, or with None to any."""
        for name, parts in self._seen.items():
            if type(parts[0]) is not np.ndarray or name in self._exposed:
                continue
            if written is None or any(np.may_share_memory(part, each) for part in parts for each in written):
                self._exposed.add(name)
                if name not in self._copies and (size := sum(part.nbytes for part in parts)) <= self._room:
                    self._copies[name], self._room = [part.copy("K") for part in parts], self._room - size


def _parts(value: Any) -> list[Any]:
    if type(value) is np.ndarray or not kinds.is_sparse(value):
        return [value]
    if value.format not in SPARSE_FORMATS:
        raise Unknown
    return [value.data, *(value.coords if value.format == "coo" else (value.indices, value.indptr))]


def _is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not np.ndarray:
        return a is b or bool(a == b)
    return bool(a.__array_interface__ == b.__array_interface__)


def written_by(step: Step, variables: dict[str, Any]) -> list[Any] | None:
    """The arrays that Python may write to as it takes the step. None if it may run the user's code."""
    try:
        if isinstance(step, Do | Opaque):
            return _written(step.node, isinstance(step, Opaque), variables)
        is_foreign = isinstance(step, Next) and remaining_in(variables[step.test]) is None
        return None if is_foreign or isinstance(step, Loop) else []
    except (Unknown, KeyError):
        return None


def _written(node: ast.stmt, is_opaque: bool, variables: dict[str, Any]) -> list[Any]:
    def arrays(*parts: ast.AST) -> list[Any]:
        names = [each for part in parts for each in ast.walk(part) if isinstance(each, ast.Name)]
        return _arrays_in([variables[each.id] for each in names if isinstance(each.ctx, ast.Load)])

    match node:
        case ast.Assign([ast.Name()], ast.JoinedStr() as text):
            if not all(isinstance(each, PLAIN_TEXT) for each in ast.walk(text)):
                raise Unknown
            arrays(text)
            return []
        case _ if is_opaque:
            raise Unknown
        case ast.Assign([ast.Name()], ast.Name()):
            return []
        case ast.AugAssign(ast.Name(name), _, value):
            arrays(value)
            return _arrays_in(variables[name])
        case ast.Assign([ast.Subscript(owner, key)], value):
            arrays(key, value)
            return arrays(owner)
        case ast.Assign([ast.Attribute(owner)], value):  # such as `flat`
            arrays(value)
            return arrays(owner)
        case ast.Assign(value=ast.Call(ast.Name(name), items, keywords)) | ast.Expr(
            ast.Call(ast.Name(name), items, keywords)
        ):
            function = variables[name]
            bound: Any = function.__self__ if type(function) is BuiltinFunctionType else None
            if type(bound) is list and function.__name__ == "append":
                arrays(*[item for item in items if isinstance(item, ast.Starred)])
                return []
            given = arrays(*items, *keywords)
            if any(function is each for each in ONLY_READ):
                return []
            if type(bound) is np.ndarray:
                return [*_arrays_in(bound), *given]
            if type(function) in FUNCTIONS and (kinds.is_generator(bound) or is_library_function(function)):
                return given
            raise Unknown
    arrays(node)
    return []


def _arrays_in(value: Any) -> list[Any]:
    """Raises unless it is data on which no operator runs the user's code."""
    kind = type(value)
    if kind in (tuple, list) and len(value) <= MOST_ITEMS:
        return [array for item in value for array in _arrays_in(item)]
    if (kind is np.ndarray and kinds.is_supported(value.dtype)) or kinds.is_sparse(value):
        return _parts(value)
    if kind not in VALUES:
        raise Unknown
    return []
