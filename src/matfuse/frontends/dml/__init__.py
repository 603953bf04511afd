"""The DML front end: text to tokens, to a syntax tree, to the IR."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from matfuse.frontends.dml.parser import parse
from matfuse.frontends.dml.program import Translation
from matfuse.ir import Program
from matfuse.support.errors import Source
from matfuse.values import Scalar

__all__ = ["translate"]


def translate(
    text: str,
    name: str = "<script>",
    *,
    arguments: Mapping[str, Scalar] = {},
    inputs: Iterable[str] = (),
    path: Sequence[str] = (),
) -> Program:
    """The program that a script stands for.

    `arguments` gives `$name` and `$1`, without the dollar; `inputs` names the variables set before it
    starts; `path` lists folders and jars to search for functions, ahead of those in `MATFUSE_PATH`.
    """
    return Translation(parse(Source(name, text)), arguments, path).program(inputs)
