"""DML's list: a sequence of any values, which may all have names."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from matfuse.support.errors import BoundsError, did_you_mean
from matfuse.values.encoded import Encoded, decoded
from matfuse.values.kinds import Structured, Value


class DmlList(Structured):
    """Never changes once made. Positions here count from 0.

    Only what hands elements on reads `stored`, in which a matrix may be encoded. All else reads `items`.
    """

    kind = "list"

    def __init__(self, items: Iterable[Value] = (), names: Iterable[str] | None = None) -> None:
        self.stored = tuple(items)
        self.names = None if names is None else tuple(names)

    @property
    def items(self) -> tuple[Value, ...]:
        is_plain = not any(isinstance(item, Encoded) for item in self.stored)
        return self.stored if is_plain else tuple(map(decoded, self.stored))

    def __len__(self) -> int:
        return len(self.stored)

    def __iter__(self) -> Iterator[Value]:
        return iter(self.items)

    def position_of(self, name: str) -> int:
        if not self.names:
            raise BoundsError(f"the list has no element `{name}`", label="its elements have no names")
        if name not in self.names:
            hint = did_you_mean(name, self.names) or f"its names are {', '.join(self.names)}"
            raise BoundsError(f"the list has no element `{name}`", hint=hint)
        return self.names.index(name)

    def part(self, start: int, stop: int) -> DmlList:
        return DmlList(self.stored[start:stop], self.names and self.names[start:stop])

    def __add__(self, other: DmlList) -> DmlList:
        """Both lists' elements. If only one has names, the other's are empty."""
        if not (self.names or other.names):
            return DmlList(self.stored + other.stored)
        names = [name for side in (self, other) for name in side.names or [""] * len(side)]
        return DmlList(self.stored + other.stored, names)

    def __repr__(self) -> str:
        return f"<list of {len(self)}>"
