"""`Array`: the way from the user's code into the NumPy front end, and back."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from operator import floordiv, mod, truediv
from typing import TYPE_CHECKING, Any

import numpy as np

from matfuse.api import lookalikes
from matfuse.api.errors import MissingAttribute, still_tracing
from matfuse.api.explanation import Explanation, describe
from matfuse.api.handles import Handle
from matfuse.api.lookalikes import Origin, Tables, origin_of
from matfuse.api.masks import Selected
from matfuse.api.places import activity, here, is_in_an_operator_method
from matfuse.api.recorders import active_trace, recording, shorten
from matfuse.api.results import Results, require_untraced
from matfuse.api.trees import leaves_of, map_tree
from matfuse.frontends.numpy.definitions.indexing import mask_in, write_where
from matfuse.frontends.numpy.dispatch import call_ufunc, require_storable
from matfuse.frontends.numpy.maps import detached
from matfuse.frontends.numpy.methods import method_for
from matfuse.frontends.numpy.python_numbers import OPERATORS, python_operator
from matfuse.frontends.numpy.recorder import recorder
from matfuse.frontends.numpy.tensor import DEFINITIONS, Tensor, as_tensor, call_function
from matfuse.support.errors import ShapeError

MAY_RAISE: dict[np.ufunc, Callable[..., Any]] = {
    np.divide: truediv, np.floor_divide: floordiv, np.remainder: mod, np.power: pow,
}  # fmt: skip


class Array(Handle):
    """An array that has not been computed yet. It means what an ndarray would.

    `matfuse.matrix` makes one, and `matfuse.jit` passes them to the function that it traces. Operators,
    indexing, methods and NumPy's own functions give others.
    """

    __slots__ = ()
    __pandas_priority__ = 5000  # above DataFrames

    def compute(self) -> Any:
        """The value, as an ndarray, a `csr_array` or a NumPy scalar."""
        with recording():
            return Results(require_untraced(self)).compute()

    def explain(self) -> Explanation:
        """How `compute` would work, without running it. Print it, or show it in a notebook."""
        with recording():
            return Explanation(Results(require_untraced(self)).computation)

    def item(self) -> Any:
        """The one cell: a Python number, or under `jit` a traced scalar."""
        scalar = self.reshape(())
        if not self._tensor.node.trace:
            return scalar.compute().item()
        number = scalar.astype(type(self.dtype.type().item()))
        number._tensor.is_weak = True
        return number

    # SciPy's sparse methods. They act on the dense equal, in which no cell is stored twice or as a zero.

    def toarray(self) -> Array:
        """The same, but computed as an ndarray."""
        return Array(Tensor(self._tensor.node, self.shape, self.dtype), self._origins)

    def tocsr(self) -> Array:
        """The same, but computed as a `csr_array`."""
        return Array(Tensor(self._tensor.node, self.shape, self.dtype, sparse=True), self._origins)

    def todense(self) -> Array:
        """The same, but computed as an ndarray."""
        dense = self.toarray()
        dense._origins |= Origin.NP_MATRIX * bool(self._origins & Origin.SPMATRIX)  # as SciPy would give
        return dense

    def setdiag(self: Any, values: Any) -> None:
        np.fill_diagonal(self, values)

    def eliminate_zeros(self) -> None:
        """Every sparse array is canonical already."""

    sort_indices = sum_duplicates = eliminate_zeros
    tocoo = tocsc = tolil = tocsr
    maximum, minimum, multiply, power = map(method_for, (np.maximum, np.minimum, np.multiply, np.power))
    ceil, expm1, floor, log1p, rint = map(method_for, (np.ceil, np.expm1, np.floor, np.log1p, np.rint))
    sign, sin, sqrt, tanh, trunc = map(method_for, (np.sign, np.sin, np.sqrt, np.tanh, np.trunc))
    count_nonzero = getnnz = method_for(np.count_nonzero)
    nnz = property(count_nonzero)
    A1 = property(method_for(np.ravel))

    # With these, SciPy's iterative solvers take it as a `LinearOperator`, and it is never formed.

    def matvec(self, x: Any) -> Any:
        """`self @ x`, computed, for a vector or a matrix."""
        return (self @ np.asarray(x)).compute()

    def rmatvec(self, x: Any) -> Any:
        """`self.conj().T @ x`, computed."""
        return self.conj().T.matvec(x)

    matmat, rmatmat = matvec, rmatvec

    # NumPy's protocols

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **named: Any) -> Any:
        if Selected in map(type, inputs):
            return NotImplemented
        with recording():
            if method == "at":
                call_ufunc(ufunc, method, _tensors(inputs), named)
                return _written(inputs[0])
            outs = named.pop("out", ())
            # `+=` on a scalar or an ndarray may only rebind its name.
            is_update = len(outs) == 1 and outs[0] is inputs[0] and activity() != "calling"
            rebinds = is_update and not (isinstance(outs[0], Array) and outs[0].shape)
            named |= {"out": outs} if outs and not rebinds else {}
            operands = [*map(_operand, inputs)]
            result = _called(call_ufunc(ufunc, method, _tensors(operands), _tensors(named)), operands, outs)
            if method == "__call__" and isinstance(result, Array):
                lookalikes.review_ufunc(ufunc, operands, result)
            return _rebound(ufunc.__name__, result, outs[0]) if rebinds else result

    def __array_function__(self, function: Any, types: Any, arguments: Any, named: Any) -> Any:
        if Selected in types:
            return NotImplemented
        if function is np.atleast_2d and _is_called_by_a_sparse_operator():  # as `*` does in SciPy 1.13
            return np.array([[None]])
        with recording():
            given = [*arguments, *named.values()]
            if function not in DEFINITIONS and (trace := active_trace.get()) and trace.has_values:
                arguments, named = plain_values(
                    (arguments, named), f"`{function.__module__}.{function.__name__}`"
                )
                return function(*arguments, **named)
            result = _called(call_function(function, _tensors(arguments), _tensors(named)), given, given)
            if function.__module__ == "numpy.linalg":
                _rehearse_solver(result)
            if result is None:
                _written(given[0])
            elif isinstance(result, Array) and not any(result is operand for operand in given):
                lookalikes.review_function(function.__name__, arguments, named, result, _tables())
            return result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(None) if _is_called_by_a_sparse_operator() else super().__array__(dtype)

    # Python's protocols

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            trace = None if name.startswith("_") else active_trace.get()
            if (original := trace and trace.original_of(self._tensor, name)) is None:
                raise MissingAttribute(name)
            return getattr(original, name)

    def __getitem__(self, key: Any) -> Any:
        trace = active_trace.get() if isinstance(key, str) else None
        if trace and (table := trace.original_of(self._tensor, "columns")) is not None:
            return table[key]
        with recording():
            tensor, picks = _tensors((self, key))
            if mask := _traced_mask(picks, tensor):
                return Selected(self.__copy__(), *mask)
            result = _wrapped(tensor[picks], self._origins)
            if self._origins:
                lookalikes.review_item(self, key, result, _tables())
            return result

    def __setitem__(self, key: Any, value: Any) -> None:
        with recording():
            tensor, picks = _tensors((self, key))
            if mask := _traced_mask(picks, tensor):
                write_where(tensor, mask[0]._tensor, _operand(Selected(self, *mask).spread(value))._tensor)
            else:
                tensor[picks] = _tensors(value)
            _written(self)

    def __bool__(self) -> bool:
        need = "a Python `if`, `while`, `and`, `or` or `not`"
        hint = "np.where(test, a, b) chooses by value; `jit(static=...)` shows Python an argument"
        if (trace := _tensors(self).node.trace) and not trace.has_values:
            if activity() not in ("calling", None):  # np.eye(k) and min(k, n) compare, and so may pin `k`
                raise still_tracing(need, hint)
        elif self.size != 1:
            message = f"an array of shape {self.shape} is neither true nor false"
            raise ShapeError(message, hint="use any() or all()", span=here())
        return bool(self._detached()._value(need, hint))

    def __floor__(self) -> int:
        return int(np.floor(self))

    def __ceil__(self) -> int:
        return int(np.ceil(self))

    def __int__(self) -> int:
        return Handle.__int__(self._detached())

    def __format__(self, spec: str) -> str:
        return (
            format(self._detached()._value("formatting", "return it, and print it outside"), spec)
            if spec
            else repr(self)
        )

    def __copy__(self) -> Array:
        tensor = self._tensor.__copy__()
        tensor.is_weak = self._tensor.is_weak
        return Array(tensor, self._origins)

    def __deepcopy__(self, _: object) -> Array:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        if _tensors(self).node.trace:
            return as_array, (self._value("pickling", "return it from the function"),)
        return as_array, (self.compute(),)

    def __repr__(self) -> str:
        return describe(self._tensor)

    def _value(self, need: str, hint: str) -> Any:
        with recording():
            return _tensors(self)._value(need, hint)

    def _detached(self) -> Array:
        """For a use through which no gradient could pass: a test, a count or a text."""
        with recording():
            return Array(detached(_tensors(self))) if self._tensor.node.trace else self


def _with_pandas_defaults_reviewed(name: str) -> Callable[..., Any]:
    inherited = getattr(Handle, name)

    def method(self: Array, *arguments: Any, **named: Any) -> Any:
        lookalikes.review_method(name, self, arguments, named, sys._getframe(1))
        return inherited(self, *arguments, **named)

    method.__name__, method.__doc__ = name, inherited.__doc__
    return method


def _with_pythons_meaning(name: str, ufunc: np.ufunc, order: int) -> Callable[..., Any]:
    """Between Python's own numbers an operator is Python's, where the ufunc would give a NumPy scalar."""
    inherited = getattr(Handle, name)

    def operator(self: Array, *others: Any) -> Any:
        if not (self._tensor.is_weak and all(map(_is_python_number, others))):
            return inherited(self, *others)
        if ufunc in MAY_RAISE and (trace := active_trace.get()):
            trace.rehearse(MAY_RAISE[ufunc], *_tensors((self, *others)[::order]))
        with recording():
            return Array(python_operator(ufunc, *_tensors((self, *others)[::order])))

    return operator


for _name in lookalikes.REDUCTIONS | lookalikes.SCANS:
    setattr(Array, _name, _with_pandas_defaults_reviewed(_name))
for _name, _ufunc in OPERATORS.items():
    for _method, _order in ((f"__{_name}__", 1), (f"__i{_name}__", 1), (f"__r{_name}__", -1)):
        if hasattr(Handle, _method):
            setattr(Array, _method, _with_pythons_meaning(_method, _ufunc, _order))


def as_array(value: Any) -> Array:
    """Any operand as an Array. The caller's data is borrowed."""
    with recording():
        return _operand(value)


def call_definition(definition: Callable[..., Any], named: dict[str, Any]) -> Any:
    with recording():
        _rehearse_solver(result := _called(definition(**_tensors(named)), [], []))
        return result


def _rehearse_solver(result: Any) -> None:
    """To compute its first result raises its `LinAlgError`."""
    if (trace := active_trace.get()) and isinstance(first := leaves_of(result)[0], Array):
        trace.rehearse(lambda _: None, first._tensor)


def _operand(value: Any) -> Array:
    return value if isinstance(value, Array) else Array(as_tensor(_tensors(value)), _origins([value]))


def _is_python_number(value: Any) -> bool:
    return type(value) in (bool, int, float, complex) or (isinstance(value, Array) and value._tensor.is_weak)


def _tensors(tree: Any) -> Any:
    """Arguments, with the tensor of each Array."""

    def unwrapped(leaf: Any) -> Any:
        if type(leaf) is slice:
            return slice(*map(unwrapped, (leaf.start, leaf.stop, leaf.step)))
        if not isinstance(leaf, Array):
            return leaf
        if trace := leaf._tensor.node.trace:
            trace.require_active()
        return leaf._tensor

    return map_tree(unwrapped, tree)


def plain_values(tree: Any, need: str) -> Any:
    """Arguments for a function that we lack. They are copies, so it may not write into them."""

    def value(leaf: Any) -> Any:
        if not isinstance(leaf, Array):
            return leaf
        with recording():
            found = recorder.get().value_of(_tensors(leaf).node, leaf._form, need, "")
        if isinstance(found, np.ndarray):
            found.flags.writeable = False
        return found.item() if leaf._tensor.is_weak else found

    return map_tree(value, tree)


def _origins(operands: Sequence[Any]) -> int:
    found = 0
    for operand in operands:
        is_nested = isinstance(operand, list | tuple) and not (operand and np.isscalar(operand[0]))
        found |= _origins(operand) if is_nested else origin_of(operand)
    return found if active_trace.get() else found & Origin.ANY_MATRIX


def _wrapped(tensor: Tensor, origins: int) -> Array:
    shorten(tensor)
    return Array(tensor, origins)


def _called(result: Any, operands: Sequence[Any], known: Sequence[Any]) -> Any:
    """A result for the user. Where NumPy hands back one of the `known` arrays, so do we."""

    def handed_back(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        for array in known:
            if isinstance(array, Array) and array._tensor is leaf:
                _written(array)
                return array
        return _wrapped(leaf, _origins(operands))

    return map_tree(handed_back, result)


def _written(target: Any) -> None:
    if isinstance(target, Array):
        shorten(target._tensor.base)


def _traced_mask(key: Any, tensor: Tensor) -> tuple[Array, ...]:
    """A copy of it, in a tuple, since an Array is neither true nor false."""
    mask = mask_in(key, tensor.shape)
    return (Array(mask.__copy__()),) if isinstance(mask, Tensor) and mask.node.trace else ()


def _rebound(name: str, result: Array, target: Any) -> Any:
    """What `target += ...` gives, if `target` has no axes or is an ndarray."""
    if not target.shape:
        is_array = isinstance(target, Array) and target._tensor.is_array
        if result.shape or not (is_array and np.can_cast(result.dtype, target.dtype, "same_kind")):
            return result
        target[...] = result
        return target
    require_storable(name, result._tensor, target)
    if not (trace := result._tensor.node.trace):
        target[...] = result
        return target
    trace.buffers.note_overwrite(target)
    return np.broadcast_to(result.astype(target.dtype), target.shape).copy()


def _tables() -> Tables | None:
    trace = active_trace.get()
    return trace.tables if trace else None


def _is_called_by_a_sparse_operator() -> bool:
    """SciPy leaves an operator to its right operand only if that converts to an array of one object."""
    module: str = sys._getframe(2).f_globals.get("__name__", "")
    return module.startswith("scipy.sparse") and activity() != "calling" and is_in_an_operator_method()
