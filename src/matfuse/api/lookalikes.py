"""pandas tables and SciPy's and NumPy's matrices are taken as plain arrays. Where that shows, we warn."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from itertools import combinations, product
from types import FrameType
from typing import Any

import numpy as np

from matfuse.api.exchange import is_labelled
from matfuse.api.handles import Handle
from matfuse.api.places import activity, is_the_users, warn

REDUCTIONS = frozenset({"sum", "mean", "prod", "min", "max", "std", "var", "any", "all", "argmin", "argmax"})
SCANS = frozenset({"cumsum", "cumprod"})
KEEP_TABLES = frozenset({"transpose", "astype", "copy", "clip", "round", "dot"})
AS_AN_ARRAY = "or pass `.to_numpy()` for NumPy's meaning"


class Origin:
    """Bits for the types that are taken as plain arrays, although their own operators mean other things."""

    SPMATRIX, NP_MATRIX, TABLE = 1, 2, 4
    ANY_MATRIX = SPMATRIX | NP_MATRIX


def origin_of(value: object) -> int:
    if isinstance(value, Handle):
        return value._origins
    sparse = sys.modules.get("scipy.sparse")
    if sparse is not None and isinstance(value, sparse.spmatrix):
        return Origin.SPMATRIX
    return Origin.NP_MATRIX if isinstance(value, np.matrix) else Origin.TABLE * is_labelled(value)


class Tables:
    """The pandas objects of one trace. Their labels and gaps are data, so each call looks at them again."""

    def __init__(self) -> None:
        self.captured: list[Any] = []
        self.are_reduced = self.are_indexed = False
        self._has_warned = False

    def review(self, arguments: Iterable[Any]) -> None:
        if self._has_warned:
            return
        tables = [*filter(is_labelled, arguments), *self.captured]
        if any(_misaligned(*axes) for a, b in combinations(tables, 2) for axes in product(a.axes, b.axes)):
            self._warn(
                "are matched by position here, and by label in pandas: `align` or `reindex` them first"
            )
        elif self.are_indexed and any(table.ndim == 1 and _is_renumbered(table.index) for table in tables):
            self._warn("are indexed by position here, and by label in pandas: `reset_index` them first")
        elif self.are_reduced and any(table.isna().any(axis=None) for table in tables):
            self._warn(
                "hold NaN, which spreads here but which pandas skips: use np.nansum, np.nanmean and so on"
            )

    def _warn(self, difference: str) -> None:
        self._has_warned = True
        warn(f"the pandas operands {difference}, {AS_AN_ARRAY}")


def _is_renumbered(index: Any) -> bool:
    return bool(index.dtype.kind in "iu" and (index != np.arange(len(index))).any())


def _misaligned(a: Any, b: Any) -> bool:
    return len(a) == len(b) and not a.equals(b) and a.nlevels == b.nlevels and bool(a.isin(b).any())


def _is_matrix(array: Handle) -> bool:
    """A dense product or copy of a SciPy matrix is a plain ndarray."""
    return bool(array._origins & (Origin.ANY_MATRIX if array._form.sparse else Origin.NP_MATRIX))


def review_method(
    name: str, array: Handle, arguments: Sequence[Any], named: dict[str, Any], caller: FrameType
) -> None:
    """A reduction or a scan is called as a method, whose defaults are not the same in pandas."""
    if not (array._origins & Origin.TABLE and is_the_users(caller)):
        return
    if array.ndim == 2 and not arguments and "axis" not in named:
        warn(f"`{name}()` takes all cells here, and each column in pandas: write `axis=0` or `axis=None`")
    elif name in ("std", "var") and "ddof" not in named:
        warn(f"`{name}` has `ddof=0` here, and `ddof=1` in pandas: write the one that you mean")


def review_function(
    name: str, arguments: Sequence[Any], named: dict[str, Any], result: Handle, tables: Tables | None
) -> None:
    """Follow what a NumPy function would have made of a table or a matrix."""
    if not result._origins:
        return
    if name not in REDUCTIONS | SCANS | KEEP_TABLES:
        result._origins &= ~Origin.TABLE
    arrays = [argument for argument in arguments if isinstance(argument, Handle)]
    if name in ("where", "clip", "round") or (name == "dot" and not result.shape):
        _review_cells(arrays, result)
    if not (arrays and (array := arrays[0]) is arguments[0]):
        return
    if tables and array._origins & Origin.TABLE and name in REDUCTIONS | SCANS and array.dtype != bool:
        tables.are_reduced = True
    if result.ndim != 1:
        return
    if name in REDUCTIONS and _is_matrix(array) and array.ndim == 2:
        axis: Any = named.get("axis", arguments[1] if len(arguments) > 1 else None)
        result._lies = "down" if int(axis[0] if isinstance(axis, tuple) else axis) % 2 else "across"
    elif name in ("astype", "copy") or (name == "transpose" and array._lies):
        result._lies = array._lies if name != "transpose" else "across" if array._lies == "down" else "down"


def review_item(array: Handle, key: Any, result: Handle, tables: Tables | None) -> None:
    if array.ndim == 2 and _is_matrix(array) and result.ndim == 1:
        is_column = isinstance(key, tuple) and isinstance(key[0], slice)
        result._lies = "down" if is_column else "across"
    if not (tables and array._origins & Origin.TABLE and isinstance(key, int | list)):
        return
    if array.ndim == 1:
        tables.are_indexed = True
    else:
        warn(f"`table[...]` picks rows here, and columns in pandas: write `table[:, j]`, {AS_AN_ARRAY}")


def review_ufunc(ufunc: np.ufunc, operands: Sequence[Handle], result: Handle) -> None:
    a, b = operands[0], operands[-1]
    if ufunc is np.matmul and not a._origins & Origin.TABLE:  # an ndarray times a table is an ndarray
        result._origins &= ~Origin.TABLE
    if not (ufunc.signature and result.shape):
        _review_cells(operands, result)
    if ufunc is np.multiply:
        _review_product("`*`", "`.multiply`", a, b)
    elif ufunc is np.power and not b.shape:
        _review_product("`**`", "`.power`", a, a)


def _review_cells(operands: Sequence[Handle], result: Handle) -> None:
    """A vector broadcasts as a row, even where a matrix type would have kept it a column."""
    vectors = [operand for operand in operands if operand._lies]
    if len({vector._lies for vector in vectors}) > 1:
        warn(
            "these are two vectors here, but a column and a row for SciPy's csr_matrix and np.matrix: "
            "write `v[:, None]` and `v[None]` for those, or `v.ravel()` for vectors"
        )
    for vector in vectors:
        if result.ndim == 1:
            result._lies = vector._lies
        elif result.shape and vector._lies == "down" and len(vector) == len(result) > 1:
            warn(
                "this vector spreads along the rows here, but SciPy's csr_matrix and np.matrix keep it a "
                "column: write `v[:, None]` for one value a row, or `v.ravel()` for one value a column"
            )


def _review_product(operator: str, method: str, a: Handle, b: Handle) -> None:
    is_matrix = _is_matrix(a) or _is_matrix(b)
    if is_matrix and a.shape and b.shape and a.shape[-1] == b.shape[0] and activity() != "calling":
        warn(
            f"{operator} is cell by cell here, but a matrix product for SciPy's csr_matrix and its kin: "
            f"write `@` for the product; or {method}, or pass a csr_array, for cell by cell"
        )
