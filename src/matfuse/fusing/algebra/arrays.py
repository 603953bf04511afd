"""Calls on arrays. The front end records the cells of a result, and the same call on tiny samples tells the
rest: its type, its order in memory, whether it is a view, and whether NumPy would refuse.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from matfuse.compiler.python import kinds
from matfuse.frontends.numpy.definitions.shapes import permuted, reshaped, transpose
from matfuse.frontends.numpy.layout import Form, held_sizes
from matfuse.frontends.numpy.nodes import Recorded, apply, literal, scalar_of, unordered, variable
from matfuse.frontends.numpy.tensor import Tensor
from matfuse.fusing.algebra import functions
from matfuse.fusing.algebra.checks import Doubts
from matfuse.fusing.algebra.functions import Member
from matfuse.fusing.algebra.mentions import SOLVERS
from matfuse.fusing.algebra.reads import (
    Outside,
    Reader,
    Unknown,
    call_with_names,
    is_container,
    leaves_of,
    with_leaves,
)
from matfuse.ir import Facts
from matfuse.ir.facts import BOOL, FLOAT64, Dtype
from matfuse.ops.core.view import COMPACT
from matfuse.support.warning_filters import silenced

SPARSE_FORMATS = ("csr", "csc", "coo")
SMALLEST_STRUCTURED = 200  # the side of a system whose structure is worth finding at run time


class Traced:
    """An array or a number that the IR holds. Its tensor has NumPy's strides, unless it is `given`."""

    def __init__(self, tensor: Tensor, kind: type, is_writeable: bool = True) -> None:
        self.tensor, self.kind, self.is_writeable = tensor, kind, is_writeable
        self.given: Outside | None = None
        self.root = self  # whose memory it is
        self.made_by: tuple[Callable[..., Any], tuple[Any, ...]] | None = None  # if it is a view
        self.pattern: Outside | None = None  # the CSR operand whose cells SciPy would store
        self.may_store_zeros = False  # with which SciPy computes, though the IR drops them

    @property
    def is_sparse(self) -> bool:
        return self.tensor.is_sparse

    @property
    def layout(self) -> kinds.ArrayKind:
        if self.given and self.kind is np.ndarray:
            return _layout(self.given.example)
        tensor = self.tensor
        strides = [stride * tensor.dtype.itemsize for stride in tensor.strides]
        return _layout(np.lib.stride_tricks.as_strided(np.empty(1, tensor.dtype), tensor.shape, strides))

    def sample(self) -> Any:
        """Its matrices are positive definite, and its ints are valid indices."""
        dtype, shape = self.tensor.dtype, tuple(min(size, 2) for size in self.tensor.shape)
        cells = np.eye(shape[-2], shape[-1]) if len(shape) > 1 else np.zeros(shape)
        cells = np.broadcast_to(cells + (dtype.kind == "f"), shape).astype(dtype)
        if self.kind is not np.ndarray:
            return self.kind(cells if shape else cells[()])
        spacing = 1 if (layout := self.layout).is_dense else 2
        sample = kinds.empty([size * spacing for size in shape], dtype, layout.order)
        sample = sample[(slice(None, None, spacing),) * len(shape)]
        sample[...] = cells
        sample.flags.writeable = self.is_writeable
        return sample


class Input(NamedTuple):
    slot: int
    order: tuple[int, ...]  # the transpose that puts its axes in C's order
    facts: Facts


class Arrays:
    """The recorder of one trace."""

    widens, copies_indices = False, True

    def __init__(self, reader: Reader) -> None:
        self.reader, self.doubts = reader, Doubts()
        self.inputs: dict[Recorded, Input] = {}
        self.sparse: set[Recorded] = set()  # what SciPy holds sparse
        self.results: list[Recorded] = []
        self.writes = 0
        self.has_large_system = self.uses_scipy = self.awaits_gradient = False
        self._given: dict[Outside, Traced] = {}

    def number(self, value: Any) -> Recorded:
        return literal(value)

    def capture(self, array: Any) -> tuple[Recorded, Form]:
        """A constant, such as a list of indices."""
        if not (array := np.array(array)).shape:
            return literal(scalar_of(array[()], _checked(array.dtype))), Form((), array.dtype)
        tensor = self.traced(Outside(self.reader.reads.new_slot(array), array)).tensor
        return tensor.node, tensor.form

    def value_of(self, node: Recorded, form: Form, need: str, hint: str) -> Any:
        if not node.is_literal:
            raise Unknown
        return form.dtype.type(node.value)

    # Operands

    def traced(self, given: Outside) -> Traced:
        if given not in self._given:
            found = self._given[given] = Traced(self._tensor(given), type(given.example), is_writeable=False)
            found.given = given
            found.pattern = given if found.is_sparse and given.example.format == "csr" else None
        return self._given[given]

    def _tensor(self, given: Outside) -> Tensor:
        example = given.example
        if type(example) in kinds.NUMBERS:
            dtype = _checked(kinds.NUMBERS[type(example)])
            number = Tensor(self._leaf(given, (), Facts.tensor((), dtype)), (), dtype)
            number.is_weak = type(example) is float
            return number
        dtype, is_sparse = _checked(example.dtype), type(example) is not np.ndarray
        if is_sparse and (example.format not in SPARSE_FORMATS or example.ndim != 2 or 0 in example.shape):
            raise Unknown
        order = ((1, 0) if example.format == "csc" else (0, 1)) if is_sparse else _layout(example).order
        shape = tuple(example.shape[axis] for axis in order)
        if given.cells_of:
            source = self.traced(given.cells_of)
            return _with_order(reshaped(permuted(source.tensor, source.layout.order), shape), order)
        if is_sparse:
            density = min(example.nnz / math.prod(shape), 1.0)
            node = self._leaf(
                given, order, Facts.tensor(shape, FLOAT64 if dtype == BOOL else dtype, True, density)
            )
            self.sparse.add(node)
        else:
            node = self._leaf(given, order, Facts.tensor(held_sizes(shape), dtype))
            node = node if example.transpose(order).flags.c_contiguous else apply(COMPACT, node)
        return _with_order(Tensor(node, shape, dtype, is_sparse), order)

    def _leaf(self, given: Outside, order: tuple[int, ...], facts: Facts) -> Recorded:
        leaf = variable(None, facts)
        name = given.name + ".T" * (sorted(order) != [*order])  # which `explain` may show
        is_free = given.name.isidentifier() and not any(each.name == name for each in self.inputs)
        leaf.trace, leaf.name = self, name if is_free and not name.startswith("_") else f"input {given.slot}"
        self.inputs[leaf] = Input(given.slot, order, facts)
        return leaf

    def _operand(self, value: Any, takes_ints: bool) -> Any:
        """Ints shape a program. Only as terms and factors of floats are they inputs, as floats are."""
        if not isinstance(value, Outside):
            return value
        example = value.example
        if type(example) is int and takes_ints:
            return self.traced(self.reader.call(float, value))
        is_float = isinstance(example, float | np.floating) and math.isfinite(example)
        is_input = is_float or type(example) not in kinds.NUMBERS
        return self.traced(value) if is_input else self.reader.pinned(value)

    # Calls

    def call(self, function: Any, arguments: list[Any], named: dict[str, Any]) -> Any:
        """The operands are opened, and some are arrays unless the function creates one."""
        given, names = (*arguments, *named.values()), tuple(named)
        real = partial(call_with_names, function, names)
        is_outside = not any(isinstance(leaf, Traced) for leaf in leaves_of(given))
        if is_outside and _only_picks(function, arguments):
            return self._viewed(real, given)
        takes_ints = function in functions.ARITHMETIC and any(map(_holds_floats, given))
        operands = with_leaves(partial(self._operand, takes_ints=takes_ints), given)
        traced = [*dict.fromkeys(leaf for leaf in leaves_of(operands) if isinstance(leaf, Traced))]
        sparse = [each for each in traced if each.is_sparse]
        meant = _as_meant(function, operands)
        definition = functions.definition_of(meant, bool(sparse))
        samples = {each: each.sample() for each in traced}
        sample = None if function in functions.RESHAPES else _on_samples(function, names, operands, samples)
        viewed = [each for each in traced if any(_shares(part, samples[each]) for part in leaves_of(sample))]
        if is_container(sample) and (viewed or function in functions.ARITHMETIC):
            raise Unknown
        if viewed and functions.home_of(function) == "scipy.linalg":  # not a view: it overwrites its operand
            raise Unknown
        if viewed and is_outside and not sparse:
            return self._viewed(real, given)
        self.writes += function is operator.setitem or sample is None or bool(viewed)
        tensors = with_leaves(lambda leaf: leaf.tensor if isinstance(leaf, Traced) else leaf, operands)
        result = call_with_names(definition, names, *tensors)
        if isinstance(result, Tensor) and result.ndim > 1 and named.get("optimize"):
            raise Unknown  # the order of `einsum`'s result then depends on the sizes
        if _may_refuse_ints(function, tensors, result):
            raise Unknown
        self._note(function, operands, result)
        if function in functions.RESHAPES:
            return self._reshaped(result, traced[0], real, operands)
        if same := [each for each in traced if samples[each] is sample and each.tensor.shape]:
            return same[0]
        if viewed:
            return self._view(result, sample, viewed[0], real, operands)
        found = self._fresh(result, sample, {})
        if sparse and isinstance(found, Traced) and found.is_sparse:
            self._note_sparse(meant, found, sparse, real, operands)
        return found

    def _viewed(self, real: Callable[..., Any], given: tuple[Any, ...]) -> Outside:
        """NumPy makes a view of an array from outside, at each run."""
        view, source = self.reader.call(real, *given), given[0]
        if isinstance(source, Outside) and type(view.example) is type(source.example) is np.ndarray:
            a, b = source.example, view.example
            if a.flags.forc and b.flags.forc and (a.size, a.dtype) == (b.size, b.dtype) and _shares(a, b):
                view.cells_of = source
        return view

    def _reshaped(self, result: Tensor, source: Traced, real: Callable[..., Any], operands: Any) -> Traced:
        if source.kind is not np.ndarray or source.root.given or not result.shape:
            raise Unknown
        if _owner(result) is not _owner(source.tensor):
            return Traced(result, np.ndarray)
        return self._view(result, source.sample(), source, real, operands)

    def _view(
        self, result: Any, sample: Any, source: Traced, real: Callable[..., Any], operands: Any
    ) -> Traced:
        is_view = isinstance(result, Tensor) and _owner(result) is _owner(source.tensor)
        if not is_view or source.root.given or not result.shape or not result.size:
            raise Unknown
        view = Traced(result, np.ndarray, sample.flags.writeable)
        view.root, view.made_by = source.root, (real, operands)
        return view

    def _fresh(self, result: Any, sample: Any, seen: dict[int, Traced]) -> Any:
        if isinstance(sample, tuple):
            items = [self._fresh(item, each, seen) for item, each in zip(result, sample, strict=True)]
            return tuple(items) if type(sample) is tuple else type(sample)(*items)
        if not isinstance(result, Tensor):
            if result is not sample:
                raise Unknown
            return result
        kind, is_sparse = type(sample), kinds.is_sparse(sample)
        is_array = kind is np.ndarray or (is_sparse and sample.ndim == 2)
        if not (is_array if result.shape else kind is float or kind in kinds.DTYPES) or not result.size:
            raise Unknown
        dtype = _checked(FLOAT64 if kind is float else sample.dtype)
        if dtype != result.dtype or np.ndim(sample) != result.ndim:
            raise Unknown
        tensor = Tensor(result.node, result.shape, result.dtype, is_sparse)
        if kind is np.ndarray:
            tensor = _with_order(permuted(tensor, order := _layout(sample).order), order)
        if kind is float:  # Python's arithmetic raises where NumPy's gives NaN
            tensor.is_weak = True
            self.doubts.required.append(tensor.node)
        return seen.setdefault(id(sample), Traced(tensor, kind))

    def _note(self, function: Any, operands: Any, result: Any) -> None:
        nodes = [leaf.node for leaf in leaves_of(result) if isinstance(leaf, Tensor)]
        self.results += nodes
        if (home := functions.home_of(function)).endswith(".linalg") or function is np.average:
            self.doubts.may_raise.append(nodes)
            self.uses_scipy |= home == "scipy.linalg"
            if function.__name__ in SOLVERS and isinstance(matrix := operands[0], Traced):
                self.has_large_system |= matrix.tensor.ndim == 2 and len(matrix.tensor) >= SMALLEST_STRUCTURED
        if function is operator.setitem or result is None:
            self.results.append(operands[0].root.tensor.node)

    def _note_sparse(
        self, function: Any, found: Traced, sparse: list[Traced], real: Any, operands: Any
    ) -> None:
        source, node = sparse[0], found.tensor.node
        self.sparse.add(unordered(node))
        if function in (functions.TRANSPOSED, Member("transpose")):
            found.root, found.made_by = source.root, (real, operands)
        has_zeros = any(each.may_store_zeros for each in sparse)
        is_narrowed = function == Member("astype") and found.tensor.dtype != FLOAT64
        found.may_store_zeros = has_zeros or is_narrowed or function in functions.KEEP_PATTERN
        if function in functions.KEEP_PATTERN:
            if not has_zeros:
                self.doubts.masked.add(node)
            is_alike = len(sparse) == 1 and found.tensor.shape == source.tensor.shape
            found.pattern = source.pattern if is_alike and found.tensor.dtype.kind == "f" else None


def _checked(dtype: Dtype) -> Dtype:
    if not kinds.is_supported(dtype) or dtype.kind == "c":
        raise Unknown
    return dtype


def _layout(array: Any) -> kinds.ArrayKind:
    layout = kinds.array_kind(array)
    if layout is None or any(layout.repeats) or not array.size or not array.shape:
        raise Unknown
    return layout


def _with_order(base: Tensor, order: tuple[int, ...]) -> Tensor:
    """The array whose axes, in that order, are those of a C-ordered one."""
    return base if sorted(order) == [*order] else transpose(base, np.argsort(order).tolist())


def _owner(tensor: Tensor) -> Tensor:
    return tensor if tensor.base is tensor else _owner(tensor.base)


def _shares(a: Any, b: Any) -> bool:
    return type(a) is type(b) is np.ndarray and np.may_share_memory(a, b)


def _holds_floats(value: Any) -> bool:
    held = value.tensor if isinstance(value, Traced) else getattr(value, "example", None)
    return getattr(held, "dtype", None) is FLOAT64


def _may_refuse_ints(function: Any, operands: tuple[Any, ...], result: Any) -> bool:
    """NumPy raises at a negative power of ints, and at a number that an array of ints cannot hold."""
    target = operands[0] if result is None else result
    if not isinstance(target, Tensor) or target.dtype.kind not in "iu":
        return False
    if function in (operator.pow, operator.ipow, np.power):
        return type(operands[1]) is not int
    numbers = [leaf for leaf in leaves_of(operands) if isinstance(leaf, Tensor) and not leaf.shape]
    return not all(np.can_cast(number.dtype, target.dtype) for number in numbers)


def _only_picks(function: Any, arguments: list[Any]) -> bool:
    """Whether it reshapes or slices a dense array."""
    if not arguments or type(getattr(arguments[0], "example", None)) is not np.ndarray:
        return False
    _checked(arguments[0].example.dtype)
    if function is not operator.getitem:
        return function in functions.RESHAPES
    parts = arguments[1] if type(arguments[1]) is tuple else arguments[1:]
    return not any(isinstance(getattr(part, "example", part), np.ndarray | list | tuple) for part in parts)


def _as_meant(function: Any, operands: tuple[Any, ...]) -> Any:
    """The `*` of a `csr_matrix` is the matrix product."""
    matrices = [
        each for each in operands if isinstance(each, Traced) and each.kind.__name__.endswith("_matrix")
    ]
    if matrices and function is operator.pow:
        raise Unknown
    if matrices and function is operator.mul:
        if any(isinstance(each, list | tuple) for each in operands):
            raise Unknown
        if all(isinstance(each, Traced) and each.tensor.shape for each in operands):
            return operator.matmul
    return function


def _on_samples(function: Any, names: tuple[str, ...], operands: Any, samples: dict[Traced, Any]) -> Any:
    small = [*with_leaves(lambda leaf: samples[leaf] if isinstance(leaf, Traced) else leaf, operands)]
    if function in functions.CREATORS or "shape" in names:
        small = with_leaves(lambda leaf: min(leaf, 2) if isinstance(leaf, int | np.integer) else leaf, small)
    elif function in (operator.getitem, operator.setitem):
        if any(isinstance(leaf, Traced) and not leaf.tensor.shape for leaf in leaves_of(operands[1])):
            raise Unknown  # a computed index, whose bounds only a read would check
        small[1] = _small_key(small[1])
    with np.errstate(all="ignore"), silenced():
        return call_with_names(function, names, *small)


def _small_key(key: Any) -> Any:
    if type(key) in (tuple, list):
        return type(key)(map(_small_key, key if type(key) is tuple else key[:2]))
    if type(key) is slice:
        return slice(None)
    return 0 if type(key) is int or isinstance(key, np.integer) else key
