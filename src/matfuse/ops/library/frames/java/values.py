"""Java's values, as Python holds them.

Every integral type, `char` too, is an `int`, and a `float` is a double that has been rounded to a single.
An array is a list, and null is None. A `String` is a `str` of UTF-16 units, so an emoji is two characters.
"""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from matfuse.values.text import format_double

BITS = {"byte": 8, "short": 16, "char": 16, "int": 32, "long": 64}
BOXES = {"byte": "Byte", "short": "Short", "char": "Character", "int": "Integer", "long": "Long"}
BOXES |= {"float": "Float", "double": "Double", "boolean": "Boolean"}
PRIMITIVES = {box: primitive for primitive, box in BOXES.items()}
BLANKS = dict.fromkeys(BITS, 0) | {"float": 0.0, "double": 0.0, "boolean": False}  # what fills a new array

SUPPLEMENTARY = re.compile("[\U00010000-\U0010ffff]")
SURROGATE = re.compile("[\ud800-\udfff]")
FIRST_SINGLE_OVERFLOW = 2.0**128 - 2.0**103


class Thrown(Exception):
    """A Java exception, which ends the script."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"{name}: {cause}")


class Boxed(NamedTuple):
    """A value whose static type is `Object`, with the type that it really has. A `String` needs no box."""

    type: str
    value: Any


def as_units(text: str) -> str:
    return text if text.isascii() else SUPPLEMENTARY.sub(_surrogate_pair, text)


def _surrogate_pair(found: re.Match[str]) -> str:
    high, low = divmod(ord(found[0]) - 0x10000, 0x400)
    return chr(0xD800 + high) + chr(0xDC00 + low)


def as_code_points(units: str) -> str:
    if units.isascii() or not SURROGATE.search(units):
        return units
    return units.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def as_cell(units: str) -> str:
    """Valid Unicode. Half of a surrogate pair becomes `?`, as it does when Java prints or writes it."""
    return units if units.isascii() else SURROGATE.sub("?", as_code_points(units))


def limits(type: str) -> tuple[int, int]:
    least = 0 if type == "char" else -(1 << BITS[type] - 1)
    return least, least + (1 << BITS[type]) - 1


def wrapper(type: str) -> Callable[[int], int]:
    """The function that keeps the low bits of an integer, as overflow does."""
    least, most = limits(type)
    return lambda number: number if least <= number <= most else (number - least) % (most - least + 1) + least


def to_single(number: float) -> float:
    if abs(number) >= FIRST_SINGLE_OVERFLOW:
        return math.copysign(math.inf, number)
    # An int goes by way of int64, since a double would round it twice.
    return float(np.float32(np.int64(number) if isinstance(number, int) else number))


def double_text(number: float) -> str:
    if 0 < abs(number) < sys.float_info.min:
        return _with_two_digits(format_double(number), number)
    return format_double(number)


def _float_text(number: float) -> str:
    text = format_double(float(np.format_float_scientific(np.float32(number))))
    return _with_two_digits(text, number) if 0 < abs(number) < 2.0**-126 else text


def _with_two_digits(text: str, subnormal: float) -> str:
    """Java shows a second digit even where one identifies the number: 4.9E-324."""
    return f"{subnormal:.1E}" if ".0E" in text else text


def object_text(value: Boxed | str | None) -> str:
    if isinstance(value, Boxed):
        return TEXTS[value.type](value.value)
    return "null" if value is None else value


# `String.valueOf`, for each type.
TEXTS: dict[str, Callable[[Any], str]] = dict.fromkeys(BITS, str)
TEXTS |= {"char": chr, "float": _float_text, "double": double_text, "StringBuilder": str}
TEXTS |= {"boolean": lambda holds: "true" if holds else "false"}
