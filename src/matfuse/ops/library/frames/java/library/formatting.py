"""`String.format`, in the locale of English."""

import decimal
import math
import re
from collections.abc import Sequence

from matfuse.ops.library.frames.java.conversions import type_of
from matfuse.ops.library.frames.java.library.strings import to_upper
from matfuse.ops.library.frames.java.members import method
from matfuse.ops.library.frames.java.values import BITS, Boxed, Thrown, as_units, double_text, object_text
from matfuse.support.errors import ArgumentError

SPECIFIER = re.compile(
    r"%(?:([1-9][0-9]{0,5})\$)?([-#+ 0,(<]*)([0-9]{1,6})?(?:\.([0-9]{1,6}))?(.?)", re.DOTALL
)
INTEGERS = ("byte", "short", "int", "long")
# For each conversion: the flags that it allows, whether it has a precision, and the types that it takes.
CONVERSIONS = {
    "s": ("-", True, None),
    "b": ("-", True, None),
    "c": ("-", False, ("char", "int")),
    "d": ("-+ 0,", False, INTEGERS),
    "o": ("-0", False, INTEGERS),
    "x": ("-0", False, INTEGERS),
    "f": ("-+ 0,", True, ("float", "double")),
    "e": ("-+ 0", True, ("float", "double")),
}


@method("static String String.format(String, Object...)", "String String.formatted(Object...)")
def format_values(template: str, values: Sequence[Boxed | str | None]) -> str:
    unnumbered = iter(range(len(template)))

    def formatted(specifier: re.Match[str]) -> str:
        if specifier[0] in ("%%", "%n"):
            return "%" if specifier[0] == "%%" else "\n"
        number, flags, width, precision, letter = specifier.groups("")
        if letter.lower() not in CONVERSIONS or letter in "DOF" or set(flags) & set("#(<"):
            raise ArgumentError(f"`map` has no `{specifier[0]}` in `String.format`")
        if (at := int(number) - 1 if number else next(unnumbered)) >= len(values):
            raise Thrown("MissingFormatArgumentException", f"no value is left for `{specifier[0]}`")
        _require_fit(specifier, values[at])
        text = _converted(
            values[at], letter.lower(), flags, int(width or 0), int(precision) if precision else None
        )
        text = to_upper(text) if letter.isupper() else text
        return text.ljust(int(width or 0)) if "-" in flags else text.rjust(int(width or 0))

    return SPECIFIER.sub(formatted, template)


def _require_fit(specifier: re.Match[str], value: Boxed | str | None) -> None:
    _, flags, width, precision, letter = specifier.groups("")
    allowed, has_precision, types = CONVERSIONS[letter.lower()]
    aligning, signing = (sum(map(flags.count, pair)) for pair in ("-0", "+ "))
    if (
        set(flags) - set(allowed)
        or aligning > bool(width)
        or signing > 1
        or (precision and not has_precision)
    ):
        raise Thrown("IllegalFormatException", f"the parts of `{specifier[0]}` do not go together")
    if types and value is not None and type_of(value) not in types:
        raise Thrown("IllegalFormatConversionException", f"`{specifier[0]}` cannot show a `{type_of(value)}`")


def _converted(value: Boxed | str | None, letter: str, flags: str, width: int, precision: int | None) -> str:
    if letter == "b" and not (isinstance(value, Boxed) and value.type == "boolean"):
        value = "false" if value is None else "true"
    if letter in "sb" or not isinstance(value, Boxed):
        return object_text(value)[:precision]
    type, number = value
    if letter == "c":
        if not 0 <= number < 0x110000:
            raise Thrown("IllegalFormatCodePointException", f"no character has the code {number}")
        return as_units(chr(number))
    grouping = "," * ("," in flags)
    if letter in "ox":
        number %= 2 ** BITS[type]
    sign = "-" if math.copysign(1, number) < 0 else "+" if "+" in flags else " " * (" " in flags)
    if not math.isfinite(number):
        return "NaN" if number != number else sign + "Infinity"
    if letter in "dox":
        digits = format(abs(number), grouping + letter)
    else:
        digits = _decimal(abs(number), f"{grouping}.{6 if precision is None else precision}{letter}")
    return sign + (digits.rjust(width - len(sign), "0") if "0" in flags else digits)


def _decimal(number: float, form: str) -> str:
    """Java rounds the digits that it would print, and ties up, so 1.005 becomes 1.01."""
    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        text = format(decimal.Decimal(double_text(number)) if number else number, form)
    return re.sub(r"(?<=e[-+])(?=[0-9]$)", "0", text)
