"""Splitting documents into words or n-grams, and listing those by position, count or hash."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from matfuse.ops.library.frames.hashing import string_hashes
from matfuse.ops.library.frames.specs import checked_object, choice, flag, parse_object, whole_number
from matfuse.support.errors import ArgumentError
from matfuse.values import require_memory
from matfuse.values.frame import Column, Frame, default_names
from matfuse.values.frame_cells import as_text

Token = tuple[int, str]  # its first character, from 1, and its text

KEYS = ("algo", "algo_params", "out", "out_params", "id_cols", "tokenize_col", "format_wide", "apply_padding")
FEATURES = 1 << 20
# For each kind of output: the types of its two columns, and the row that pads a short document.
OUTPUTS: dict[str, tuple[tuple[str, str], tuple[Any, Any]]] = {
    "position": (("INT64", "STRING"), (-1, "")),
    "count": (("STRING", "INT64"), ("", -1)),
    "hash": (("INT64", "INT64"), (0, 0)),
}


def tokenize(documents: Frame, text: str, most: int) -> Frame:
    spec = parse_object(text, KEYS)
    count, cols = documents.shape
    out = choice(spec.get("out"), OUTPUTS, "a value of `out`")
    options = checked_object(spec.get("out_params", {}), ("sort_alpha", "num_features"), "`out_params`")
    is_wide, is_padded = (flag(spec.get(key, False), key) for key in ("format_wide", "apply_padding"))
    if not isinstance(spec.get("id_cols"), list):
        raise ArgumentError("the spec needs `id_cols`, a list of column numbers")
    ids = [documents.columns[whole_number(id, "each of `id_cols`", cols) - 1] for id in spec["id_cols"]]
    texts = as_text(documents.columns[whole_number(spec.get("tokenize_col"), "`tokenize_col`", cols) - 1])
    whole_number(most, "`max_tokens`")
    if is_wide or is_padded:
        require_memory(100 * (count + 1) * most, f"{most} tokens for each of {count} documents")
    if is_wide and out == "count":
        raise ArgumentError("counts have no wide format", hint='try "out": "hash"')

    split, summarise = _splitter(spec), _summariser(out, options)
    listed = [summarise(list(split(document or ""))) for document in texts.to_pylist()]
    types, padding = OUTPUTS[out]
    if is_wide:
        # A column for each position or for each hash.
        found = [dict(rows) if out == "hash" else dict(enumerate((t for _, t in rows), 1)) for rows in listed]
        blank = padding[1] if is_padded or out == "hash" else None
        added = [Column.of("", types[1], [row.get(at + 1, blank) for row in found]) for at in range(most)]
    else:
        listed = [rows[:most] + [padding] * (is_padded * (most - len(rows))) for rows in listed]
        owners = np.repeat(np.arange(count), [len(rows) for rows in listed])
        ids = [column._replace(cells=column.cells.take(owners)) for column in ids]
        added = [
            Column.of("", type, [row[at] for rows in listed for row in rows]) for at, type in enumerate(types)
        ]
    return Frame([*ids, *added]).named(default_names(len(ids) + len(added)))


def _splitter(spec: dict[str, Any]) -> Callable[[str], Iterator[Token]]:
    keys = ("regex", "min_gram", "max_gram", "ngram_type")
    options = checked_object(spec.get("algo_params", {}), keys, "`algo_params`")
    try:
        separator = re.compile(str(options.get("regex", r"\s+")), re.ASCII)
    except (re.error, ValueError, OverflowError, RecursionError) as fault:
        raise ArgumentError(f"`regex` is not a regular expression of Python's kind: {fault}") from None

    def words(document: str) -> Iterator[Token]:
        start = 0
        for stop, after in [*(gap.span() for gap in separator.finditer(document)), (len(document), 0)]:
            if stop > start:
                yield start + 1, document[start:stop]
            start = after

    if choice(spec.get("algo"), ("split", "ngram"), "a value of `algo`") == "split":
        return words
    least, most = (
        whole_number(options.get(key, n), f"`{key}`") for key, n in (("min_gram", 1), ("max_gram", 2))
    )

    def runs_of_characters(document: str) -> Iterator[Token]:
        for start, word in words(document):
            for n in range(least, min(most, len(word)) + 1):
                yield from ((start + at, word[at : at + n]) for at in range(len(word) - n + 1))

    def runs_of_words(document: str) -> Iterator[Token]:
        found = list(words(document))
        for n in range(least, min(most, len(found)) + 1):
            for at in range(len(found) - n + 1):
                joined = "', '".join(word for _, word in found[at : at + n])
                yield found[at][0], joined if n == 1 else f"\"('{joined}')\""

    unit = choice(
        str(options.get("ngram_type", "document")).lower(), ("document", "token"), "an `ngram_type`"
    )
    return runs_of_words if unit == "document" else runs_of_characters


def _summariser(out: str, options: dict[str, Any]) -> Callable[[list[Token]], list[tuple[Any, Any]]]:
    is_sorted = flag(options.get("sort_alpha", False), "sort_alpha")
    features = whole_number(options.get("num_features", FEATURES), "`num_features`")

    def counts(tokens: list[Token]) -> list[tuple[Any, Any]]:
        counted = Counter(text for _, text in tokens).items()
        return sorted(counted) if is_sorted else list(counted)

    def hashes(tokens: list[Token]) -> list[tuple[Any, Any]]:
        return sorted(Counter((string_hashes([text for _, text in tokens]) % features + 1).tolist()).items())

    return counts if out == "count" else hashes if out == "hash" else list
