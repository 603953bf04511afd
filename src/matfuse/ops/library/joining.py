"""What `cbind`, `rbind` and `append` do with lists and strings."""

import numpy as np

from matfuse.ops.core.concat import CBIND, RBIND, Concat
from matfuse.ops.definition import operator
from matfuse.ops.library.lists import APPEND
from matfuse.ops.signature import describe, facts_of
from matfuse.support.errors import ArgumentError
from matfuse.values import Matrix, Scalar, Value
from matfuse.values.lists import DmlList
from matfuse.values.text import format_scalar

CBIND.register(["append"])


def _join_list(L: DmlList, op: Concat) -> Matrix:
    for position, item in enumerate(L, 1):
        if not facts_of(item).is_matrix:
            given = describe(facts_of(item))
            raise ArgumentError(f"`{op.name}` joins matrices, and element {position} of the list is {given}")
    return op.reference(*L) if len(L) else np.empty((0, 0))


@operator("cbind", distributed="rectangles.bind_list", encoder="cbind_list")
def CBIND_LIST(L: DmlList) -> Matrix:
    """The matrices in a list, side by side."""
    return _join_list(L, CBIND)


@operator("rbind", distributed="rectangles.bind_list", encoder="rbind_list")
def RBIND_LIST(L: DmlList) -> Matrix:
    """The matrices in a list, one below another."""
    return _join_list(L, RBIND)


@operator("append", "cbind")
def APPEND_LINE(text: str, line: Scalar, *more: Scalar) -> str:
    """Strings joined by line breaks."""
    return "\n".join(map(format_scalar, (text, line, *more)))


@operator("cbind", "rbind", reads_cells=False)
def BIND_ELEMENT(L: DmlList, item: Value) -> DmlList:
    """A list with one more element, as `append` gives."""
    longer: DmlList = APPEND(L, item)
    return longer
