"""Disguised missing values: cells, such as `99999` among names, that look unlike most of their column.

A cell's pattern has a symbol for each character's class, so `Ab 12` is `ul_99`. Patterns are made coarser
step by step, until one of them is shared by enough of the column. All other cells are then replaced.
"""

from __future__ import annotations

import re
from collections import Counter

import numpy as np
import pyarrow.compute as pc

from matfuse.ops.library.frames.java.values import as_units
from matfuse.values.frame import Column, Frame
from matfuse.values.frame_cells import as_text, whole

COARSENINGS = (
    ("", ""),
    (r"(.)\1+", r"\1"),  # the length of a run no longer counts
    (r"[ul]+", "a"),  # nor does case
    (r"(9)[9.]+|\.", r"\1"),  # nor do points, so a decimal is a number
    (r"(a)[a_]+|_", r"\1"),  # nor spaces, so several words are a word
)


def replace_disguised(frame: Frame, threshold: float, replacement: str) -> Frame:
    def replaced(column: Column) -> Column:
        cells = whole(as_text(column))
        coded = cells.fill_null("NULL").dictionary_encode()
        codes = coded.indices.to_numpy()
        is_odd = _are_odd(coded.dictionary.to_pylist(), np.bincount(codes).tolist(), threshold)
        if not any(is_odd):
            return column
        return Column.of(column.name, "STRING", pc.if_else(np.array(is_odd)[codes], replacement, cells))

    return Frame(map(replaced, frame.columns), frame.shape[0])


def _are_odd(values: list[str], counts: list[int], threshold: float) -> list[bool]:
    patterns = ["".join(map(_class_of, as_units(value))) for value in values]
    for fine, coarse in COARSENINGS if values else ():
        coarser = {pattern: re.sub(fine, coarse, pattern) for pattern in set(patterns)}
        patterns = [coarser[pattern] for pattern in patterns]
        totals: Counter[str] = Counter()
        for pattern, count in zip(patterns, counts):
            totals[pattern] += count
        [(commonest, total)] = totals.most_common(1)
        if total / totals.total() > threshold:
            return [pattern != commonest for pattern in patterns]
    return []


def _class_of(character: str) -> str:
    if character.isdecimal():
        return "9"
    if character.islower() or character.isupper():
        return "l" if character.islower() else "u"
    return "_" if character == " " else character if character in ".-" else "?"
