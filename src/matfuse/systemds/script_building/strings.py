"""What a Python string means as an operand.

SystemDS pastes it into the script, so its users write `'"rows"'` for text, and `"TRUE"` or `'list("a", "b")'`
for other constants. A string that would be an error there, such as `"rows"`, is taken as text here.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from matfuse.frontends.dml import syntax
from matfuse.frontends.dml.parser import parse
from matfuse.ops.definition import Definition
from matfuse.support.errors import Error, Source


class Text(str):
    """A string that is never read as DML."""


@lru_cache(maxsize=256)
def constant_in(string: str) -> syntax.Expression | None:
    """The DML expression that a string spells, if that names no variable."""
    try:
        body = parse(Source("", f"x = ({string})")).body
    except Error:
        return None
    match body:
        case (syntax.Assign(value=value),):
            variables = syntax.Name, syntax.Indexed, syntax.Argument
            return (
                None if any(isinstance(part, variables) for part in syntax.subexpressions(value)) else value
            )
    return None


def unquoted(string: str) -> Text:
    """What a DML string literal holds. Any other string is its own text."""
    literal = constant_in(string) if string.startswith(("'", '"')) else None
    return Text(literal.value if isinstance(literal, syntax.Literal) else string)


def with_text_kept(op: Definition, options: Mapping[str, Any]) -> dict[str, Any]:
    """An option that the operator takes as a string is text, unless it spells a list: `list("NA")`."""
    textual = {parameter.name for parameter in op.parameters if str in parameter.types}

    def is_text(name: str, value: Any) -> bool:
        return name in textual and isinstance(value, str) and not value.lstrip().startswith(("list(", "["))

    return {name: unquoted(value) if is_text(name, value) else value for name, value in options.items()}


def quoted(text: str) -> str:
    """A literal for text without backslashes, which DML's literals cannot hold singly."""
    return '"' + text.replace('"', '\\"').replace("\n", "\\n").replace("\r", "\\r") + '"'
