"""`Integer`, `Double` and the other boxes of primitive values."""

import math
import re
import struct
import sys
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

from matfuse.ops.library.frames.java.conversions import WIDENING, numeric_conversion
from matfuse.ops.library.frames.java.library.characters import digit
from matfuse.ops.library.frames.java.library.strings import TRIMMED
from matfuse.ops.library.frames.java.members import FIELDS, method
from matfuse.ops.library.frames.java.tree import Constant
from matfuse.ops.library.frames.java.values import (
    BITS,
    BOXES,
    TEXTS,
    Boxed,
    Thrown,
    as_cell,
    limits,
    object_text,
    to_single,
)
from matfuse.values.spellings import quoted

DECIMAL = re.compile(
    r"([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)[fFdD]?|([-+]?(?:NaN|Infinity))"
)
HEXADECIMAL = re.compile(r"([-+]?0[xX](?:[0-9a-fA-F]+\.?[0-9a-fA-F]*|\.[0-9a-fA-F]+)[pP][-+]?[0-9]+)[fFdD]?")
DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"


def _unreadable(text: str, type: str) -> Thrown:
    return Thrown("NumberFormatException", f"{quoted(as_cell(text))} is not a Java `{type}`")


def parse_double(text: str) -> float:
    if found := DECIMAL.fullmatch(text.strip(TRIMMED)):
        return float(found[1] or found[2])
    if not (found := HEXADECIMAL.fullmatch(text.strip(TRIMMED))):
        raise _unreadable(text, "double")
    try:
        return float.fromhex(found[1])
    except OverflowError:
        return -math.inf if found[1].startswith("-") else math.inf


def parse_float(text: str) -> float:
    number = parse_double(text)
    # A double that lies midway between two singles would be rounded twice. Then the text decides.
    below, above = (to_single(math.nextafter(number, side)) for side in (-math.inf, math.inf))
    if below < above and (found := DECIMAL.fullmatch(text.strip(TRIMMED))):
        exact = Fraction(found[1])
        return below if exact < number else above if exact > number else to_single(number)
    return to_single(number)


def parse_integer(type: str, text: str, radix: int = 10) -> int:
    digits = text[1:] if text.startswith(("-", "+")) else text
    if radix == 10 and digits.isdecimal() and len(digits) < 20:
        number = int(text)
    else:
        values = [digit(ord(character), radix) for character in digits]
        if not values or min(values) < 0:
            raise _unreadable(text, type)
        number = 0
        for value in values:
            number = min(number * radix + value, 2**64)
        number *= -1 if text[0] == "-" else 1
    least, most = limits(type)
    if not least <= number <= most:
        raise _unreadable(text, type)
    return number


def in_radix(number: int, radix: int) -> str:
    radix = radix if 2 <= radix <= len(DIGITS) else 10
    if number < 0:
        return "-" + in_radix(-number, radix)
    rest, last = divmod(number, radix)
    return (in_radix(rest, radix) if rest else "") + DIGITS[last]


def rank(number: float) -> int:
    """Java's total order of doubles, in which -0.0 is before 0.0, and NaN is last."""
    bits: int = struct.unpack("q", struct.pack("d", number if number == number else math.nan))[0]
    return bits if bits >= 0 else -1 - (bits + 2**63)


def minimum(a: float, b: float) -> float:
    return math.nan if a != a or b != b else min(a, b, key=rank)


def maximum(a: float, b: float) -> float:
    return math.nan if a != a or b != b else max(a, b, key=rank)


@method("static boolean Objects.equals(Object, Object)", "boolean Object.equals(Object)")
def are_equal(a: Boxed | str | None, b: Boxed | str | None) -> bool:
    if isinstance(a, Boxed) and isinstance(b, Boxed):  # by their text, so NaN is NaN and 0.0 is not -0.0
        return a.type == b.type != "StringBuilder" and object_text(a) == object_text(b)
    return a == b


method("String Object.toString()", "static String Objects.toString(Object)")(object_text)


def _declare_box(type: str, box: str) -> None:
    def compare(a: Any, b: Any) -> int:
        if type in ("byte", "short", "char"):
            return int(a - b)
        a, b = (rank(a), rank(b)) if isinstance(a, float) else (a, b)
        return int(a > b) - int(a < b)

    method(f"static {box} {box}.valueOf({type})", f"static {box} {box}.new({type})")(lambda value: value)
    method(f"static String {box}.toString({type})", f"String {box}.toString()")(TEXTS[type])
    method(f"static int {box}.compare({type}, {type})", f"int {box}.compareTo({box})")(compare)
    method(f"boolean {box}.equals(Object)")(lambda value, other: are_equal(Boxed(type, value), other))
    for target in WIDENING if type in WIDENING else [type]:
        convert = (lambda value: value) if target == type else numeric_conversion(type, target)
        method(f"{target} {box}.{target}Value()")(convert)


def _declare_parsing(type: str, parse: Callable[..., Any], parameters: str = "String") -> None:
    box = BOXES[type]
    method(f"static {type} {box}.parse{type.capitalize()}({parameters})")(parse)
    method(f"static {box} {box}.valueOf({parameters})", f"static {box} {box}.new({parameters})")(parse)


def _declare_integers(type: str, box: str) -> None:
    def unsigned_in(radix: int) -> Callable[[int], str]:
        return lambda number: in_radix(number % 2 ** BITS[type], radix)

    method(f"static String {box}.toString({type}, int)")(in_radix)
    for name, radix in (("Binary", 2), ("Octal", 8), ("Hex", 16)):
        method(f"static String {box}.to{name}String({type})")(unsigned_in(radix))
    method(f"static int {box}.signum({type})")(lambda number: (number > 0) - (number < 0))
    method(f"static int {box}.bitCount({type})")(lambda number: (number % 2 ** BITS[type]).bit_count())
    for owner in (box, "Math"):
        method(f"static {type} {owner}.min({type}, {type})")(min)
        method(f"static {type} {owner}.max({type}, {type})")(max)


def _declare_floats(type: str, box: str, least: float, most: float) -> None:
    method(f"static boolean {box}.isNaN({type})", f"boolean {box}.isNaN()")(math.isnan)
    method(f"static boolean {box}.isInfinite({type})", f"boolean {box}.isInfinite()")(math.isinf)
    method(f"static boolean {box}.isFinite({type})")(math.isfinite)
    for owner in (box, "Math"):
        method(f"static {type} {owner}.min({type}, {type})")(minimum)
        method(f"static {type} {owner}.max({type}, {type})")(maximum)
    values = {"MIN_VALUE": least, "MAX_VALUE": most, "NaN": math.nan}
    values |= {"POSITIVE_INFINITY": math.inf, "NEGATIVE_INFINITY": -math.inf}
    FIELDS[box] = {name: Constant(type, value) for name, value in values.items()}


for _type, _box in BOXES.items():
    _declare_box(_type, _box)
for _type in BITS:
    FIELDS[BOXES[_type]] = {
        f"{end}_VALUE": Constant(_type, x) for end, x in zip(("MIN", "MAX"), limits(_type))
    }
for _type in ("byte", "short", "int", "long"):
    _declare_parsing(_type, partial(parse_integer, _type))
    _declare_parsing(_type, partial(parse_integer, _type), "String, int")
_declare_parsing("float", parse_float)
_declare_parsing("double", parse_double)
_declare_parsing("boolean", lambda text: isinstance(text, str) and text.lower() == "true", "Object")
_declare_integers("int", "Integer")
_declare_integers("long", "Long")
_declare_floats("float", "Float", 2.0**-149, 2.0**128 - 2.0**104)
_declare_floats("double", "Double", 2.0**-1074, sys.float_info.max)
FIELDS["Boolean"] = {"TRUE": Constant("Boolean", True), "FALSE": Constant("Boolean", False)}
