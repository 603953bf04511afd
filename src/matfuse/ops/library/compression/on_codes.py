"""Operators on the codes of a compressed matrix. Only the optimiser introduces them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from matfuse.ir import Facts, Node, Routine
from matfuse.ir.text import application
from matfuse.ops.core.arithmetic import ADD
from matfuse.ops.core.concat import CBIND
from matfuse.ops.core.decode import EncodedProduct, OnEncoded
from matfuse.ops.core.gather import Gather, checked
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import AGGREGATES, Axis
from matfuse.ops.core.view import Slice, window_key
from matfuse.ops.runs import tiles
from matfuse.values import Dense, as_dense
from matfuse.values.compressed import Compressed, Group
from matfuse.values.memory import require_dense
from matfuse.values.sparse import Cells

WIDEST_ON_CODES = 32  # columns of a product; for more, decoding runs of rows for BLAS is faster
CELLS_FOR_BLAS = 1 << 21

LookUp = Callable[[Sequence[Group], Sequence[Cells], Dense], None]
Tally = Callable[[Sequence[Group], Dense], Sequence[Cells]]


def _compressed(dense: Facts, share: float) -> Facts:
    return Facts.tensor(dense.sizes)._replace(encoding=Compressed.encoding, density=share)


class MapCodes(OnEncoded):
    """A map of the dictionaries. Its operands are scalars, rows, and matrices with the same codes."""

    def __init__(self, op: Cellwise) -> None:
        self.op, self.name = op, f"{op.name} on codes"

    def facts(self, *inputs: Facts) -> Facts:
        return next(facts for facts in inputs if facts.encoding)

    def work(self, result: Facts, *inputs: Facts) -> float:
        return 0

    def text(self, inputs: Sequence[Node], texts: Mapping[Node, str]) -> str:
        return f"on_codes({application(Node(self.op, tuple(inputs), Facts()), texts)})"

    def reference(self, *values: Any) -> Compressed:
        first = next(value for value in values if isinstance(value, Compressed))

        def part(value: Any, at: int) -> Any:
            if isinstance(value, Compressed):
                return value.groups[at].dictionary
            cells = as_dense(value)
            return cells[:, first.groups[at].columns] if np.size(cells) > 1 else cells

        return Compressed(
            first.shape[0],
            [
                Group(group.columns, self.op.on_tensors(*[part(value, at) for value in values]), group.codes)
                for at, group in enumerate(first.groups)
            ],
        )


class PartOfCodes(OnEncoded):
    """A slice, or a gather of whole rows or columns."""

    reads_part = True

    def __init__(self, op: Slice | Gather) -> None:
        self.op, self.name = op, f"{op.name} on codes"

    def facts(self, *inputs: Facts) -> Facts:
        return _compressed(self.op.facts(*inputs), inputs[0].density)

    def work(self, result: Facts, *inputs: Facts) -> float:
        return 0 if isinstance(self.op, Slice) else result.bytes

    def text(self, inputs: Sequence[Node], texts: Mapping[Node, str]) -> str | None:
        return self.op.text(inputs, texts)

    def reference(self, *values: Any) -> Compressed:
        X: Compressed = values[0]
        lines: list[Any] = [slice(None)] * 2
        if isinstance(self.op, Slice):
            lines[:] = window_key(values[1:], self.op.steps)
        else:
            (axis,) = self.op.axes
            lines[axis] = checked(as_dense(values[1]).reshape(-1), X.shape[axis])
        return X[lines[0]].with_columns(np.arange(X.shape[1])[lines[1]])


class BindCodes(OnEncoded):
    """`cbind`, in which a dense part becomes a group with no codes."""

    name = "cbind on codes"

    def facts(self, *inputs: Facts) -> Facts:
        dense = CBIND.facts(*inputs)
        return _compressed(dense, sum([part.bytes for part in inputs]) / dense.bytes)

    def work(self, result: Facts, *inputs: Facts) -> float:
        return 0

    def reference(self, *values: Any) -> Compressed:
        groups, left = list[Group](), 0
        for part in values:
            cols = part.shape[1]
            own = (
                part.groups
                if isinstance(part, Compressed)
                else [Group(np.arange(cols), as_dense(part), None)]
            )
            groups += [Group(group.columns + left, group.dictionary, group.codes) for group in own]
            left += cols
        return Compressed(values[0].shape[0], groups)


class FoldCodes(OnEncoded):
    """The sum, minimum or maximum of each column, from its dictionary and the counts of its codes."""

    def __init__(self, fold: Cellwise) -> None:
        self.by_column = AGGREGATES[fold, Axis.COL]
        self.name = f"{self.by_column.name} on codes"

    def facts(self, *inputs: Facts) -> Facts:
        return Facts.matrix(1, inputs[0].cols)

    def reference(self, *values: Any) -> Dense:
        X: Compressed = values[0]
        result = np.empty((1, X.shape[1]))
        for group in X.groups:
            cells = group.dictionary
            if group.codes:
                counts, cells = group.codes.counts[group.codes.counts > 0], cells[group.codes.counts > 0]
                cells = _exact_multiples(cells, counts) if self.by_column.fold is ADD else cells
            result[:, group.columns] = self.by_column.compute(cells)
        return result


def _exact_multiples(cells: Dense, counts: Cells) -> Dense:
    """Rows that add up to `counts` times each row. A power of two times a double is not rounded."""
    rows, bits = np.nonzero(counts[:, None] >> np.arange(int(counts.max()).bit_length()) & 1)
    with np.errstate(over="ignore"):
        multiples: Dense = np.ldexp(cells[rows], bits[:, None].astype(np.intc))
    return multiples


class MultiplyCodes(EncodedProduct):
    """A product that works on the dictionaries.

    For `X %*% B`, each dictionary is multiplied by its rows of `B`, and a row's codes look its terms up. For
    `t(X) %*% B`, the rows of `B` are added up by code, and each dictionary multiplies those tallies.
    """

    manner, routine = "on codes", Routine("codes.product", 4, takes_encoded=True)

    def work(self, result: Facts, *inputs: Facts) -> float:
        X, B = inputs
        return X.bytes * (1 + B.shape[1] / 8)

    def reference(self, *values: Any) -> Dense:
        return self.compute(values[0], values[1], _look_up, _tally, as_dense)

    def compute(
        self, X: Compressed, B: Any, look_up: LookUp, tally: Tally, decode: Callable[[Any], Dense]
    ) -> Dense:
        require_dense(X.shape[self.flipped], B.shape[1])
        with np.errstate(all="ignore"):
            if isinstance(B, Compressed) or B.shape[1] > WIDEST_ON_CODES:
                return self._by_runs(X, B if isinstance(B, Compressed) else as_dense(B), decode)
            return _crossed(X, as_dense(B), tally) if self.flipped else _multiplied(X, as_dense(B), look_up)

    def _by_runs(self, X: Compressed, B: Any, decode: Callable[[Any], Dense]) -> Dense:
        runs = tiles(*X.shape, max(CELLS_FOR_BLAS, 256 * X.shape[1]))
        if self.flipped:
            sides = ((cells := decode(X[rows]), cells if B is X else decode(B[rows])) for rows in runs)
            total: Dense = reduce(np.add, (left.T @ right for left, right in sides))
            return total
        result = np.empty((X.shape[0], B.shape[1]))
        for rows in runs:
            np.matmul(decode(X[rows]), B, out=result[rows])
        return result


def _multiplied(X: Compressed, B: Dense, look_up: LookUp) -> Dense:
    coded = [group for group in X.groups if group.codes]
    result = np.empty((X.shape[0], B.shape[1]))
    look_up(coded, [group.dictionary @ B[group.columns] for group in coded], result)
    for group in X.groups:
        if group.codes is None:
            result += group.dictionary @ B[group.columns]
    return result


def _crossed(X: Compressed, B: Dense, tally: Tally) -> Dense:
    tallies = iter(tally([group for group in X.groups if group.codes], B))
    result = np.empty((X.shape[1], B.shape[1]))
    for group in X.groups:
        rows = next(tallies) if group.codes else B
        product = group.dictionary.T @ rows
        if group.codes and not np.isfinite(product).all():  # an entry that no row has may be infinite
            occurs = group.codes.counts > 0
            product = group.dictionary[occurs].T @ rows[occurs]
        result[group.columns] = product
    return result


def _look_up(groups: Sequence[Group], tables: Sequence[Cells], result: Dense) -> None:
    result[...] = 0
    for group, table in zip(groups, tables):
        assert group.codes
        result += table.take(group.codes.array, 0)


def _tally(groups: Sequence[Group], B: Dense) -> list[Cells]:
    return [
        np.column_stack([np.bincount(codes.array, column, codes.entries) for column in B.T])
        for codes in filter(None, [group.codes for group in groups])
    ]


BIND_CODES: BindCodes = BindCodes()
