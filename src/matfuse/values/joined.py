"""The result of `rbind` or `cbind`, with the copying put off, since its parts may have been seen before."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

from matfuse.values import lineage
from matfuse.values.encoded import Encoded, decoded
from matfuse.values.sparse import Cells

Part: TypeAlias = "Cells | Joined"


class Joined(Encoded):
    """Dense parts, one after another along `axis`.

    join        copies dense parts into one matrix
    on_outcome  tells its maker whether a product has gained by the parts
    """

    encoding = "joined"

    def __init__(
        self, parts: Sequence[Part], axis: int, join: Callable[..., Cells], on_outcome: Callable[[bool], None]
    ) -> None:
        self.parts, self.axis, self._on_outcome = tuple(parts), axis, on_outcome
        self.bounds = (0, *accumulate([part.shape[axis] for part in parts]))
        rows, cols = parts[0].shape
        self.shape = (rows, self.bounds[-1]) if axis else (self.bounds[-1], cols)
        self.depth: int = 1 + max([part.depth if isinstance(part, Joined) else 0 for part in parts])
        self._join, self._is_judged = join, False
        self._dense: Cells | None = None

    def like(self, parts: Sequence[Part]) -> Joined:
        return Joined(parts, self.axis, self._join, self._on_outcome)

    def note_outcome(self, has_gained: bool) -> None:
        """Of putting the copy off. Only the first loss counts."""
        if has_gained or not self._is_judged:
            self._on_outcome(has_gained)
        self._is_judged = True
        for part in self.parts:
            if isinstance(part, Joined):
                part.note_outcome(has_gained)

    def spans(self) -> list[slice]:
        return [slice(start, stop) for start, stop in pairwise(self.bounds)]

    def to_dense(self) -> Cells:
        if (dense := self._dense) is None:
            self.note_outcome(has_gained=False)
            dense = self._dense = self._join(*map(decoded, self.parts))
            self.parts = self._within(dense).parts
        return dense

    def _within(self, cells: Cells) -> Joined:
        """With views of a copy for its parts, so that the cells are not held twice."""
        parts: list[Part] = []
        for part, span in zip(self.parts, self.spans()):
            view = cells[:, span] if self.axis else cells[span]
            parts.append(part._within(view) if isinstance(part, Joined) else view)
            lineage.inherit(parts[-1], part)
        return self.like(parts)

    def __reduce__(self) -> Any:
        return self.to_dense().__reduce__()

    def __repr__(self) -> str:
        return f"<{self.shape[0]} x {self.shape[1]} matrix in {len(self.parts)} parts>"
