"""The steps that may leave their result encoded. An operator's `encoder` names a method of `Site`.

They serve only where no step of the block reads the result, since a reader must be compiled for the encoding.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from matfuse.compiler import specialise
from matfuse.compiler.reuse.history import CURRENT
from matfuse.ir.facts import FLOAT64
from matfuse.ops.core.concat import ACROSS, CBIND, DOWN, RBIND, Concat
from matfuse.ops.signature import Parameter, facts_of
from matfuse.plan import placement
from matfuse.support import settings
from matfuse.support.errors import Span
from matfuse.values import Dense, Value
from matfuse.values.joined import Joined, Part
from matfuse.values.lists import DmlList

MOST_PARTS = {DOWN: 256, ACROSS: 16}  # a product has a block for each pair of parts that lie side by side
DEEPEST_JOIN = 3
UNJUDGED_TRY = 1 / 16  # what a join counts for until it is multiplied or copied
COLUMNS_BESIDE_LABELS = 32  # a long vector counts as large, since it may be multiplied by a matrix in parts
MOST_TRIES = 3  # joins in a row that are put off, though no product gains by it


class Site:
    """One step of one plan. `plain` gives its result as usual."""

    def __init__(self, op: Any, plain: Callable[..., Value], span: Span | None, is_in_loop: bool) -> None:
        self.op, self.plain, self.is_in_loop = op, plain, is_in_loop
        self.place = span or self  # the same for each plan of a block whose shapes change

    def compress(self, X: Any) -> Value:
        from matfuse.compiler.compressing import compressed_if_it_pays

        return compressed_if_it_pays(X) if is_local_dense(X) else X

    def read(self, *values: Value) -> Value:
        from matfuse.compiler.compressed_reads import read_compressed

        self.op.facts(*map(facts_of, values))
        return read_compressed([*map(Parameter.convert, self.op.parameters, values)]) or self.plain(*values)

    def element(self, L: DmlList) -> Value:
        from matfuse.ops.library.lists import stored_matrix

        return stored_matrix(L) if isinstance(L, DmlList) else self.plain(L)

    def concat(self, *parts: Value) -> Value:
        return self._joined(self.op, parts) or self.plain(*parts)

    def rbind_list(self, L: Value) -> Value:
        return (isinstance(L, DmlList) and self._joined(RBIND, L.stored)) or self.plain(L)

    def cbind_list(self, L: Value) -> Value:
        return (isinstance(L, DmlList) and self._joined(CBIND, L.stored)) or self.plain(L)

    def _joined(self, op: Concat, values: Sequence[Any]) -> Joined | None:
        history = CURRENT.get()
        if history is None or not all(is_local_dense(each) or isinstance(each, Joined) for each in values):
            return None
        parts: list[Part] = []
        for each in values:
            parts += each.parts if isinstance(each, Joined) and each.axis == op.axis else [each]
        parts = [part for part in parts if 0 not in part.shape]
        if not 1 < len(parts) <= MOST_PARTS[op.axis] or len({x.shape[1 - op.axis] for x in values}) > 1:
            return None
        in_vain = history.joins_in_vain

        def note_outcome(has_gained: bool) -> None:
            if has_gained:
                in_vain.clear(self.place)
            else:
                in_vain.add(self.place, 1)

        joined = Joined(parts, op.axis, partial(_concatenated, op), note_outcome)
        (rows, cols), room = joined.shape, placement.DRIVER_SHARE * settings.current().memory
        is_large = rows * max(cols, COLUMNS_BESIDE_LABELS) >= specialise.FEWEST_JOINED_CELLS
        if rows < cols or not is_large or 16 * rows * cols > room:
            return None
        # Only work that is repeated can find parts that it has seen before.
        is_repeated = self.is_in_loop or history.joins.add(self.place, 1) > 1
        if not is_repeated or joined.depth > DEEPEST_JOIN:
            return None
        return joined if in_vain.add(self.place, UNJUDGED_TRY) <= MOST_TRIES else None


def is_local_dense(X: Value) -> bool:
    return type(X) is np.ndarray and X.ndim == 2 and X.dtype == FLOAT64


def _concatenated(op: Concat, *parts: Dense) -> Any:
    from matfuse.backends.cpu.routines import copying

    return copying.concat(op, *parts)
