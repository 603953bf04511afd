"""Java's `hashCode` for whole columns, so that hashed features agree with SystemDS's."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from matfuse.values.frame_cells import TEXTS

TRUE_HASH, FALSE_HASH = 1231, 1237


def hash_codes(cells: Any, type: str) -> NDArray[np.int32]:
    """For an Arrow array without nulls."""
    if type in TEXTS:
        return string_hashes(cells.to_pylist())
    values = cells.to_numpy(zero_copy_only=False)
    if cells.type == pa.bool_():
        return np.where(values, TRUE_HASH, FALSE_HASH).astype(np.int32)
    if values.itemsize == 4:
        return values.view(np.int32)  # type: ignore[no-any-return]
    bits = values.view(np.uint64)
    return (bits ^ (bits >> 32)).astype(np.int32)  # type: ignore[no-any-return]


def string_hashes(texts: list[str]) -> NDArray[np.int32]:
    """The sum of `unit * 31 ** (units after it)` over each string's UTF-16 units, modulo 2 ** 32."""
    encoded = [text.encode("utf-16-le") for text in texts]
    lengths = np.fromiter(map(len, encoded), np.int64, len(encoded)) // 2
    units, ends = np.frombuffer(b"".join(encoded), "<u2"), np.cumsum(lengths)
    powers = np.cumprod(np.append(1, np.full(lengths.max(initial=0), 31)), dtype=np.uint32)
    terms = units * powers[np.repeat(ends, lengths) - 1 - np.arange(len(units))]
    sums = np.append(np.uint32(0), np.cumsum(terms, dtype=np.uint32))
    return (sums[ends] - sums[ends - lengths]).view(np.int32)  # type: ignore[no-any-return]
