"""Which cells of its operands a cell of an operator's result reads."""

from __future__ import annotations

from collections.abc import Container
from typing import Any, NamedTuple

WHOLE = "_"
LETTERS = "ijklmnopqrstuvwxyzabcdefghIJKLMNOPQRSTUVWXYZABCDEFGH0123456789#$"  # for NumPy's 64 axes


def word(rank: int, whole: Container[int]) -> str:
    """A letter for each axis, and `WHOLE` for those in `whole`."""
    return "".join([WHOLE if axis in whole else LETTERS[axis] for axis in range(rank)])


class IndexMaps(NamedTuple):
    """A word for each input and for the result, with a letter for each axis, as in `einsum`.

    Axes with one letter are indexed together, except that an axis of size 1 broadcasts. A letter that the
    result lacks is reduced. Along an axis marked `WHOLE`, a cell of the result may depend on any position.
    A scalar or an option has the empty word.

    So a product is `("ik", "kj"), "ij"`, a transpose `("ij",), "ji"`, and a sort of each row `("i_",), "i_"`.
    """

    inputs: tuple[str, ...]
    output: str
    combine: Any = None  # the cellwise operator that joins the results for two runs of a reduced axis

    def __str__(self) -> str:
        return f"{','.join(filter(None, self.inputs))}->{self.output}"
