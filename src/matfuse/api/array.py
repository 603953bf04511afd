"""The array that records what NumPy code does to it."""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Callable, Iterator
from copy import copy as shallow_copy
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from matfuse.api import lookalikes, terms
from matfuse.api.errors import MissingAttribute, still_tracing
from matfuse.api.exchange import (
    BOOL,
    FLOAT,
    INT,
    Dtype,
    Form,
    Origin,
    Shape,
    borrow,
    origin_of,
    plane,
    require_dimensions,
)
from matfuse.api.methods import NdarrayMethods, SparseMethods
from matfuse.api.places import activity, blaming_the_user, here
from matfuse.api.terms import Term, active_trace
from matfuse.ops.core.basics import AS_MATRIX
from matfuse.ops.core.view import TRANSPOSE
from matfuse.support.errors import ShapeError

if TYPE_CHECKING:
    from matfuse.api.explanation import Explanation

# Outside `jit`, other numbers are inputs, so that new ones reuse the plan. The algebra needs to see these.
STRUCTURAL_NUMBERS = (0, 1, -1, 2)
LONGEST_PENDING_CHAIN = 64  # operators
LONGEST_CHAIN_OF_VIEWS = 8


class View(NamedTuple):
    """How an array is read from another one, and how a write goes back."""

    read: Callable[[Array], Array]
    write: Callable[[Array, Array], None]
    strides: Shape  # as `Array._strides`


class Array(NDArrayOperatorsMixin, NdarrayMethods, SparseMethods):
    """A scalar, vector or matrix that has not been computed yet. It means what an ndarray would.

    `matfuse.matrix` makes one, and `matfuse.jit` passes them to the function that it traces. Operators,
    indexing, methods and NumPy's own functions give others.
    """

    __slots__ = ("__weakref__", "_base", "_base_term", "_form", "_lies", "_own_term", "_views")
    __array_priority__ = 100.0  # above SciPy's sparse arrays
    __pandas_priority__ = 5000  # above DataFrames

    def __init__(self, term: Term, shape: Shape, dtype: Dtype = FLOAT, sparse: bool = False) -> None:
        require_dimensions(shape)
        self._form = Form(shape, dtype, sparse and len(shape) == 2)
        self._base: Array | None = None
        self._base_term: Term | None = None
        self._views: tuple[View, ...] = ()
        self._lies: Literal["down", "across"] | None = None  # a vector that a matrix type would keep 2-D
        self._hold(term, first=False)
        if term.depth > LONGEST_PENDING_CHAIN and term.trace is None:
            from matfuse.api.lazy import shorten

            shorten(self)

    @property
    def shape(self) -> Shape:
        return self._form.shape

    @property
    def dtype(self) -> Dtype:
        """The type of the result: bool, int64 or float64. The arithmetic is always float64."""
        return self._form.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def compute(self) -> Any:
        """The value, as an ndarray, a `csr_array` or a NumPy scalar."""
        from matfuse.api.lazy import compute

        return compute(self)

    def explain(self) -> Explanation:
        """How `compute` would work, without running it. Print it, or show it in a notebook."""
        from matfuse.api.lazy import explain

        return explain(self)

    def item(self) -> Any:
        """The one cell: a Python number, or under `jit` a traced scalar."""
        scalar = self.reshape(())
        return scalar if self._term.trace else scalar.compute().item()

    def toarray(self) -> Array:
        """The same, but computed as an ndarray."""
        return Array(self._term, self.shape, self.dtype)

    def tocsr(self) -> Array:
        """The same, but computed as a `csr_array`."""
        return Array(self._term, self.shape, self.dtype, sparse=True)

    def todense(self) -> Array:
        """The same, but computed as an ndarray."""
        term = shallow_copy(self._term)
        term.origins |= Origin.NP_MATRIX * bool(term.origins & Origin.SPMATRIX)  # as SciPy would give
        return Array(term, self.shape, self.dtype)

    tocoo = tocsc = tolil = tocsr

    # NumPy's protocols

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **named: Any) -> Any:
        from matfuse.api.functions import Selected, call_ufunc

        if Selected in map(type, inputs):
            return NotImplemented
        with blaming_the_user():
            return call_ufunc(ufunc, method, inputs, named)

    def __array_function__(self, function: Any, types: Any, arguments: Any, named: Any) -> Any:
        from matfuse.api.functions import Selected, call_function

        if Selected in types:
            return NotImplemented
        if function is np.atleast_2d and _is_called_by_a_sparse_operator():  # as `*` does in SciPy 1.13
            return np.array([[None]])
        with blaming_the_user():
            return call_function(function, arguments, named)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if _is_called_by_a_sparse_operator():
            return np.array(None)
        hint = "leave out np.asarray and np.array; np.stack joins traced values"
        return np.asarray(self.toarray()._value("conversion to an ndarray", hint), dtype)

    # Python's protocols

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise MissingAttribute(name)

    def __getitem__(self, key: Any) -> Array:
        from matfuse.api.functions.indexing import read

        with blaming_the_user():
            result = read(self, key)
        if self._term.origins and isinstance(result, Array):
            lookalikes.review_item(self, key, result)
        return result  # type: ignore[no-any-return]

    def __setitem__(self, key: Any, value: Any) -> None:
        from matfuse.api.functions.indexing import write

        with blaming_the_user():
            write(self, key, value)

    def __eq__(self, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else np.equal(self, other)

    def __ne__(self, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else np.not_equal(self, other)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[position] for position in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __bool__(self) -> bool:
        hint = "np.where(test, a, b) chooses by value; `jit(static=...)` shows Python an argument"
        if self.size != 1 and not self._term.trace:
            message = f"an array of shape {self.shape} is neither true nor false"
            raise ShapeError(message, hint="use any() or all()", span=here())
        is_in_a_call = activity() == "calling"  # np.eye(k) and min(k, n) compare their arguments
        need = "a Python `if`, `while`, `and`, `or` or `not`"
        return bool(self.toarray()._value(need, hint, may_pin=is_in_a_call))

    def __float__(self) -> float:
        hint = "leave it out, and use np.sqrt for math.sqrt and so on"
        return float(self.reshape(())._value("float()", hint))

    def __int__(self) -> int:
        return int(self.reshape(())._value("int()", "astype(int) gives a traced whole number"))

    def __index__(self) -> int:
        if self.shape or self.dtype is not INT:
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        hint = "sizes and loop counts may depend on shapes and int arguments, but not on an array's cells"
        return int(self._value("a size or count", hint))

    def __round__(self, digits: int | None = None) -> Array:
        return self.round(digits) if digits is not None else self.round().astype(int)  # type: ignore[no-any-return]

    def __format__(self, spec: str) -> str:
        return (
            format(self._value("formatting", "return it, and print it outside"), spec) if spec else repr(self)
        )

    def __copy__(self) -> Array:
        return Array(self._term, *self._form)

    def __deepcopy__(self, _: object) -> Array:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        return as_array, (self._value("pickling", "return it from the function"),)

    def __repr__(self) -> str:
        from matfuse.api.explanation import describe

        return describe(self)

    # For this package

    @property
    def _term(self) -> Term:
        """A scalar, a column or a matrix. A view follows what has been written to its base."""
        if self._base is not None and self._base_term is not self._base._term:
            self._own_term, self._base_term = self._chain()[-1]._term, self._base._term
        return self._own_term

    @property
    def _matrix(self) -> Term:
        return self._term if self.shape else terms.apply(AS_MATRIX, self._term)

    @property
    def _plane(self) -> tuple[int, int]:
        return plane(self.shape)

    @property
    def _strides(self) -> Shape:
        """How many cells apart NumPy would hold neighbours, along each axis whose size is not 1."""
        return self._views[-1].strides if self._views else row_by_row(self.shape)

    def _hold(self, term: Term, first: bool = True) -> None:
        """A term knows one array that holds it: a variable, if it can, and not a passing copy."""
        self._own_term = term
        for held in (term, *term.inputs) if term.op is TRANSPOSE else (term,):
            held.form = held.form or self._form
        if first or term.holder is None or term.holder() is None:
            term.holder = weakref.ref(self)

    def _value(self, need: str, hint: str, may_pin: bool = True) -> Any:
        """Under `jit` only a number that follows from int arguments has one, and only if `may_pin`."""
        if not self._term.trace:
            return self.compute()
        trace = self._term.trace.require_active()
        pinned = trace.pin(self._term) if may_pin and not self.shape else None
        if pinned is None:
            raise still_tracing(need, hint)
        return self.dtype.type(pinned)

    def _view(self, view: View) -> Array:
        result = view.read(self)
        if result.shape and len(self._views) < LONGEST_CHAIN_OF_VIEWS:
            base = self if self._base is None else self._base
            result._base, result._base_term, result._views = base, base._term, (*self._views, view)
        return result

    def _assign(self, value: Array) -> None:
        """Take on the cells of an array of the same shape, as does any array that this is a view of."""
        if self._base is None:
            return self._hold(value._term)
        for outer, view in reversed(list(zip(self._chain(), self._views))):
            view.write(outer, value)
            value = outer
        self._base._hold(value._term)

    def _chain(self) -> list[Array]:
        """A copy of the base, and of each view from there to this one."""
        assert self._base is not None
        chain = [self._base.__copy__()]
        for view in self._views:
            chain.append(view.read(chain[-1]))
        return chain


def row_by_row(shape: Shape, step: int = 1) -> Shape:
    """The strides of cells that follow one another at one step."""
    sizes = [size for size in shape if size != 1]
    return tuple(step * math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))


def as_array(value: Any) -> Array:
    """Any operand as an Array. The caller's data is borrowed."""
    if isinstance(value, Array):
        return value
    if isinstance(value, list | tuple) and _holds_arrays(value):
        return as_array(np.stack([as_array(item) for item in value]))
    if isinstance(value, bool | int | float):
        return number(value, BOOL if isinstance(value, bool) else INT if isinstance(value, int) else FLOAT)
    form, data, flipped = borrow(value)
    if not form.shape:
        return number(data, form.dtype)
    origin, trace = origin_of(value), active_trace.get()
    term = terms.variable(data, terms.stored_cells(data), origin if trace else origin & Origin.ANY_MATRIX)
    if trace:
        trace.buffers.note_read(term)
        trace.tables.captured += [value] * (origin == Origin.TABLE)
    return Array(terms.transposed(term) if flipped else term, *form)


def number(value: Any, dtype: Dtype = FLOAT) -> Array:
    is_constant = value in STRUCTURAL_NUMBERS or active_trace.get() is not None
    return Array((terms.literal if is_constant else terms.variable)(float(value)), (), dtype)


def constant(value: float, dtype: Dtype = FLOAT) -> Array:
    """A number that is part of the program."""
    return Array(terms.literal(float(value)), (), dtype)


def _is_called_by_a_sparse_operator() -> bool:
    """SciPy leaves an operator to its right operand only if that converts to an array of one object."""
    module: str = sys._getframe(2).f_globals.get("__name__", "")
    return module.startswith("scipy.sparse") and activity() == "operator"


def _holds_arrays(items: list[Any] | tuple[Any, ...]) -> bool:
    return any(
        isinstance(item, Array) or (isinstance(item, list | tuple) and _holds_arrays(item)) for item in items
    )
