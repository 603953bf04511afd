"""The array that records what NumPy code does to it."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from matfuse.frontends.numpy.dtypes import FLOAT16, FLOAT32, INT64_RANGE, UINT64, WIDEST
from matfuse.frontends.numpy.errors import unsupported
from matfuse.frontends.numpy.layout import Form, Layout, Shape, held_sizes, strides_in_c_order
from matfuse.frontends.numpy.methods import ArrayLike
from matfuse.frontends.numpy.nodes import Recorded, apply, cast, literal, relaid, scalar_of
from matfuse.frontends.numpy.operators import CheckedCast
from matfuse.frontends.numpy.recorder import recorder
from matfuse.ir.facts import FLOAT64, INT64, Dtype

# By NumPy's function. `np.ufunc` has the entry for all ufuncs, and `operator`'s functions those for indexing.
DEFINITIONS: dict[Any, Callable[..., Any]] = {}


class View(NamedTuple):
    """How an array is read from another one, and how a write goes back."""

    read: Callable[[Tensor], Tensor]
    write: Callable[[Tensor, Tensor], None] | None  # None if NumPy's is read-only
    strides: Shape  # as `Tensor.strides`
    outer: View | None = None  # the view that it is read from, unless that is the base


class Tensor(ArrayLike):
    """Its node has the sizes that `held_sizes` gives, and any dtype that holds its values exactly.

    So a comparison of floats stays their 0s and 1s, a count of those stays a float, and a widened float32
    input stays float32. Each is cast only when it meets work in another dtype, and a mask among floats never.
    """

    __slots__ = ("__weakref__", "_base", "_base_node", "_form", "_node", "_view", "is_array", "is_weak")

    def __init__(self, node: Recorded, shape: Shape, dtype: Dtype, sparse: bool = False) -> None:
        self._form = Form(shape, dtype, sparse and len(shape) == 2)
        self.is_array = bool(shape)  # with no axes it is a scalar, unless it is made as an array
        self.is_weak = False  # a Python number, which takes the dtype of the arrays beside it
        self._base: Tensor | None = None
        self._base_node: Recorded | None = None
        self._view: View | None = None
        if dtype == FLOAT16:  # each result is rounded to it, but SciPy cannot hold it
            node = cast(node, dtype)
            node = cast(node, FLOAT32) if node.facts.sparse else node
        self._node = node = relaid(node, held_sizes(shape))
        if node.holder is None or node.holder() is None:  # a variable is preferred to a passing copy
            node.holder = weakref.ref(self)

    @property
    def form(self) -> Form:
        return self._form

    @property
    def is_sparse(self) -> bool:
        return self._form.sparse

    @property
    def node(self) -> Recorded:
        """That of a view follows what has been written to its base."""
        if self._base is not None and self._base_node is not self._base.node:
            self._node, self._base_node = self._chain()[-1][1].node, self._base.node
        return self._node

    @property
    def base(self) -> Tensor:
        """The tensor that a write to this one changes in the end."""
        return self if self._base is None else self._base

    @property
    def strides(self) -> Shape:
        """How many cells apart NumPy would hold neighbours along each axis, were the base in C order."""
        return self._view.strides if self._view else strides_in_c_order(self.shape)

    def laid(self, layout: Layout, dtype: Dtype | None = None) -> Recorded:
        """Its node with the axes of `layout`, in a dtype that holds its values."""
        node = relaid(self.node, layout.sizes(self.shape))
        return node if dtype is None else cast(node, dtype)

    def like(self, node: Recorded, shape: Shape) -> Tensor:
        """Some of its cells, rearranged."""
        return Tensor(node, shape, self.dtype, self.is_sparse)

    def __copy__(self) -> Tensor:
        return Tensor(self.node, *self._form)

    def view(self, view: View) -> Tensor:
        result = view.read(self)
        if self.is_array:
            result.is_array = True
            is_base = self._view is None or self._view.write is None
            result._base = self if is_base else self.base
            result._base_node = result._base.node
            result._view = view._replace(outer=None if is_base else self._view)
        return result

    def assign(self, value: Tensor) -> None:
        """Take on the cells of a tensor of the same shape, as does any that this is a view of."""
        node = value.node
        if self._view and self._view.write is None:  # NumPy would refuse, so nothing relies on the link
            self._base = self._view = None
        if self._base is not None:
            chain = self._chain()
            outers = [self._base.__copy__(), *[tensor for _, tensor in chain[:-1]]]
            for outer, (view, _) in reversed(list(zip(outers, chain))):
                assert view.write, "a read-only view is the base of its own views"
                view.write(outer, value)
                value = outer
            self._base.assign(value)
            self._base_node = self._base.node
        self.hold(node)

    def hold(self, node: Recorded) -> None:
        """Take another node, without telling the base."""
        self._node, node.holder = node, weakref.ref(self)

    def _chain(self) -> list[tuple[View, Tensor]]:
        """Each view from the base to this one, with a copy of what it reads."""
        views, view = [], self._view
        while view:
            views.append(view)
            view = view.outer
        chain, tensor = [], self.base
        for view in reversed(views):
            chain.append((view, tensor := view.read(tensor)))
        return chain

    def _value(self, need: str, hint: str) -> Any:
        return recorder.get().value_of(self.node, self._form._replace(sparse=False), need, hint)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **named: Any) -> Any:
        return DEFINITIONS[np.ufunc](ufunc, method, inputs, named)

    def __array_function__(self, function: Any, types: Any, arguments: Any, named: Any) -> Any:
        return call_function(function, arguments, named)

    def __getitem__(self, key: Any) -> Tensor:
        part: Tensor = DEFINITIONS[operator.getitem](self, key)
        return part

    def __setitem__(self, key: Any, value: Any) -> None:
        DEFINITIONS[operator.setitem](self, key, value)


def call_function(function: Any, arguments: Any, named: dict[str, Any]) -> Any:
    if function not in DEFINITIONS:
        raise unsupported(f"{function.__module__}.{function.__name__}")
    return DEFINITIONS[function](*arguments, **named)


def as_tensor(value: Any) -> Tensor:
    """Any operand."""
    if isinstance(value, Tensor):
        return value
    if type(value) in (bool, int, float, complex):
        return _python_number(value)
    if isinstance(value, list | tuple) and holds_tensors(value):
        return as_tensor(np.stack([as_tensor(item) for item in value]))
    node, form = recorder.get().capture(value)
    return Tensor(node, *form)


def constant(value: Any, dtype: Dtype) -> Tensor:
    """A number that is part of a definition."""
    return Tensor(literal(scalar_of(value, dtype)), (), dtype)


def holds_tensors(items: list[Any] | tuple[Any, ...]) -> bool:
    return any(
        isinstance(item, Tensor) or (isinstance(item, list | tuple) and holds_tensors(item)) for item in items
    )


def huge_int(value: int) -> Tensor:
    """One beyond int64. Python's operators and floats take it, and an array of ints refuses it."""
    number = Tensor(apply(CheckedCast(INT64), value), (), INT64)
    number.is_weak = True
    return number


def _python_number(value: complex) -> Tensor:
    """Where dtypes are widened, an int beyond int64 counts as a float."""
    dtype = WIDEST[np.dtype(type(value)).kind]
    if isinstance(value, int) and value not in INT64_RANGE:
        if not (recorder.get().widens or 0 < value < 2**64):
            return huge_int(value)
        dtype = FLOAT64 if recorder.get().widens else UINT64
    number = Tensor(recorder.get().number(scalar_of(value, dtype)), (), dtype)
    number.is_weak = True
    return number
