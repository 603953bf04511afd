"""The call: a Python function that the compiler does not look into."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from matfuse.ir import Facts, Operator
from matfuse.ops.checks import FactorisationError
from matfuse.ops.core.array_math import as_scalar
from matfuse.support.errors import ArgumentError, Error
from matfuse.values import as_dense
from matfuse.values.memory import require_dense


@dataclass(frozen=True, repr=False)
class Call(Operator):
    """`function(*operands, **options)`, on dense arrays of any rank and dtype.

    Calls are compared by value and not interned, since they hold sizes and a program may meet many.
    """

    function: Callable[..., Any]
    shapes: tuple[tuple[int, ...], ...]  # in which it takes the operands' cells
    options: tuple[tuple[str, Any], ...]
    results: tuple[Facts, ...]  # its own are given these sizes and dtypes
    result_shapes: tuple[tuple[int, ...], ...]  # which they have when it returns them

    working_copies = 2

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.function.__name__

    @property
    def is_quadratic(self) -> bool:  # type: ignore[override]
        return any(result.cells > sum(map(np.prod, self.shapes)) for result in self.results)

    def facts(self, *inputs: Facts) -> Facts:
        return self.results[0] if len(self.results) == 1 else Facts.several(*self.results)

    def reference(self, *values: Any) -> Any:
        operands = [np.reshape(as_dense(value), shape) for value, shape in zip(values, self.shapes)]
        for facts in self.results:
            require_dense(*facts.shape, dtype=facts.dtype)
        try:
            with np.errstate(all="ignore"):
                results = self.function(*operands, **dict(self.options))
        except Error:
            raise
        except ValueError as refusal:
            kind = FactorisationError if isinstance(refusal, np.linalg.LinAlgError) else ArgumentError
            raise kind(f"`{self.name}` failed: {refusal}") from None
        if len(self.results) == 1:
            return _held(results, self.results[0])
        return tuple(map(_held, results, self.results))


def _held(result: Any, facts: Facts) -> Any:
    cells = np.ascontiguousarray(result, facts.dtype)
    return cells.reshape(facts.shape) if facts.is_tensor else as_scalar(cells)


@dataclass(frozen=True, repr=False)
class ScalarCall(Operator):
    """`function(*scalars)`, which gives a `result_type` itself, so that nothing is checked or converted."""

    function: Callable[..., Any]
    result_type: type

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.function.__name__

    def facts(self, *inputs: Facts) -> Facts:
        return Facts.scalar(self.result_type)

    def reference(self, *values: Any) -> Any:
        return self.function(*values)

    def bind(self, *inputs: Facts) -> Callable[..., Any]:
        return self.function
