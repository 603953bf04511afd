"""Writing a Python function line by line, for work that is repeated too often to be interpreted."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any


class FunctionText:
    """Its lines hold only names that we make. Values reach it as globals, so no user's text is compiled."""

    def __init__(self, name: str, parameters: str, **values: Any) -> None:
        self.name, self.parameters = name, parameters
        self.globals = {"__name__": __name__, **values}  # so that its frames are not taken for the user's
        self.lines: list[str] = []

    def constant(self, value: Any) -> str:
        self.globals[name := f"k{len(self.globals)}"] = value
        return name

    def function(self, body: Sequence[str] | None = None) -> Any:
        """With its own lines as the body, unless another is given. That starts on line 2."""
        source = "\n ".join([f"def {self.name}({self.parameters}):", *(body or self.lines)])
        # A copy of the code, since Python specialises that to one set of globals.
        return FunctionType(_compiled(source, self.name).replace(), self.globals)


def tuple_text(items: Sequence[str]) -> str:
    return f"({''.join([f'{item}, ' for item in items])})"


@lru_cache(maxsize=256)
def _compiled(source: str, name: str) -> CodeType:
    """A new shape seldom changes the text, and compiling it takes 0.1 ms or more."""
    code: CodeType = compile(source, f"<matfuse {name}>", "exec").co_consts[0]
    return code
