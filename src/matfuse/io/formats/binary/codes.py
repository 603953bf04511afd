"""The codes of a compressed column: for each row, the place of its value in a dictionary."""

from __future__ import annotations

import numpy as np

from matfuse.io.description import Damage
from matfuse.io.formats.binary.sequence_file import Cursor
from matfuse.values.sparse import Indices

ALL_ZERO, BITS, THREE_BYTES = 0, 1, 5
WHOLE_NUMBERS = {2: "u1", 3: "u1", 4: ">u2", 6: ">u4"}


def read_codes(cursor: Cursor, count: int) -> tuple[Indices, int]:
    """So many codes, and the number of values that they are said to choose from."""
    (kind,) = cursor.unpack("b")
    if kind not in (ALL_ZERO, BITS, THREE_BYTES, *WHOLE_NUMBERS):
        raise Damage(f"codes of kind {kind} are damaged, or not supported")
    choices = kind + 1 if kind in (ALL_ZERO, BITS) else cursor.unpack("i")[0]
    if (stored := cursor.unpack("i")[0]) != count:
        raise Damage(f"a compressed column has {stored} codes, not {count}")
    if kind == ALL_ZERO:
        return np.zeros(count, np.uint8), choices
    if kind == BITS:
        return cursor.bits(count), choices
    if kind == THREE_BYTES:
        low, high = cursor.array(">u2", count), cursor.array("u1", count)
        return low + (high.astype(np.int64) << 16), choices
    return cursor.array(WHOLE_NUMBERS[kind], count), choices


def require_within(codes: Indices, choices: int) -> None:
    if len(codes) and codes.max() >= choices:
        raise Damage(f"code {codes.max()} names none of the {choices} values of its dictionary")
