"""Dense matrices whose cells are held in another form: compressed, or as parts that are not joined yet."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from matfuse.values.kinds import Structured, Value
from matfuse.values.sparse import Cells


class Encoded(Structured):
    """A variable or a list may hold one. A block reads it through `DECODE`, so few operators ever see one."""

    kind = "matrix"

    def to_dense(self) -> Cells:
        raise NotImplementedError


def decoded(value: Any) -> Any:
    return value.to_dense() if isinstance(value, Encoded) else value


def decode_variables(variables: dict[str, Value], names: Iterable[str]) -> None:
    for name in names:
        if isinstance(value := variables.get(name), Encoded):
            variables[name] = value.to_dense()
