"""`X[mask]` under `jit`, where the number of cells that it selects cannot be known."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from matfuse.api.errors import TraceError
from matfuse.api.places import blaming_the_user, here
from matfuse.frontends.numpy.dispatch import several_axes
from matfuse.frontends.numpy.dtypes import UINT64, for_arithmetic, reduced_dtype
from matfuse.frontends.numpy.methods import method_for
from matfuse.frontends.numpy.nodes import are_alike
from matfuse.ops.core.arithmetic import MAXIMUM, MINIMUM
from matfuse.ops.core.reduce import neutral

HINT = "X[mask] can be summed, averaged, combined cell by cell and assigned; np.where keeps the shape"
NEUTRALS: dict[Any, Any] = {
    np.sum: False,
    np.any: False,
    np.count_nonzero: False,
    np.all: True,
    np.prod: True,
}


class Selected(NDArrayOperatorsMixin):
    """What a mask of its leading axes takes of `whole`. Work is done on all, and masked at the end."""

    def __init__(self, whole: Any, mask: Any) -> None:
        self.whole, self.mask = whole, mask  # both are `Array`s
        self.ndim = 1 + whole.ndim - mask.ndim
        self.dtype = whole.dtype

    sum, mean, var, std, prod = map(method_for, (np.sum, np.mean, np.var, np.std, np.prod))
    max, min, any, all = map(method_for, (np.max, np.min, np.any, np.all))

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.mask.sum(), *self.whole.shape[self.mask.ndim :]

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def astype(self, dtype: Any) -> Selected:
        may_refuse_negatives = np.dtype(dtype) == UINT64
        return Selected((self._among(False) if may_refuse_negatives else self.whole).astype(dtype), self.mask)

    def _among(self, filler: Any) -> Any:
        """The whole array, with `filler` in the cells that are not selected, so that they do no harm."""
        return np.where(self.mask[(..., *[None] * (self.ndim - 1))], self.whole, filler)

    def spread(self, operand: Any) -> Any:
        """An operand beside this selection, as one beside the whole array."""
        if isinstance(operand, Selected):
            masks = operand.mask._tensor.node, self.mask._tensor.node
            if (operand.whole.shape, operand.ndim) == (self.whole.shape, self.ndim) and are_alike(*masks):
                return operand.whole
        else:
            operand = np.stack(operand) if isinstance(operand, list | tuple) else operand
            if math.prod(np.shape(operand)[: max(np.ndim(operand) + 1 - self.ndim, 0)]) == 1:
                return operand
        raise unknown_size("matching it with another array")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **named: Any) -> Any:
        with blaming_the_user():
            (out,) = named.pop("out", (None,))
            if (
                method != "__call__"
                or ufunc.signature
                or ufunc.nout > 1
                or named
                or not (out is None or out is self)
            ):
                raise unknown_size(f"`{ufunc.__name__}`")
            operands = [*map(self.spread, inputs)]
            if ufunc is np.power and isinstance(inputs[1], Selected) and inputs[1].dtype.kind == "i":
                operands[1] = inputs[1]._among(False)  # an int has no negative power
            result = ufunc(*operands)
            if out is None:
                return Selected(result, self.mask)
            self.whole = result
            return self

    def __array_function__(self, function: Any, types: Any, arguments: Any, named: Any) -> Any:
        with blaming_the_user():
            if function in (np.where, np.clip, np.round):
                return Selected(
                    function(*[a if a is None else self.spread(a) for a in arguments], **named), self.mask
                )
            if function in (*NEUTRALS, np.max, np.min, np.mean, np.var, np.std) and arguments[0] is self:
                return self._reduced(function, *arguments[1:], **named)
            if function is np.linalg.norm and len(arguments) == 1 and named.keys() <= {"axis"}:
                return np.sqrt(self._inexact()._squared().sum(**named))
            raise unknown_size(f"`{function.__name__}`")

    def _inexact(self) -> Selected:
        return self.astype(reduced_dtype(np.mean, self.dtype))

    def _squared(self) -> Any:
        return (abs(self) if self.dtype.kind == "c" else self) ** 2

    def _reduced(self, function: Callable[..., Any], axis: Any = None, **named: Any) -> Any:
        if named.pop("keepdims", False):
            raise unknown_size("`keepdims`")
        given, masked = range(self.ndim) if axis is None else several_axes(axis, self.ndim), self.mask.ndim
        axes = tuple([place + masked - 1 for place in given if place])
        if 0 not in given:
            return Selected(function(self.whole, axes, **named), self.mask)
        count = self.shape[0] * math.prod([self.whole.shape[place] for place in axes])
        if function is np.mean:
            dtype = reduced_dtype(np.mean, np.dtype(named.pop("dtype", None) or self.dtype))
            return (self.astype(for_arithmetic(dtype)).sum(axis, **named) / count).astype(dtype)
        if function in (np.var, np.std):
            freedom = count - named.pop("correction", named.pop("ddof", 0))
            kept = [1 if place in axes else size for place, size in enumerate(self.whole.shape)][masked:]
            squares = (self - self.mean(axis).reshape(kept))._squared().sum(axis, **named)
            variance = (squares / np.maximum(freedom, 0)).astype(squares.dtype)
            return variance if function is np.var else np.sqrt(variance)
        filler = NEUTRALS.get(function, neutral(MAXIMUM if function is np.max else MINIMUM, self.dtype))
        return function(self._among(filler), (*range(masked), *axes), **named)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise unknown_size("making an array of it")

    def __len__(self) -> int:
        raise TraceError("len() of `X[mask]` depends on the data", hint="mask.sum() is traced", span=here())

    def __getitem__(self, key: Any) -> Any:
        raise unknown_size("indexing it")

    def __bool__(self) -> bool:
        raise unknown_size("a Python `if`")


def unknown_size(what: str) -> TraceError:
    message = f"the size of `X[mask]` depends on the data, so {what} is not possible under `jit`"
    return TraceError(message, hint=HINT, span=here())
