"""The format strings of `print`, which follow Java's `String.format`."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from decimal import MAX_PREC, ROUND_HALF_UP, Context, Decimal, localcontext

from matfuse.support.errors import ArgumentError
from matfuse.values.kinds import Scalar
from matfuse.values.text import format_double, format_scalar

FIELD = re.compile(r"%(?:(\d{1,18})\$)?([-#+ 0,(<]*)(\d{1,18})?(?:\.(\d{1,18}))?(.?)", re.DOTALL)
HALVES_GO_UP = Context(prec=MAX_PREC, rounding=ROUND_HALF_UP)
TYPE_NAMES = {bool: "a boolean", int: "an int", float: "a double", str: "a string"}
TYPE_OF_CONVERSION = {**dict.fromkeys("doxc", int), **dict.fromkeys("feg", float)}
WIDEST_FIELD = 1_000_000


def format_values(template: str, values: Sequence[Scalar]) -> str:
    taken, position = 0, -1

    def fill(field: re.Match[str]) -> str:
        nonlocal taken, position
        index, flags, width, precision, conversion = field.groups()
        if conversion == "n":
            return "\n"
        if not conversion or conversion not in "%bBsSdoxXcfeEgG":
            raise ArgumentError(f"`{field[0]}` is not a format", hint="%% prints a percent sign")
        if max(int(width or 0), int(precision or 0)) > WIDEST_FIELD:
            raise ArgumentError(f"the format `{field[0]}` is too wide")
        text = "%"
        if conversion != "%":
            if index:
                position = int(index) - 1
            elif "<" not in flags:
                position, taken = taken, taken + 1
            if not 0 <= position < len(values):
                raise ArgumentError(f"there is no argument for the format `{field[0]}`")
            digits = int(precision) if precision else None
            text = _convert(values[position], conversion.lower(), flags, int(width or 0), digits)
        text = text.upper() if conversion.isupper() else text
        return text.ljust(int(width or 0)) if "-" in flags else text.rjust(int(width or 0))

    return FIELD.sub(fill, template)


def _convert(value: Scalar, conversion: str, flags: str, width: int, precision: int | None) -> str:
    if conversion == "b":
        return str(value is not False).lower()[:precision]
    if conversion == "s":
        return (str(value).lower() if isinstance(value, bool) else format_scalar(value))[:precision]
    wanted = TYPE_OF_CONVERSION[conversion]
    if type(value) is not wanted or isinstance(value, str):
        raise ArgumentError(
            f"the format `%{conversion}` needs {TYPE_NAMES[wanted]}, not {TYPE_NAMES[type(value)]}",
            hint=f"as.{'integer' if wanted is int else 'double'}() converts it, and %s takes anything",
        )
    if conversion == "c":
        if not 0 <= value < 0xD800 and not 0xE000 <= value < 0x110000:
            raise ArgumentError(f"{value} is not the code of a character")
        return chr(int(value))
    if conversion in "ox":
        prefix = {"o": "0", "x": "0x"}[conversion] * ("#" in flags)
        return _assemble(prefix, format(int(value) % 2**64, conversion), "", flags, width)
    if value != value:
        return "NaN"
    grouping = "," * ("," in flags)
    if isinstance(value, int):
        digits = format(abs(value), f"{grouping}d")
    elif math.isinf(value):
        digits, width = format_double(math.inf), 0
    else:
        digits = _digits(abs(value), conversion, grouping, 6 if precision is None else precision)
    if math.copysign(1, value) > 0:
        return _assemble("+" if "+" in flags else " " * (" " in flags), digits, "", flags, width)
    opening, closing = ("(", ")") if "(" in flags else ("-", "")
    return _assemble(opening, digits, closing, flags, width)


def _assemble(before: str, digits: str, after: str, flags: str, width: int) -> str:
    return before + digits.zfill(width - len(before + after) if "0" in flags else 0) + after


def _digits(magnitude: float, conversion: str, grouping: str, precision: int) -> str:
    """Rounds the shortest decimal that identifies the double, not its exact value."""
    number = Decimal(repr(magnitude))
    if conversion == "g":
        significant = max(precision, 1)
        number = Context(prec=significant, rounding=ROUND_HALF_UP).plus(number)
        power = number.adjusted() if number else 0
        is_plain = -4 <= power < significant
        conversion, precision = ("f", significant - power - 1) if is_plain else ("e", significant - 1)
    with localcontext(HALVES_GO_UP):
        if conversion == "f":
            return format(number, f"{grouping}.{precision}f")
        mantissa, _, exponent = format(number, f".{precision}e").partition("e")
        return f"{mantissa}e{int(exponent) if number else 0:+03d}"
