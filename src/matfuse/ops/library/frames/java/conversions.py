"""Which of Java's types convert to which, and what that does to a value (chapter 5 of its specification)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from matfuse.ops.library.frames.java.tree import Constant, Expression, call, may_be_null
from matfuse.ops.library.frames.java.values import (
    BITS,
    BOXES,
    PRIMITIVES,
    TEXTS,
    Boxed,
    Thrown,
    limits,
    object_text,
    to_single,
    wrapper,
)
from matfuse.support.errors import ArgumentError

WIDENING = ("byte", "short", "int", "long", "float", "double")
NUMERIC = (*WIDENING, "char")


def unboxed(type: str) -> str:
    return PRIMITIVES.get(type, type)


def is_subtype(narrow: str, wide: str) -> bool:
    """Whether a value passes for the other type with no boxing or unboxing."""
    if narrow == wide:
        return True
    if narrow in NUMERIC and wide in WIDENING:
        return WIDENING.index("int" if narrow == "char" else narrow) <= WIDENING.index(wide)
    if narrow in BOXES or wide in BOXES:
        return False
    return narrow == "null" or wide == "Object" or (narrow, wide) == ("String[]", "Object[]")


def is_assignable(source: str, target: str) -> bool:
    return any(is_subtype(type, target) for type in (source, unboxed(source), BOXES.get(source, source)))


def promoted(*types: str) -> str:
    """The type in which arithmetic on these numeric types is done."""
    return max({"int", *map(unboxed, types)} - {"char"}, key=WIDENING.index)


def fits_as_constant(expression: Expression, type: str) -> bool:
    """An `int` constant may stand for a narrower type that holds its value."""
    if not (isinstance(expression, Constant) and expression.type == "int" and BITS.get(type, 32) < 32):
        return False
    least, most = limits(type)
    return bool(least <= expression.value <= most)


def assigned(expression: Expression, target: str, role: str) -> Expression:
    """The conversion that Java makes unasked."""
    if not (is_assignable(expression.type, target) or fits_as_constant(expression, unboxed(target))):
        raise ArgumentError(f"{role} must be of type `{target}`, not `{expression.type}`")
    return converted(expression, target)


def cast(expression: Expression, target: str) -> Expression:
    source = expression.type
    if is_assignable(source, target) or (source in NUMERIC and target in NUMERIC):
        return converted(expression, target)
    if source != "Object" or target.endswith("[]"):
        raise ArgumentError(f"Java cannot cast `{source}` to `{target}`", hint=_hint_for_cast(source, target))

    def checked(value: Boxed | str | None) -> Any:
        if value is not None and type_of(value) != unboxed(target):
            raise Thrown("ClassCastException", f"a `{type_of(value)}` is no `{target}`")
        return value.value if isinstance(value, Boxed) else value

    return converted(call(BOXES.get(target, target), "cast", checked, expression, gives_null=True), target)


def _hint_for_cast(source: str, target: str) -> str | None:
    if source == "String" and target in NUMERIC:
        return "`Integer.parseInt` and `Double.parseDouble` read a number from text"
    return "`String.valueOf` gives the text of any value" if target == "String" else None


def type_of(value: Boxed | str) -> str:
    return value.type if isinstance(value, Boxed) else "String"


def converted(expression: Expression, target: str) -> Expression:
    """The value as a type that it is known to convert to."""
    source = expression.type
    if target == "Object" and source not in ("Object", "String", "null"):
        return _as_object(expression)
    if target in BOXES:
        expression = non_null(expression)
    if unboxed(source) in NUMERIC and unboxed(target) not in (unboxed(source), "Object"):
        name = f"{unboxed(source)} to {unboxed(target)}"
        return call(target, name, numeric_conversion(unboxed(source), unboxed(target)), expression)
    return expression._replace(type=target)


def _as_object(expression: Expression) -> Expression:
    type = unboxed(expression.type)
    if type not in TEXTS:
        raise ArgumentError(
            f"a `{type}` cannot be used as text or as an `Object`: Java would show only its address",
            hint="take one element with `[0]`, or join them with `String.join` or `Arrays.toString`",
        )

    def box(value: Any) -> Boxed | None:
        return None if value is None else Boxed(type, value)

    return call("Object", "box", box, expression, gives_null=may_be_null(expression))


def numeric_conversion(source: str, target: str) -> Callable[[Any], Any]:
    if target not in BITS:
        return to_single if target == "float" else float
    wrap = wrapper(target)
    if source in BITS:
        return wrap
    least, most = limits(promoted(target))
    return lambda number: wrap(int(min(max(number, least), most))) if number == number else 0


def non_null(expression: Expression) -> Expression:
    def require(value: Any) -> Any:
        if value is None:
            raise Thrown("NullPointerException", f"a `{expression.type}` is null")
        return value

    return call(expression.type, "non-null", require, expression) if may_be_null(expression) else expression


def as_text(expression: Expression) -> Expression:
    """What `"" + expression` gives."""
    type = unboxed(expression.type)
    if not may_be_null(expression):
        if type == "String":
            return expression
        if type in TEXTS:
            return call("String", f"{type} to String", TEXTS[type], expression)
    return call("String", "Object to String", object_text, converted(expression, "Object"))
