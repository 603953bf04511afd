"""Scalars, matrices and frames. They are in one module because each has methods that give the others."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, Self, TypeVar

import numpy as np

from matfuse.systemds.operator.nodes.multi_return import MultiReturn
from matfuse.systemds.operator.nodes.subscripts import subscripted
from matfuse.systemds.operator.operation_node import OperationNode
from matfuse.systemds.script_building.dag import ITSELF
from matfuse.systemds.script_building.strings import Text
from matfuse.systemds.session import Session

V = TypeVar("V", bound="Value")

COMPARISONS = frozenset({"<", "<=", ">", ">=", "==", "!="})
FLOOR_DIVISION = "floor({} / {})"  # DML's `%/%` rounds toward zero, and Python's `//` does not


def _keeping_kind(function: str) -> Callable[[V], V]:
    def method(self: V) -> V:
        return self._apply(type(self), function)

    method.__doc__ = f"DML's `{function}`."
    return method


def _operator(symbol: str, is_reflected: bool = False) -> Callable[[Numeric, Any], Any]:
    def method(self: Numeric, other: Any) -> Any:
        operands = [other, self] if is_reflected else [self, other]
        has_cells = any(isinstance(x, Matrix) or getattr(x, "ndim", 0) for x in operands)
        return (Matrix if has_cells else Scalar)(self.sds_context, symbol, operands)

    return method


def _aggregate(whole: str, part: str) -> Callable[..., Any]:
    def method(self: Matrix, axis: int | None = None) -> Any:
        if _checked_axis(axis) is None:
            return self._apply(Scalar, whole)
        return self._apply(Matrix, f"{'row' if axis else 'col'}{part}")

    method.__doc__ = f"DML's `{whole}`, or `col{part}` for axis 0, or `row{part}` for axis 1."
    return method


def _checked_axis(axis: int | None) -> int | None:
    if axis not in (None, 0, 1):
        raise ValueError(f"`axis` is 0, 1 or None, not {axis!r}")
    return axis


class Value(OperationNode):
    """A node with a value."""

    result_count = 1
    __array_ufunc__ = None  # so that NumPy leaves `array + node` to the node

    def _apply(self, kind: type[V], function: str, /, *others: Any, **named: Any) -> V:
        """The node for `function(self, ...)`, without the operands that are None."""
        return kind(self.sds_context, function, [self, *[x for x in others if x is not None]], named)

    def to_matrix(self) -> Matrix:
        return self._apply(Matrix, "as.matrix")

    def to_frame(self) -> Frame:
        return self._apply(Frame, "as.frame")

    def to_scalar(self) -> Scalar:
        return self._apply(Scalar, "as.scalar")

    def to_string(self, **kwargs: Any) -> Scalar:
        """DML's `toString`, with its options."""
        return self._apply(Scalar, "toString", **kwargs)


class Numeric(Value):
    """What scalars and matrices share: operators and functions that work on each cell."""

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __floordiv__, __rfloordiv__ = _operator(FLOOR_DIVISION), _operator(FLOOR_DIVISION, True)
    __matmul__, __rmatmul__ = _operator("%*%"), _operator("%*%", True)
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    __eq__, __ne__ = _operator("=="), _operator("!=")

    abs = _keeping_kind("abs")
    sign = _keeping_kind("sign")
    floor = _keeping_kind("floor")
    ceil = _keeping_kind("ceil")
    round = _keeping_kind("round")
    sqrt = _keeping_kind("sqrt")
    exp = _keeping_kind("exp")
    log = _keeping_kind("log")
    sin = _keeping_kind("sin")
    cos = _keeping_kind("cos")
    tan = _keeping_kind("tan")
    asin = _keeping_kind("asin")
    acos = _keeping_kind("acos")
    atan = _keeping_kind("atan")
    sinh = _keeping_kind("sinh")
    cosh = _keeping_kind("cosh")
    tanh = _keeping_kind("tanh")
    isNA = _keeping_kind("isNA")
    isNaN = _keeping_kind("isNaN")
    isInf = _keeping_kind("isInf")


class Scalar(Numeric):
    """`compute` gives a float, an int, a bool or a str."""

    to_int = _keeping_kind("as.integer")
    to_boolean = _keeping_kind("as.logical")

    def __bool__(self) -> bool:
        """`if X.sum() > 0:` computes its condition."""
        return bool(self.compute())


class Table(Value):
    """What matrices and frames share: rows, columns, and perhaps the caller's data."""

    __iter__ = None  # or Python would ask for row after row without end

    def __init__(
        self,
        sds_context: Session,
        operation: str,
        unnamed_input_nodes: Iterable[Any] | None = None,
        named_input_nodes: Mapping[str, Any] | None = None,
        local_data: Any = None,
    ) -> None:
        if local_data is not None:
            operation, unnamed_input_nodes = ITSELF, [local_data]
        super().__init__(sds_context, operation, unnamed_input_nodes, named_input_nodes)
        self._local_data = local_data

    def compute(self, verbose: bool = False, lineage: bool = False) -> Any:
        """Run all that this node needs, afresh at each call. The caller's own data is returned as it is."""
        return super().compute(verbose, lineage) if self._local_data is None else self._local_data

    def __getitem__(self, key: Any) -> Self:
        return type(self)(self.sds_context, *subscripted(self, key))

    def nRow(self) -> Scalar:
        return self._apply(Scalar, "nrow")

    def nCol(self) -> Scalar:
        return self._apply(Scalar, "ncol")

    def rbind(self, other: Any) -> Self:
        return type(self)(self.sds_context, "rbind", [self, other])

    def cbind(self, other: Any) -> Self:
        return type(self)(self.sds_context, "cbind", [self, other])

    def replace(self, pattern: Any, replacement: Any) -> Self:
        """With `replacement` in each cell that equals `pattern`."""
        return self._on_target(type(self), "replace", pattern=pattern, replacement=replacement)

    def _on_target(self, kind: type[V], function: str, /, **named: Any) -> V:
        return kind(self.sds_context, function, (), {"target": self, **named})


class Matrix(Table, Numeric):
    """`compute` gives a two-dimensional array of float64."""

    def __bool__(self) -> bool:
        """`if X[0, 0] > 0:` computes its condition. Other nodes are true, as `if bias:` expects."""
        if self.operation not in COMPARISONS:
            return True
        share = self.mean().compute()
        if share not in (0, 1):
            raise ValueError("this comparison is true of only some cells; test its `min()` or its `max()`")
        return bool(share)

    sum = _aggregate("sum", "Sums")
    prod = _aggregate("prod", "Prods")
    mean = _aggregate("mean", "Means")
    var = _aggregate("var", "Vars")
    min = _aggregate("min", "Mins")
    max = _aggregate("max", "Maxs")
    countDistinct = _aggregate("countDistinct", "CountDistinct")
    countDistinctApprox = _aggregate("countDistinctApprox", "CountDistinctApprox")

    t = _keeping_kind("t")
    rev = _keeping_kind("rev")
    diag = _keeping_kind("diag")
    inv = _keeping_kind("inv")
    cumsum = _keeping_kind("cumsum")
    cumprod = _keeping_kind("cumprod")
    cumsumprod = _keeping_kind("cumsumprod")
    cummin = _keeping_kind("cummin")
    cummax = _keeping_kind("cummax")

    def trace(self) -> Scalar:
        return self._apply(Scalar, "trace")

    def sd(self) -> Scalar:
        return self._apply(Scalar, "sd")

    def moment(self, moment: int, weights: Matrix | None = None) -> Scalar:
        """A central moment of a column."""
        return self._apply(Scalar, "moment", weights, moment)

    def median(self, weights: Matrix | None = None) -> Scalar:
        return self._apply(Scalar, "median", weights)

    def quantile(self, p: float | Scalar | Matrix, weights: Matrix | None = None) -> Any:
        """One quantile of a column, or a column of them."""
        if not (isinstance(p, Numeric) or (isinstance(p, Real) and 0 <= float(p) <= 1)):
            raise ValueError(f"`p` is a number from 0 to 1, a Scalar or a Matrix, not {p!r}")
        return self._apply(Matrix if isinstance(p, Matrix) else Scalar, "quantile", weights, p)

    def argmin(self, axis: int | None = None) -> Any:
        """The place of the last least cell, counted from 1. Either axis gives a column."""
        return self._place("rowIndexMin", axis)

    def argmax(self, axis: int | None = None) -> Any:
        """The place of the last greatest cell, counted from 1. Either axis gives a column."""
        return self._place("rowIndexMax", axis)

    def unique(self, axis: int | None = None) -> Matrix:
        """The distinct values, or those of each column (axis 0) or row (axis 1), padded with zeros."""
        return self._apply(Matrix, "unique", dir={None: None, 0: "c", 1: "r"}[_checked_axis(axis)])

    def order(self, by: int = 1, decreasing: bool = False, index_return: bool = False) -> Matrix:
        """The rows, sorted by a column that is counted from 1."""
        return self._on_target(
            Matrix, "order", by=by, decreasing=decreasing, **{"index.return": index_return}
        )

    def roll(self, shift: int) -> Matrix:
        return self._apply(Matrix, "roll", shift)

    def reshape(self, rows: Any, cols: Any = 1) -> Matrix:
        return self._apply(Matrix, "matrix", rows=rows, cols=cols)

    def to_one_hot(self, num_classes: int) -> Matrix:
        """A row of zeros with a single 1 for each label, where labels count from 1."""
        if isinstance(num_classes, int | np.integer) and num_classes < 2:
            raise ValueError(f"`num_classes` must be at least 2, not {num_classes}")
        return self._apply(Matrix, "toOneHot", num_classes)

    def triu(self, include_diagonal: bool = True, return_values: bool = True) -> Matrix:
        return self._on_target(Matrix, "upper.tri", diag=include_diagonal, values=return_values)

    def tril(self, include_diagonal: bool = True, return_values: bool = True) -> Matrix:
        return self._on_target(Matrix, "lower.tri", diag=include_diagonal, values=return_values)

    def cholesky(self, safe: bool = False) -> Matrix:
        """The lower factor. The matrix is checked whatever `safe` says."""
        return self._apply(Matrix, "cholesky")

    def svd(self) -> MultiReturn:
        """`U`, `S` and `V`, where the matrix is `U @ S @ V.t()`."""
        return self._matrices(3, "svd")

    def eigen(self) -> MultiReturn:
        """The eigenvalues in ascending order, and the eigenvectors as columns."""
        return self._matrices(2, "eigen")

    def qr(self) -> MultiReturn:
        """The Householder vectors, and `R`."""
        return self._matrices(2, "qr")

    def lu(self) -> MultiReturn:
        """`P`, `L` and `U`, where `P @ self` is `L @ U`."""
        return self._matrices(3, "lu")

    def fft(self) -> MultiReturn:
        """The real and imaginary parts of the two-dimensional Fourier transform."""
        return self._matrices(2, "fft")

    def ifft(self, imag_input: Matrix | None = None) -> MultiReturn:
        return self._matrices(2, "ifft", *[] if imag_input is None else [imag_input])

    def _matrices(self, count: int, function: str, *others: Matrix) -> MultiReturn:
        results = [Matrix(self.sds_context, "") for _ in range(count)]
        return MultiReturn(self.sds_context, function, results, [self, *others])

    def _place(self, function: str, axis: int | None) -> Any:
        if _checked_axis(axis) is None:
            return self.reshape(1, self._apply(Scalar, "length"))._apply(Matrix, function).to_scalar()
        return (self if axis else self.t())._apply(Matrix, function)


class Frame(Table):
    """`compute` gives a pandas DataFrame."""

    def replace(self, pattern: Any, replacement: Any) -> Self:
        """With `replacement` in each cell that equals `pattern`. Strings are text, even "2020-01-01"."""
        return super().replace(*[Text(x) if isinstance(x, str) else x for x in (pattern, replacement)])

    def transform_encode(self, spec: Scalar | str) -> MultiReturn:
        """The frame as numbers, and the metadata that `transform_apply` takes."""
        results = [Matrix(self.sds_context, ""), Frame(self.sds_context, "")]
        return MultiReturn(self.sds_context, "transformencode", results, (), {"target": self, "spec": spec})

    def transform_apply(self, spec: Scalar | str, meta: Frame) -> Matrix:
        return self._on_target(Matrix, "transformapply", spec=spec, meta=meta)
