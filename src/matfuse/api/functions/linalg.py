"""`np.linalg`."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from matfuse.api.array import Array, as_array
from matfuse.api.exchange import FLOAT, INT
from matfuse.api.functions.dispatch import FUNCTIONS, implements, left_to_numpy, unsupported
from matfuse.api.functions.reductions import Reduction, count_nonzero, largest, smallest, total
from matfuse.api.functions.shapes import reshaped
from matfuse.api.terms import apply
from matfuse.ops.checks import NotSquareError
from matfuse.ops.library.linalg.solvers import DETERMINANT, INVERSE, SOLVE
from matfuse.support.errors import ShapeError


class Eigh(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class Qr(NamedTuple):
    Q: Array
    R: Array


class Slogdet(NamedTuple):
    sign: Array
    logabsdet: Array


class Svd(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def _sides(name: str, a: Array) -> tuple[int, int, int]:
    """A matrix's rows, its columns, and the fewer of them."""
    if a.ndim != 2:
        raise NotSquareError(f"`{name}` needs a matrix, not an array of shape {a.shape}")
    return a.shape[0], a.shape[1], min(a.shape)


def _side(name: str, a: Array) -> int:
    if a.ndim != 2 or a.shape[0] != a.shape[1]:
        raise NotSquareError(f"`{name}` needs a square matrix, not an array of shape {a.shape}")
    return a.shape[0]


def _right_hand_side(a: Array, b: Array) -> None:
    if b.shape[:1] != a.shape[:1]:
        raise ShapeError(f"cannot solve a system of shape {a.shape} for a right-hand side of shape {b.shape}")


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    _side("solve", a)
    _right_hand_side(a, b)
    return Array(apply(SOLVE, a._term, b._term), b.shape)


@implements(np.linalg.inv)
def inv(a: Array) -> Array:
    return Array(apply(INVERSE, a._term), (_side("inv", a),) * 2)


@implements(np.linalg.det)
def det(a: Array) -> Array:
    _side("det", a)
    return Array(apply(DETERMINANT, a._term), ())


@implements(np.linalg.slogdet)
def slogdet(a: Array) -> Slogdet:
    _side("slogdet", a)
    return Slogdet(*left_to_numpy(np.linalg.slogdet, [a], (), ()))


@implements(np.linalg.cholesky)
def cholesky(a: Array, *, upper: bool = False) -> Any:
    return left_to_numpy(np.linalg.cholesky, [a], (_side("cholesky", a),) * 2, upper=upper)


@implements(np.linalg.eigh)
def eigh(a: Array, UPLO: str = "L") -> Eigh:
    return Eigh(*left_to_numpy(np.linalg.eigh, [a], (_side("eigh", a),), a.shape, UPLO=UPLO))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Array, UPLO: str = "L") -> Any:
    return left_to_numpy(np.linalg.eigvalsh, [a], (_side("eigvalsh", a),), UPLO=UPLO)


@implements(np.linalg.qr)
def qr(a: Array, mode: str = "reduced") -> Any:
    rows, cols, fewer = _sides("qr", a)
    if mode not in ("reduced", "complete", "r"):
        raise unsupported(f"qr(mode={mode!r})")
    if mode == "r":
        return left_to_numpy(np.linalg.qr, [a], (fewer, cols), mode=mode)
    inner = rows if mode == "complete" else fewer
    return Qr(*left_to_numpy(np.linalg.qr, [a], (rows, inner), (inner, cols), mode=mode))


@implements(np.linalg.svd)
def svd(a: Array, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    rows, cols, fewer = _sides("svd", a)
    if not compute_uv:
        return left_to_numpy(np.linalg.svd, [a], (fewer,), compute_uv=False)
    left, right = ((rows, rows), (cols, cols)) if full_matrices else ((rows, fewer), (fewer, cols))
    return Svd(*left_to_numpy(np.linalg.svd, [a], left, (fewer,), right, full_matrices=full_matrices))


@implements(np.linalg.pinv)
def pinv(a: Array, rcond: float | None = None, hermitian: bool = False) -> Any:
    rows, cols, _ = _sides("pinv", a)
    return left_to_numpy(np.linalg.pinv, [a], (cols, rows), rcond=rcond and float(rcond), hermitian=hermitian)


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Array, tol: float | None = None) -> Any:
    return left_to_numpy(np.linalg.matrix_rank, [A], (), dtype=INT, tol=tol and float(tol))


def least_squares(a: Any, b: Any, rcond: float | None) -> tuple[Any, ...]:
    x, _, rank, singular_values = np.linalg.lstsq(a, b, rcond)
    return x, rank, singular_values


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple[Array, ...]:
    """NumPy leaves out the residuals for a matrix of low rank; here only its shape decides that."""
    a, b = as_array(a), as_array(b)
    rows, cols, fewer = _sides("lstsq", a)
    _right_hand_side(a, b)
    shapes = (cols, *b.shape[1:]), (), (fewer,)
    x, rank, singular_values = left_to_numpy(least_squares, [a, b], *shapes, rcond=rcond and float(rcond))
    residuals = total((a @ x - b) ** 2, 0).reshape(-1)
    return x, residuals if rows > cols else residuals[:0], rank.astype(INT), singular_values


@implements(np.linalg.matrix_power)
def matrix_power(a: Array, n: int) -> Any:
    result = base = inv(a) if int(n) < 0 else a.__copy__()
    if int(n) == 0:
        return np.diag(np.ones_like(a, shape=_side("matrix_power", a)))
    for bit in f"{abs(int(n)):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@implements(np.linalg.norm)
def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = x.astype(FLOAT)
    reduction = Reduction(x, axis, keepdims)
    if ord is None or ord == "fro" or len(reduction.axes) < 2:
        return vector_norm(x, axis=axis, keepdims=keepdims, ord=2 if ord in (None, "fro") else ord)
    x = x.T if axis is not None and axis[0] % 2 == 1 else x
    if ord in (2, -2, "nuc"):
        lengths = svd(x, compute_uv=False)
    elif ord in (1, -1, math.inf, -math.inf):
        lengths = total(abs(x), int(math.isinf(ord)))
    else:
        raise ShapeError(f"{ord!r} is not the order of a matrix norm")
    return reshaped((total if ord == "nuc" else largest if ord > 0 else smallest)(lengths), reduction.shape)


@implements(np.linalg.vector_norm)
def vector_norm(x: Array, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x, order = x.astype(FLOAT), float(ord)
    if math.isinf(order):
        return (largest if order > 0 else smallest)(abs(x), axis, keepdims=keepdims)
    if order == 0:
        return count_nonzero(x, axis, keepdims=keepdims).astype(FLOAT)
    return total((x if order == 2 else abs(x)) ** order, axis, keepdims=keepdims) ** (1 / order)


FUNCTIONS[np.linalg.svdvals] = lambda x: svd(x, compute_uv=False)
FUNCTIONS[np.linalg.matrix_norm] = lambda x, keepdims=False, ord="fro": norm(x, ord, None, keepdims)
