"""The NumPy and SciPy functions that a region may hold, each with what records it on tensors.

The front end has more. Those are left out whose results may differ from NumPy's by more than rounding: in the
order of ties, the sign of a zero, or a shape that depends on data.
"""

from __future__ import annotations

import inspect
import math
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from matfuse.frontends.numpy.definitions.shapes import arange, full_like
from matfuse.frontends.numpy.dispatch import left_to_numpy
from matfuse.frontends.numpy.tensor import Tensor, as_tensor
from matfuse.fusing.algebra.reads import Unknown

Definition = Callable[..., Any]


@dataclass(frozen=True)
class Member:
    """A method or an attribute, as a function of its owner."""

    name: str
    is_called: bool = True

    def __call__(self, owner: Any, /, *arguments: Any, **named: Any) -> Any:
        found = getattr(owner, self.name)
        return found(*arguments, **named) if self.is_called else found


def _named(owner: Any, names: str) -> list[Any]:
    return [getattr(owner, name) for name in names.split()]


def _methods(names: str) -> list[Any]:
    return [*map(Member, names.split())]


def _full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Tensor:
    return full_like(cell := as_tensor(fill_value), cell, dtype, shape=shape)


def _filled(cell: float) -> Definition:
    return lambda shape, dtype=None, order="C": _full(shape, cell, dtype)


def _eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None, order: str = "C") -> Any:
    if M not in (None, N) or k:
        raise Unknown
    return np.diag(_full(N, 1.0, dtype))


def _array(a: Any, dtype: Any = None, *, order: Any = None, copy: Any = None) -> Any:
    return as_tensor(a).astype(as_tensor(a).dtype if dtype is None else dtype)


def _diagonal_places(n: int) -> tuple[Tensor, Tensor]:
    return (places := arange(0, 1, n)), places


def _itself(a: Tensor) -> Tensor:
    return a.__copy__()


TRANSPOSED = Member("T", is_called=False)
ARITHMETIC = frozenset(_named(operator, "add sub mul truediv iadd isub imul itruediv"))
COMPARISONS = frozenset(_named(operator, "eq ne lt le gt ge"))
RESHAPES = frozenset({np.reshape, np.ravel, Member("reshape"), Member("ravel")})
# Their arguments are sizes.
CREATORS: dict[Any, Definition] = {
    np.zeros: _filled(0.0),
    np.empty: _filled(0.0),
    np.ones: _filled(1.0),
    np.full: _full,
    np.eye: _eye,
    np.identity: lambda n, dtype=None: _eye(n, dtype=dtype),
    np.arange: lambda stop, /: arange(0, 1, operator.index(stop)),
    np.diag_indices: _diagonal_places,
}
AS_THEY_ARE: tuple[Any, ...] = (
    *ARITHMETIC,
    *COMPARISONS,
    *RESHAPES,
    *_named(operator, "matmul imatmul pow ipow neg pos and_ or_ invert getitem setitem"),
    *_named(np, "dot vdot inner outer kron einsum tensordot trace diag diagonal fill_diagonal tril triu"),
    *_named(np, "sum mean var std min max amin amax cumsum average cov where clip copy take tile repeat"),
    *_named(np, "transpose swapaxes squeeze expand_dims atleast_1d atleast_2d real"),
    *_named(np, "concatenate stack hstack vstack column_stack block zeros_like ones_like full_like"),
    *_named(np.linalg, "solve inv det slogdet cholesky multi_dot matrix_power norm matmul"),
    *_named(np.linalg, "pinv eigh eigvalsh svd svdvals qr"),
    *_methods("dot trace diagonal sum mean var std min max cumsum clip outer"),
    *_methods("copy astype conj transpose swapaxes squeeze flatten"),
    *[Member(name, is_called=False) for name in ("T", "mT", "real")],
    abs,
)
DENSE: dict[Any, Definition] = {
    **{function: function for function in AS_THEY_ARE},
    **CREATORS,
    **dict.fromkeys(_named(np, "array asarray asanyarray ascontiguousarray asfortranarray"), _array),
    **{getattr(math, name): getattr(np, name) for name in ("sqrt", "exp", "log1p")},
    math.log: lambda x: np.log(x),
    np.diag_indices_from: lambda arr: _diagonal_places(len(arr)),
    float: lambda x: x.reshape(()).astype(float),
    Member("item"): lambda x: x.reshape(()).astype(x.dtype),
}
SEE_THE_SIGN_OF_ZERO = (np.copysign, np.arctan2, np.nextafter, np.spacing)


def _power(base: Tensor, exponent: Any) -> Any:
    """SciPy raises only the stored cells."""
    if type(exponent) not in (int, float) or exponent <= 0:
        raise Unknown
    return base**exponent


def _quotient(a: Any, b: Any) -> Any:
    if getattr(b, "is_sparse", False):
        raise Unknown
    return a / b


def _keeping_zeros(operation: Definition, a: Any, b: Any) -> Any:
    """SciPy raises or warns if a number would fill the cells that are not stored."""
    if not (np.ndim(a) and np.ndim(b)):
        cells = [0 if np.ndim(each) else each for each in (a, b)]
        if any(isinstance(cell, Tensor) for cell in cells) or operation(*cells):
            raise Unknown
    return operation(a, b)


# For calls with a sparse operand. These leave it its pattern, if the others are dense.
KEEP_PATTERN: dict[Any, Definition] = {
    **dict.fromkeys([operator.mul, Member("multiply")], operator.mul),
    **dict.fromkeys([operator.pow, Member("power")], _power),
    operator.truediv: _quotient,
    operator.neg: operator.neg,
    abs: abs,
    Member("sqrt"): np.sqrt,
    Member("log1p"): np.log1p,
}
SPARSE: dict[Any, Definition] = {
    **KEEP_PATTERN,
    **{each: partial(_keeping_zeros, each) for each in _named(operator, "add sub ne gt lt")},
    **{each: each for each in (operator.matmul, TRANSPOSED)},
    **{each: each for each in _methods("dot transpose sum mean diagonal trace astype")},
    **dict.fromkeys(_methods("toarray todense tocsr tocsc tocoo copy"), _itself),
}


def definition_of(function: Any, has_sparse: bool) -> Definition:
    if has_sparse:
        found = SPARSE.get(function)
    elif isinstance(function, np.ufunc):
        found = function if is_numeric(function) and function not in SEE_THE_SIGN_OF_ZERO else None
    else:
        found = DENSE.get(function) or _of_scipy("scipy.linalg" in sys.modules).get(function)
    if found is None:
        raise Unknown
    return found


def is_numeric(ufunc: np.ufunc) -> bool:
    """One from `frompyfunc` is not, and runs the user's code."""
    return any("O" not in types for types in ufunc.types)


def home_of(function: Any) -> str:
    """Such as `scipy.linalg`."""
    return ".".join(str(getattr(function, "__module__", "")).split(".")[:2])


@cache
def _of_scipy(is_loaded: bool) -> dict[Any, Definition]:
    if not is_loaded:
        return {}
    import scipy.linalg

    from matfuse.frontends.numpy.definitions import solvers

    def factored(a: Any, lower: bool) -> Any:
        return scipy.linalg.cho_factor(a, lower)[0]

    def cho_factor(a: Tensor, lower: bool = False) -> tuple[Tensor, bool]:
        return left_to_numpy(factored, [a], a.shape, lower=lower), lower

    def solve(a: Tensor, b: Tensor, **options: Any) -> Any:
        """As a factorisation and its use, so that the first can be shared and hoisted."""
        is_definite = options.get("assume_a") in ("pos", "positive definite")
        if is_definite and a.dtype == b.dtype and not options.get("transposed"):
            return solvers.cho_solve(cho_factor(a, options.get("lower", False)), b)
        return solvers.solve(a, b, **options) if options or a.ndim > 2 else np.linalg.solve(a, b)

    own: dict[Any, Definition] = {scipy.linalg.solve: solve, scipy.linalg.cho_factor: cho_factor}
    own |= {scipy.linalg.inv: np.linalg.inv, scipy.linalg.det: np.linalg.det}
    found: dict[Any, Any] = {
        function: each for function, each in solvers.DEFINITIONS.items() if each is not solvers.lstsq
    }
    return {function: partial(_by_name, function, each) for function, each in (found | own).items()}


def _by_name(function: Any, definition: Definition, /, *arguments: Any, **named: Any) -> Any:
    """A region runs only on finite operands, and never overwrites one."""
    given = inspect.signature(function).bind(*arguments, **named).arguments
    if any(value for name, value in given.items() if name.startswith("overwrite")):
        raise Unknown
    return definition(**{k: v for k, v in given.items() if not k.startswith(("overwrite", "check_finite"))})
