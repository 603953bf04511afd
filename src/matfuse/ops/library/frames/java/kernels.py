"""A whole expression on a column of ASCII text, by Arrow's kernels.

In ASCII a byte is a UTF-16 unit, so Arrow's lengths and positions are Java's. A kernel gives exactly what the
method gives, or raises `NoKernel`. So does one whose method would throw, and the closure then names the cell.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from matfuse.ops.library.frames.java.library.characters import WHITESPACE
from matfuse.ops.library.frames.java.library.strings import TRIMMED
from matfuse.ops.library.frames.java.regex import Regex
from matfuse.ops.library.frames.java.tree import Argument, Call, Choice, Constant, Expression
from matfuse.ops.library.frames.java.values import Thrown
from matfuse.values.frame_cells import format_doubles

ARROW_TYPES = {"String": pa.string(), "boolean": pa.bool_(), "double": pa.float64()}
ARROW_TYPES |= {"int": pa.int32(), "long": pa.int64()}
MOST_RE2_GROUPS = 9


class NoKernel(Exception):
    """These operands need the general path."""


def has_kernels(expression: Expression) -> bool:
    match expression:
        case Constant("String" | "Object", text):
            return isinstance(text, str) and text.isascii()
        case Constant():
            return expression.type in (*ARROW_TYPES, "Regex")
        case Choice():
            return expression.type in ARROW_TYPES and all(map(has_kernels, expression.operands))
        case Call():
            return expression.name in KERNELS and all(map(has_kernels, expression.operands))
    return True


def run_kernels(expression: Expression, cells: Any) -> Any:
    """For an Arrow array of ASCII strings without nulls."""
    try:
        return _column(expression, cells)
    except (pa.ArrowInvalid, pa.ArrowCapacityError, Thrown):
        raise NoKernel from None


def _column(expression: Expression, cells: Any) -> Any:
    value = _value(expression, cells)
    return pa.repeat(value, len(cells)) if isinstance(value, pa.Scalar) else value


def _value(expression: Expression, cells: Any) -> Any:
    match expression:
        case Argument():
            return cells
        case Constant(type, value):
            return value if type == "Regex" else pa.scalar(value, ARROW_TYPES.get(type))
        case Call(name=name, operands=(first, *others)):
            return KERNELS[name](_column(first, cells), *[_value(other, cells) for other in others])
    assert isinstance(expression, Choice)
    holds = _column(expression.condition, cells)
    return pc.if_else(
        holds, _branch(expression.then, cells, holds), _branch(expression.otherwise, cells, pc.invert(holds))
    )


def _branch(branch: Expression, cells: Any, is_taken: Any) -> Any:
    """Computed only where it is taken, since elsewhere it may throw."""
    if isinstance(branch, Constant | Argument):
        return _value(branch, cells)
    blank = pa.nulls(len(cells), ARROW_TYPES[branch.type])
    taken = cells.filter(is_taken)
    return pc.replace_with_mask(blank, is_taken, _column(branch, taken)) if len(taken) else blank


def _require(holds: Any) -> None:
    if not (holds if isinstance(holds, bool) else pc.all(holds).as_py()):
        raise NoKernel


def _fixed(operand: Any) -> Any:
    """Arrow takes a pattern or a position as an option, which is one for all cells."""
    _require(isinstance(operand, pa.Scalar))
    return operand.as_py()


def _with_pattern(kernel: Callable[..., Any]) -> Callable[..., Any]:
    def run(texts: Any, pattern: Any, *others: Any) -> Any:
        _require(_fixed(pattern) != "")
        return kernel(texts, *map(_fixed, (pattern, *others)))

    return run


def _substring(texts: Any, begin: Any, end: Any = None) -> Any:
    start, stop = _fixed(begin), None if end is None else _fixed(end)
    needed = start if stop is None else stop
    _require(0 <= start <= needed <= pc.min(pc.binary_length(texts)).as_py())
    return pc.utf8_slice_codeunits(texts, start, stop)


def _for_re2(texts: Any, regex: Regex) -> str:
    if regex.for_re2 is None:
        raise NoKernel
    if r"\z" in regex.for_re2:  # Java's `$` also matches before a line's end
        _require(not any(pc.any(pc.match_substring(texts, end)).as_py() for end in "\n\r"))
    return regex.for_re2


def _matches(texts: Any, regex: Regex) -> Any:
    return pc.match_substring_regex(texts, rf"\A(?:{_for_re2(texts, regex)})\z")


def _replace_all(texts: Any, regex: Regex, replacement: Any) -> Any:
    _require(not regex.traits.may_be_empty and regex.groups <= MOST_RE2_GROUPS)
    return pc.replace_substring_regex(
        texts, _for_re2(texts, regex), regex.template(_fixed(replacement), r"\{}")
    )


def _split(texts: Any, regex: Regex) -> Any:
    """At one character. Java drops the empty pieces at the end, so those separators go first."""
    _require(regex.only_character is not None)
    trimmed = pc.ascii_rtrim(texts, regex.only_character)
    _require(pc.or_(pc.not_equal(trimmed, ""), pc.equal(texts, "")))  # else no piece is left
    return pc.split_pattern(trimmed, regex.only_character)


def _element(arrays: Any, at: Any) -> Any:
    _require(0 <= _fixed(at) < pc.min(pc.list_value_length(arrays)).as_py())
    return pc.list_element(arrays, at)


def _parse_integer(type: str, texts: Any) -> Any:
    _require(pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-")))  # Arrow would read hexadecimal too
    return texts.cast(ARROW_TYPES[type])


def _parse_double(texts: Any) -> Any:
    numbers = texts.cast(pa.float64())
    _require(pc.is_finite(numbers))  # Arrow would read `inf` and `nan` too
    return numbers


def _double_text(numbers: Any) -> Any:
    _require(pc.invert(pc.and_(pc.less(pc.abs(numbers), sys.float_info.min), pc.not_equal(numbers, 0))))
    return format_doubles(numbers.to_numpy())


def _join(a: Any, b: Any) -> Any:
    return pc.binary_join_element_wise(a, b, "")


def _same(values: Any) -> Any:
    return values


ARITHMETIC = {"+": pc.add, "-": pc.subtract, "*": pc.multiply}  # which wrap on overflow
COMPARISONS = {"==": pc.equal, "!=": pc.not_equal, "<": pc.less, "<=": pc.less_equal}
COMPARISONS |= {">": pc.greater, ">=": pc.greater_equal}
SPACES = "".join(filter(str.isascii, WHITESPACE))

KERNELS: dict[str, Callable[..., Any]] = {
    "String.toLowerCase()": pc.ascii_lower,
    "String.toUpperCase()": pc.ascii_upper,
    "String.length()": pc.binary_length,
    "String.isEmpty()": lambda texts: pc.equal(texts, ""),
    "String.trim()": lambda texts: pc.ascii_trim(texts, TRIMMED),
    "String.strip()": lambda texts: pc.ascii_trim(texts, SPACES),
    "String.equals(Object)": pc.equal,
    "String.equalsIgnoreCase(Object)": lambda a, b: pc.equal(pc.ascii_lower(a), pc.ascii_lower(b)),
    "String.contains(String)": _with_pattern(pc.match_substring),
    "String.startsWith(String)": _with_pattern(pc.starts_with),
    "String.endsWith(String)": _with_pattern(pc.ends_with),
    "String.indexOf(String)": _with_pattern(pc.find_substring),
    "String.replace(String, String)": _with_pattern(pc.replace_substring),
    "String.substring(int)": _substring,
    "String.substring(int, int)": _substring,
    "String.matches(Regex)": _matches,
    "String.replaceAll(Regex, String)": _replace_all,
    "String.split(Regex)": _split,
    "String.concat(String)": _join,
    "String +": _join,
    "[]": _element,
    "array length": pc.list_value_length,
    "non-null": _same,
    "Object to String": _same,  # only a `String` gets here, since boxing has no kernel
    "Integer.parseInt(String)": partial(_parse_integer, "int"),
    "Integer.valueOf(String)": partial(_parse_integer, "int"),
    "Long.parseLong(String)": partial(_parse_integer, "long"),
    "Double.parseDouble(String)": _parse_double,
    "Double.valueOf(String)": _parse_double,
    "Math.abs(double)": pc.abs,
    "Math.sqrt(double)": pc.sqrt,
    "Math.floor(double)": pc.floor,
    "Math.ceil(double)": pc.ceil,
    "double to String": _double_text,
    "int to long": lambda numbers: numbers.cast(pa.int64()),
    "int to double": lambda numbers: numbers.cast(pa.float64()),
    "int /": pc.divide_checked,
    "long /": pc.divide_checked,
    "double /": pc.divide,
    "!": pc.invert,
    "boolean &": pc.and_,
    "boolean |": pc.or_,
}
for _type in ("boolean", "int", "long"):
    KERNELS[f"{_type} to String"] = lambda values: values.cast(pa.string())
for _type in ("boolean", "int", "long", "double"):
    KERNELS[f"String.valueOf({_type})"] = KERNELS[f"{_type} to String"]
for _type in ("int", "long", "double"):
    KERNELS |= {f"{_type} {symbol}": kernel for symbol, kernel in (ARITHMETIC | COMPARISONS).items()}
