"""Converting whole columns between a frame's types, and to and from text."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matfuse.support.errors import ArgumentError
from matfuse.values.frame import ARROW_TYPES, Column
from matfuse.values.sparse import Doubles
from matfuse.values.spellings import MARK, MISSING, NUMBER, quoted

TEXTS = ("STRING", "CHARACTER")
INTEGERS = ("INT32", "INT64")
FLOATS = ("FP32", "FP64")
TYPE_ALIASES = {"INT": "INT64", "INTEGER": "INT64", "LONG": "INT64", "DOUBLE": "FP64", "FLOAT": "FP32"}
TYPE_ALIASES |= {"BOOL": "BOOLEAN", "CHAR": "CHARACTER"} | dict.fromkeys(
    ["HASH32", "HASH64", "UNKNOWN"], "STRING"
)

TRUE, FALSE = ("true", "t"), ("false", "f")
WANTED = {"BOOLEAN": "TRUE or FALSE", "CHARACTER": "a single character", "FP64": "a number"}
WANTED |= {"FP32": "a number", "INT64": "a whole number of 64 bits", "INT32": "a whole number of 32 bits"}


class UnfitCell(Exception):
    """The first cell, counting from 0, that a type cannot hold."""

    def __init__(self, row: int, text: str, type: str) -> None:
        super().__init__(f"{quoted(text)} is not {WANTED[type]}")
        self.row, self.text = row, text


def type_named(name: str) -> str:
    word = name.partition(MARK)[0].strip().upper()
    if TYPE_ALIASES.get(word, word) not in ARROW_TYPES:
        raise ArgumentError(
            f"{quoted(name)} is not a column type", hint=f"the types are {', '.join(ARROW_TYPES)}"
        )
    return TYPE_ALIASES.get(word, word)


def arrow_type(type: str) -> Any:
    return pa.type_for_alias(ARROW_TYPES[type])


def widest(types: Iterable[str]) -> str:
    """The narrowest type that holds the values of all of these."""
    distinct = set(types)
    if len(distinct) == 1:
        return distinct.pop()
    if distinct & set(TEXTS):
        return "STRING"
    return "FP64" if distinct & set(FLOATS) else "INT64" if "INT64" in distinct else "INT32"


def whole(cells: Any) -> Any:
    """The cells as one array."""
    if not isinstance(cells, pa.ChunkedArray):
        return cells
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()


def convert(column: Column, type: str, first_row: int = 0) -> Column:
    """The column as another type. Fractions are cut off; other cells that do not fit are an error."""
    try:
        return column if column.type == type else Column.of(column.name, type, _converted(column, type))
    except UnfitCell as unfit:
        row = first_row + unfit.row + 1
        hint = None
        if row == 1 and re.fullmatch("C[0-9]+", column.name):
            hint = "if the file's first line names the columns, read it with header=TRUE"
        elif column.type in TEXTS and type in FLOATS:
            hint = "transformencode codes text as numbers, for the columns under `recode` or `dummycode`"
        raise ArgumentError(f"in row {row} of column `{column.name}`, {unfit}", hint=hint) from None


def as_doubles(column: Column) -> Doubles:
    """The cells as numbers, and NaN for null."""
    doubles: Doubles = whole(convert(column, "FP64").cells).to_numpy(zero_copy_only=False)
    return doubles


def as_text(column: Column) -> Any:
    """The cells as Java prints them: `10.0`, `true`. Null stays null."""
    if column.type not in FLOATS:
        return column.cells.cast(pa.string())
    cells = whole(column.cells)
    text = format_doubles(cells.to_numpy(zero_copy_only=False))
    return pc.if_else(cells.is_valid(), text, None) if cells.null_count else text


def parse(text: Any, type: str, missing: tuple[str, ...] = MISSING) -> Any:
    """Arrow strings as a type. Raises `UnfitCell`."""
    if type == "STRING":
        return text
    if type in FLOATS or (type in INTEGERS and pc.all(pc.ascii_is_decimal(text)).as_py()):
        with suppress(pa.ArrowInvalid):  # otherwise look closer
            return text.cast(arrow_type(type))
    _require(fits(text, type, missing), text, type)
    if type == "CHARACTER":
        return text
    words = _numerals(text, missing)
    if type in FLOATS:
        return words.cast(arrow_type(type))
    numbers = words.cast(pa.float64())
    numbers = pc.if_else(pc.is_nan(numbers), None, numbers)
    if type != "INT64":
        return numbers.cast(arrow_type(type))
    # Doubles lose the last digits of long integers.
    is_exact = pc.match_substring_regex(words, r"^-?[0-9]+$")
    exact = pc.if_else(is_exact, words, None).cast(pa.int64())
    return pc.if_else(is_exact, exact, numbers.cast(pa.int64(), safe=False))


def fits(text: Any, type: str, missing: tuple[str, ...] = MISSING) -> Any:
    """Which of the Arrow strings the type can hold. Any type holds null."""
    if type in TEXTS:
        return pc.or_(pc.equal(pc.utf8_length(text), 1), type == "STRING").fill_null(True)
    words = _numerals(text, missing)
    is_number = pc.match_substring_regex(words, NUMBER).fill_null(True)
    if type in FLOATS:
        return is_number
    numbers = pc.if_else(is_number, words, None).cast(pa.float64())
    if type == "BOOLEAN":
        is_held = pc.or_(pc.equal(numbers, 0), pc.equal(numbers, 1))
    else:
        is_held = pc.and_(pc.equal(numbers, pc.trunc(numbers)), _in_range(numbers, type))
    if type == "INT64":
        # Near the ends of the range a double cannot tell, so the digits decide.
        digits = pc.ascii_ltrim(words, "-0")
        is_long = pc.match_substring_regex(words, r"^-?0*[1-9][0-9]{18}$")
        largest = pc.if_else(pc.starts_with(words, "-"), str(2**63), str(2**63 - 1))
        is_held = pc.if_else(is_long, pc.less_equal(digits, largest), is_held)
    return pc.and_(is_number, pc.or_(is_held, pc.is_nan(numbers)).fill_null(True))


def _numerals(text: Any, missing: tuple[str, ...]) -> Any:
    """The strings, with the other ways to write a number or to miss one made plain."""
    words = pc.ascii_lower(pc.utf8_trim_whitespace(text))
    words = pc.if_else(pc.is_in(words, pa.array(missing, pa.string())), None, words)
    for spellings, digit in ((TRUE, "1"), (FALSE, "0")):
        words = pc.if_else(pc.is_in(words, pa.array(spellings)), digit, words)
    words = pc.replace_substring(words, "\N{MINUS SIGN}", "-")
    is_signed = pc.any(pc.starts_with(words, "+")).as_py()
    return pc.replace_substring_regex(words, r"^\+([^-+])", r"\1") if is_signed else words


def format_doubles(numbers: Doubles) -> Any:
    """`values.text.format_double` for a whole vector, as Arrow strings."""
    text = pa.array(numbers).cast(pa.string())
    size = np.abs(numbers)
    with np.errstate(invalid="ignore"):
        plain = ((size >= 1e-3) & (size < 1e7)) | (size == 0)
        integral = plain & (numbers == np.trunc(numbers))
    if integral.any():
        text = pc.binary_join_element_wise(text, pc.if_else(integral, ".0", ""), "")
    if not plain.all():
        text = pc.replace_with_mask(text, pa.array(~plain), _scientific(numbers[~plain]))
    return text


def _scientific(numbers: Doubles) -> Any:
    size = np.abs(numbers)
    mantissas = pc.list_element(pc.split_pattern(pa.array(size).cast(pa.string()), "e"), 0)
    digits = pc.ascii_rpad(pc.ascii_trim(pc.replace_substring(mantissas, ".", ""), "0"), 2, "0")
    powers = np.searchsorted(_powers_of_ten(numbers.dtype), size, "right") - 325
    signs = pc.if_else(numbers < 0, "-", "")
    pointed = pc.binary_replace_slice(digits, 1, 1, ".")
    text = pc.binary_join_element_wise(signs, pointed, "E", pa.array(powers).cast(pa.string()), "")
    text = pc.if_else(np.isinf(numbers), pc.binary_join_element_wise(signs, "Infinity", ""), text)
    return pc.if_else(np.isnan(numbers), "NaN", text)


@cache
def _powers_of_ten(dtype: np.dtype[Any]) -> Doubles:
    with np.errstate(over="ignore"):
        return np.array([float(f"1e{power}") for power in range(-324, 309)]).astype(dtype)


def _converted(column: Column, type: str) -> Any:
    if column.type in TEXTS or type in TEXTS:
        return parse(as_text(column), type)
    cells = column.cells
    if type in FLOATS:
        return cells.cast(arrow_type(type), safe=False)
    if column.type in FLOATS:
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    if type == "BOOLEAN" or column.type == "BOOLEAN" or column.type == "INT32":
        return cells.cast(arrow_type(type))
    numbers = pc.trunc(cells.cast(pa.float64(), safe=False))
    _require(_in_range(numbers, type), cells, type)
    return numbers.cast(arrow_type(type), safe=False)


def _in_range(numbers: Any, type: str) -> Any:
    limit = 2.0 ** (arrow_type(type).bit_width - 1)
    return pc.and_(pc.greater_equal(numbers, -limit), pc.less(numbers, limit))


def _require(is_fit: Any, shown: Any, type: str) -> None:
    if (row := pc.index(is_fit, False).as_py()) >= 0:
        raise UnfitCell(row, str(shown[row].as_py()), type)
