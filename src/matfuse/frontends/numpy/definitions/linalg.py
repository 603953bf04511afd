"""`np.linalg`, on one matrix or a stack of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from matfuse.frontends.numpy.definitions.cells import squared_magnitude
from matfuse.frontends.numpy.definitions.reductions import Reduction, count_nonzero, largest, smallest, total
from matfuse.frontends.numpy.definitions.shapes import moveaxis, reshaped, spread
from matfuse.frontends.numpy.dispatch import defines, left_to_numpy
from matfuse.frontends.numpy.dtypes import reduced_dtype, result_dtypes
from matfuse.frontends.numpy.errors import unsupported
from matfuse.frontends.numpy.layout import Shape
from matfuse.frontends.numpy.maps import common_shape, converted
from matfuse.frontends.numpy.nodes import apply, cast
from matfuse.frontends.numpy.tensor import Tensor, as_tensor
from matfuse.ir import Operator
from matfuse.ir.facts import FLOAT64, INT64
from matfuse.ops.checks import NotSquareError
from matfuse.ops.core.basics import RESULT
from matfuse.ops.library.linalg.solvers import DETERMINANT, INVERSE, LOG_DETERMINANT, SOLVE
from matfuse.support.errors import ShapeError


class Eigh(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class Qr(NamedTuple):
    Q: Tensor
    R: Tensor


class Slogdet(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class Svd(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def _sides(name: str, a: Tensor) -> tuple[Shape, int, int, int]:
    """The shape of the stack, a matrix's rows, its columns, and the fewer of them."""
    if a.ndim < 2:
        raise NotSquareError(f"`{name}` needs a matrix, not an array of shape {a.shape}")
    return a.shape[:-2], a.shape[-2], a.shape[-1], min(a.shape[-2:])


def require_square(name: str, a: Tensor) -> None:
    if a.ndim < 2 or a.shape[-2] != a.shape[-1]:
        raise NotSquareError(f"`{name}` needs a square matrix, not an array of shape {a.shape}")


def require_right_hand_side(a: Tensor, b: Tensor) -> None:
    if not b.shape or b.shape[-min(b.ndim, 2)] != a.shape[-2]:
        raise ShapeError(f"cannot solve a system of shape {a.shape} for a right-hand side of shape {b.shape}")


def _ours_or_numpys(op: Operator, function: Callable[..., Any], shape: Shape, *operands: Tensor) -> Any:
    """The algebra knows `op`, which takes real matrices. NumPy too works in double precision, and rounds."""
    require_square(function.__name__, operands[0])
    (dtype,) = result_dtypes(function, tuple((a.dtype, a.ndim) for a in operands))
    if dtype.kind == "c" or any(a.ndim > 2 or not a.size for a in operands):
        return left_to_numpy(function, operands, shape)
    return converted(Tensor(apply(op, *[cast(a.node, FLOAT64) for a in operands]), shape, FLOAT64), dtype)


@defines(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = as_tensor(a), as_tensor(b)
    require_square("solve", a)
    require_right_hand_side(a, b)
    return _ours_or_numpys(
        SOLVE, np.linalg.solve, common_shape(a.shape[:-2], b.shape[:-2]) + b.shape[-2:], a, b
    )


@defines(np.linalg.inv)
def inv(a: Tensor) -> Any:
    return _ours_or_numpys(INVERSE, np.linalg.inv, a.shape, a)


@defines(np.linalg.det)
def det(a: Tensor) -> Any:
    return _ours_or_numpys(DETERMINANT, np.linalg.det, a.shape[:-2], a)


@defines(np.linalg.slogdet)
def slogdet(a: Tensor) -> Slogdet:
    require_square("slogdet", a)
    _, dtype = result_dtypes(np.linalg.slogdet, ((a.dtype, a.ndim),))
    if a.dtype.kind == "c" or a.ndim > 2 or not a.size:
        return Slogdet(*left_to_numpy(np.linalg.slogdet, [a], a.shape[:-2], a.shape[:-2]))
    both = apply(LOG_DETERMINANT, cast(a.node, FLOAT64))
    return Slogdet(*[converted(Tensor(apply(RESULT, both, place), (), FLOAT64), dtype) for place in (0, 1)])


@defines(np.linalg.cholesky)
def cholesky(a: Tensor, *, upper: bool = False) -> Any:
    require_square("cholesky", a)
    return left_to_numpy(np.linalg.cholesky, [a], a.shape, upper=upper)


@defines(np.linalg.eigh)
def eigh(a: Tensor, UPLO: str = "L") -> Eigh:
    require_square("eigh", a)
    return Eigh(*left_to_numpy(np.linalg.eigh, [a], a.shape[:-1], a.shape, UPLO=UPLO))


@defines(np.linalg.eigvalsh)
def eigvalsh(a: Tensor, UPLO: str = "L") -> Any:
    require_square("eigvalsh", a)
    return left_to_numpy(np.linalg.eigvalsh, [a], a.shape[:-1], UPLO=UPLO)


@defines(np.linalg.qr)
def qr(a: Tensor, mode: str = "reduced") -> Any:
    stack, rows, cols, fewer = _sides("qr", a)
    if mode not in ("reduced", "complete", "r"):
        raise unsupported(f"qr(mode={mode!r})")
    if mode == "r":
        return left_to_numpy(np.linalg.qr, [a], (*stack, fewer, cols), mode=mode)
    inner = rows if mode == "complete" else fewer
    return Qr(*left_to_numpy(np.linalg.qr, [a], (*stack, rows, inner), (*stack, inner, cols), mode=mode))


@defines(np.linalg.svd)
def svd(a: Tensor, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    stack, rows, cols, fewer = _sides("svd", a)
    if not compute_uv:
        return left_to_numpy(np.linalg.svd, [a], (*stack, fewer), compute_uv=False)
    left, right = ((rows, rows), (cols, cols)) if full_matrices else ((rows, fewer), (fewer, cols))
    shapes = stack + left, (*stack, fewer), stack + right
    return Svd(*left_to_numpy(np.linalg.svd, [a], *shapes, full_matrices=full_matrices))


@defines(np.linalg.pinv)
def pinv(a: Tensor, rcond: float | None = None, hermitian: bool = False) -> Any:
    stack, rows, cols, _ = _sides("pinv", a)
    limit = None if rcond is None else float(rcond)
    return left_to_numpy(np.linalg.pinv, [a], (*stack, cols, rows), rcond=limit, hermitian=hermitian)


@defines(np.linalg.matrix_rank)
def matrix_rank(A: Tensor, tol: float | None = None) -> Any:
    limit = None if tol is None else float(tol)
    return left_to_numpy(np.linalg.matrix_rank, [A], A.shape[:-2], dtype=INT64, tol=limit)


def least_squares(a: Any, b: Any, rcond: float | None) -> tuple[Any, ...]:
    x, _, rank, singular_values = np.linalg.lstsq(a, b, rcond)
    return x, rank, singular_values


@defines(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple[Tensor, ...]:
    """NumPy leaves out the residuals for a matrix of low rank; here only its shape decides that."""
    a, b = as_tensor(a), as_tensor(b)
    stack, rows, cols, fewer = _sides("lstsq", a)
    require_right_hand_side(a, b)
    if stack or b.ndim > 2:
        raise NotSquareError(f"`lstsq` takes no stack of matrices, and has shapes {a.shape} and {b.shape}")
    shapes, limit = ((cols, *b.shape[1:]), (), (fewer,)), None if rcond is None else float(rcond)
    x, rank, singular_values = left_to_numpy(least_squares, [a, b], *shapes, rcond=limit)
    residuals = total(squared_magnitude(a @ x - b), 0).reshape(-1)
    return x, residuals if rows > cols else residuals[:0], rank, singular_values


@defines(np.linalg.matrix_power)
def matrix_power(a: Tensor, n: int) -> Any:
    require_square("matrix_power", a)
    if n == 0:
        identity: Any = np.diag(np.ones_like(a, shape=a.shape[-1]))
        return spread(identity, a.shape)
    result = base = inv(a) if n < 0 else a.__copy__()
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


def _inexact(x: Tensor) -> Tensor:
    return converted(x, reduced_dtype(np.mean, x.dtype))


@defines(np.linalg.norm)
def norm(x: Tensor, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    reduction = Reduction(x, axis, keepdims)
    if ord is None or len(reduction.axes) < 2 or (ord == "fro" and len(reduction.axes) == 2):
        return vector_norm(x, axis=axis, keepdims=keepdims, ord=2 if ord in (None, "fro") else ord)
    if len(reduction.axes) > 2:
        raise ShapeError(f"a norm of order {ord!r} takes one axis or two, not {len(reduction.axes)}")
    x = moveaxis(_inexact(x), (0, 1) if axis is None else axis, (-2, -1))
    if ord in (2, -2, "nuc"):
        lengths = svd(x, compute_uv=False)
    elif ord in (1, -1, math.inf, -math.inf):
        lengths = total(abs(x), -1 if math.isinf(ord) else -2)
    else:
        raise ShapeError(f"{ord!r} is not the order of a matrix norm")
    fold = total if ord == "nuc" else largest if ord > 0 else smallest
    return reshaped(fold(lengths, -1), reduction.shape)


@defines(np.linalg.vector_norm)
def vector_norm(x: Tensor, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x, order = _inexact(x), float(ord)
    if math.isinf(order):
        return (largest if order > 0 else smallest)(abs(x), axis, keepdims=keepdims)
    if order == 0:
        return converted(count_nonzero(x, axis, keepdims=keepdims), x.real.dtype)
    powers = squared_magnitude(x) if order == 2 else abs(x) ** order
    return total(powers, axis, keepdims=keepdims) ** (1 / order)


@defines(np.linalg.svdvals)
def svdvals(x: Tensor) -> Any:
    return svd(x, compute_uv=False)


@defines(np.linalg.matrix_norm)
def matrix_norm(x: Tensor, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)
