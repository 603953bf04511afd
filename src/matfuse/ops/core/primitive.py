"""What the primitives with parameters share."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Self

from matfuse.ops.definition import Builtin
from matfuse.ops.signature import Parameter


class Interned(type):
    """Equal arguments give the very same operator, so that operators compare by identity, as nodes do."""

    def __init__(cls, *definition: Any) -> None:
        super().__init__(*definition)
        cls._instances: dict[tuple[Hashable, ...], Any] = {}

    def __call__(cls, *arguments: Hashable) -> Any:
        if (known := cls._instances.get(arguments)) is None:
            known = super().__call__(*arguments)
            known.arguments = arguments
            known = cls._instances.setdefault(arguments, known)
        return known


class Primitive(Builtin, metaclass=Interned):
    """Its parameters, such as axes, say how it indexes. Sizes and offsets are inputs, which may vary."""

    arguments: tuple[Hashable, ...]
    parameters: tuple[Parameter, ...] = (Parameter.of("operands", repeats=True),)
    doc = ""

    def called(self, name: str, doc: str) -> Self:
        """The same operator, which DML can now call by this name."""
        self.name, self.doc = name, doc
        self.register([name])
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.arguments
