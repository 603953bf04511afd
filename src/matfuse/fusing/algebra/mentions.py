"""Which steps name a product, a solver or a gradient, themselves or through helpers.

A mistake here costs only time.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any

from matfuse.compiler.python.entry import CELL, class_attribute
from matfuse.frontends.python import helpers
from matfuse.frontends.python.gradients import MAKERS, Gradient
from matfuse.frontends.python.lowering import Program
from matfuse.frontends.python.source import NoSource, source_of
from matfuse.frontends.python.steps import TEMPORARY, Do, Step
from matfuse.fusing.activation import Scope

SOLVERS = frozenset({"solve", "inv", "det", "slogdet"})
PRODUCTS = frozenset({"dot", "matmul", "multi_dot", "einsum", "tensordot", "inner", "outer", "kron"})
NAMES = SOLVERS | PRODUCTS | {"cholesky", "cho_factor", "lu_factor", "matrix_power", "pinv", *MAKERS}


def algebra_steps(program: Program, scope: Scope) -> frozenset[Step]:
    """A call is among them if the step that has looked up its function is."""
    search, found, holders = _Search(scope), set[Step](), set[str]()
    for step in program.steps:
        if not isinstance(step, Do):
            continue
        is_call = isinstance(getattr(step.node, "value", None), ast.Call)
        if not holders.isdisjoint(step.reads) or search.finds([step.node], search.variables, scope.globals):
            found.add(step)
            holders |= {name for name in step.writes if name.startswith(TEMPORARY) and not is_call}
    return frozenset(found)


class _Search:
    def __init__(self, scope: Scope) -> None:
        self.variables = {name: CELL.get(cell, None) for name, cell in scope.cells.items()} | scope.variables
        self.classes = set(map(type, self.variables.values()))  # whose methods may be called
        self.modules: list[ModuleType] = []
        self._helpers: dict[FunctionType, bool] = {}

    def finds(self, roots: Iterable[ast.AST], *namespaces: Mapping[str, Any]) -> bool:
        for node in (node for root in roots for node in reversed([*ast.walk(root)])):
            if isinstance(node, ast.Name):
                meanings = [namespace.get(node.id) for namespace in namespaces]
            elif isinstance(node, ast.Attribute):
                meanings = [class_attribute(each, node.attr) for each in self.classes]
                meanings += [vars(module).get(node.attr) for module in self.modules]
            else:
                meanings = []
            if type(node) is ast.MatMult or getattr(node, "attr", None) in NAMES:
                return True
            if any(map(self._is_algebra, meanings)):
                return True
        return False

    def _is_algebra(self, value: Any) -> bool:
        kind = type(value)
        if kind is ModuleType and value not in self.modules:
            self.modules.append(value)
        if issubclass(kind, Gradient):
            return True
        if issubclass(kind, helpers.Transparent):
            return self._is_algebra(value.func)
        if kind in (MethodType, staticmethod, classmethod, property):
            return self._is_algebra(value.fget if kind is property else value.__func__)
        if not helpers.is_helper(value):
            is_numpys = kind is FunctionType or kind.__module__ == "numpy"
            return is_numpys and getattr(value, "__name__", None) in NAMES
        if value not in self._helpers:
            self._helpers[value] = False
            cells = zip(value.__code__.co_freevars, value.__closure__ or ())
            with suppress(NoSource):
                self._helpers[value] = self.finds(
                    source_of(helpers.plain(value).__code__).body,
                    {name: CELL.get(cell, None) for name, cell in cells},
                    value.__globals__,
                )
        return self._helpers[value]
