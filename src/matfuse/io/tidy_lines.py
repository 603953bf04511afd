"""Lines such as `12 7 0.25`, with one space between fields, as columns.

Arrow's CSV reader takes longer to split these than to convert them. So NumPy finds the line ends and reads
the counts that open each line, and Arrow converts the rest of the line where it lies.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from matfuse.values.sparse import Doubles, Indices

WORD = 8  # bytes, and so digits that are read at once
MOST_WORDS = 3  # of one count
ZERO_IN_EACH_BYTE = np.uint64(int.from_bytes(b"0" * WORD))
POWERS_OF_TEN = 10 ** np.arange(WORD + 1, dtype=np.uint64)
EVERY_OTHER = bytes([0b01010101])


def columns_of(text: bytes, types: list[Any]) -> list[Any]:
    """A vector for each of NumPy's `types`, of which only the last may be float64.

    Raises `ValueError` unless every line is tidy and whole.
    """
    if not text or text.isspace():
        return [np.empty(0, type) for type in types]
    text += b"\n" * (not text.endswith(b"\n")) + bytes(2 * WORD)
    characters = np.frombuffer(text, np.uint8)
    ends = np.flatnonzero(characters == ord("\n"))
    cursors = np.append(0, ends[:-1] + 1)
    if b"\r" in text:
        ends -= characters[ends - 1] == ord("\r")
    columns: list[Any] = []
    for type in types:
        if columns:
            if (characters.take(cursors) != ord(" ")).any():
                raise ValueError("a count is not followed by a space")
            cursors += 1
        if type is np.float64:
            return [*columns, _doubles(text, cursors, ends)]
        columns.append(_counts(text, cursors, type))
    if (cursors != ends).any():
        raise ValueError("a line goes on after its last count")
    return columns


def _doubles(text: bytes, starts: Indices, stops: Indices) -> Doubles:
    import pyarrow as pa

    # Arrow's strings adjoin, so what lies between two fields is a string too, marked as null.
    offsets = np.empty(2 * len(starts), np.int64)
    offsets[::2], offsets[1::2] = starts, stops
    buffers = [EVERY_OTHER * (len(starts) // 4 + 1), offsets, text]
    fields = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, list(map(pa.py_buffer, buffers)))
    return np.frombuffer(fields.cast(pa.float64()).buffers()[1], np.float64, len(fields))[::2].copy()


def _counts(text: bytes, cursors: Indices, type: Any) -> Any:
    """The whole numbers at the cursors, which move past them."""
    counts, lengths = _leading_digits(text, cursors)
    if not lengths.all():
        raise ValueError("a field does not start with a digit")
    for _ in range(MOST_WORDS - 1):
        if lengths.max() < WORD:
            break
        more, lengths = _leading_digits(text, cursors)
        scales = POWERS_OF_TEN.take(lengths)
        has_wrapped = (counts * scales.astype(float)).max() > 1e19
        counts = counts * scales + more
        if has_wrapped or counts.max() > np.iinfo(type).max:
            raise ValueError("a count is too large")
    return counts.astype(type)


def _leading_digits(text: bytes, cursors: Indices) -> tuple[Any, Any]:
    """The value and the number of the digits at each cursor, up to a word of them. The cursors move on."""
    words = _words_at(text, cursors)
    words ^= ZERO_IN_EACH_BYTE
    others = (words.view(np.uint8) > 9).view("<u8")
    bits = np.bitwise_count((others - 1) & ~others)  # below the first byte that is no digit
    words <<= 8 * WORD - bits  # that byte and all later ones leave, and zeros lead the digits
    # Neighbours join as 10a + b, then 100a + b, then 10000a + b: each step is a product and a shift.
    for digits in (1, 2, 4):
        pairs = words.view(f"<u{2 * digits}")
        pairs *= 1 + (10**digits << 8 * digits)
        pairs >>= 8 * digits
    cursors += (lengths := bits // 8)
    return words, lengths


def _words_at(text: bytes, places: Indices) -> Any:
    """Each from the two aligned words that it spans, which takes half as long as NumPy's unaligned read."""
    aligned = np.frombuffer(text, "<u8", len(text) // WORD)
    at, bits = places >> 3, ((places & 7) << 3).view(np.uint64)
    words, following = aligned.take(at), aligned[1:].take(at)
    words >>= bits
    following <<= 8 * WORD - bits
    words |= following
    return words
