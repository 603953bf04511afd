"""`String` and `StringBuilder`, and `Pattern`'s static methods."""

import operator
from collections.abc import Callable
from typing import Any

from matfuse.ops.library.frames.java.library.characters import WHITESPACE, lower, upper
from matfuse.ops.library.frames.java.members import method
from matfuse.ops.library.frames.java.regex import Regex
from matfuse.ops.library.frames.java.values import (
    TEXTS,
    Thrown,
    as_code_points,
    as_units,
    object_text,
    wrapper,
)
from matfuse.values import require_memory

TRIMMED = "".join(map(chr, range(ord(" ") + 1)))

_to_int = wrapper("int")

# A builder is a `str` too. A lambda has no variables, so nothing can see that `append` leaves it unchanged.
method("int String.length()", "int StringBuilder.length()")(len)
method("boolean String.isEmpty()")(operator.not_)
method("boolean String.isBlank()")(lambda text: not text.strip(WHITESPACE))
method("boolean String.equals(Object)", "boolean String.contentEquals(String)")(operator.eq)
method("boolean String.contains(String)")(operator.contains)
method("boolean String.startsWith(String)")(str.startswith)
method("boolean String.startsWith(String, int)")(
    lambda text, start, at: at >= 0 and text.startswith(start, at)
)
method("boolean String.endsWith(String)")(str.endswith)
method("String String.concat(String)")(operator.add)
method("String String.replace(String, String)")(str.replace)
method("String String.replace(char, char)")(lambda text, old, new: text.replace(chr(old), chr(new)))
method("String String.trim()")(lambda text: text.strip(TRIMMED))
method("String String.strip()")(lambda text: text.strip(WHITESPACE))
method("String String.stripLeading()")(lambda text: text.lstrip(WHITESPACE))
method("String String.stripTrailing()")(lambda text: text.rstrip(WHITESPACE))
method("char[] String.toCharArray()")(lambda text: [*map(ord, text)])
method("String String.toString()", "String String.intern()", "static String String.new(String)")(str)
method("String StringBuilder.toString()", "static StringBuilder StringBuilder.new(String)")(str)
method("static StringBuilder StringBuilder.new()", "static String String.new()")(str)
method("StringBuilder StringBuilder.reverse()")(lambda text: as_units(as_code_points(text)[::-1]))
method("static String String.join(String, String...)")(lambda glue, texts: glue.join(map(object_text, texts)))

method("boolean String.matches(Regex)")(lambda text, regex: regex.matches(text))
method("static boolean Pattern.matches(Regex, String)")(Regex.matches)
method("static String Pattern.quote(String)")(lambda text: r"\Q" + text.replace(r"\E", r"\E\\E\Q") + r"\E")
method("String String.replaceAll(Regex, String)")(lambda text, regex, new: regex.replace(text, new))
method("String String.replaceFirst(Regex, String)")(lambda text, regex, new: regex.replace(text, new, 1))


@method("String[] String.split(Regex)", "String[] String.split(Regex, int)")
def split(text: str, regex: Regex, limit: int = 0) -> list[str]:
    return regex.split(text, limit)


@method("static String String.valueOf(char[])", "static String String.new(char[])")
def from_characters(codes: list[int]) -> str:
    return "".join(map(chr, codes))


def _declare_text_of(type: str, text_of: Callable[[Any], str]) -> None:
    method(f"static String String.valueOf({type})")(text_of)
    method(f"StringBuilder StringBuilder.append({type})")(lambda text, value: text + text_of(value))


for _type in ("boolean", "char", "int", "long", "float", "double"):
    _declare_text_of(_type, TEXTS[_type])
_declare_text_of("Object", object_text)


@method("String String.toLowerCase()")
def to_lower(text: str) -> str:
    return text.lower() if text.isascii() else as_units(as_code_points(text).lower())


@method("String String.toUpperCase()")
def to_upper(text: str) -> str:
    return text.upper() if text.isascii() else as_units(as_code_points(text).upper())


@method("char String.charAt(int)", "char StringBuilder.charAt(int)")
def char_at(text: str, at: int) -> int:
    if not 0 <= at < len(text):
        raise Thrown("StringIndexOutOfBoundsException", f"a string of length {len(text)} has no index {at}")
    return ord(text[at])


@method("int String.codePointAt(int)")
def code_point_at(text: str, at: int) -> int:
    char_at(text, at)
    return ord(as_code_points(text[at : at + 2])[0])


@method("String String.substring(int)", "String String.substring(int, int)")
def substring(text: str, begin: int, end: int | None = None) -> str:
    end = len(text) if end is None else end
    if not 0 <= begin <= end <= len(text):
        cause = f"a string of length {len(text)} has no part from {begin} to {end}"
        raise Thrown("StringIndexOutOfBoundsException", cause)
    return text[begin:end]


@method("StringBuilder StringBuilder.insert(int, Object)")
def insert(text: str, at: int, value: Any) -> str:
    return substring(text, 0, at) + object_text(value) + text[at:]


def _overloads_of_search(name: str) -> list[str]:
    return [f"int String.{name}({sought}{start})" for sought in ("String", "int") for start in ("", ", int")]


@method(*_overloads_of_search("indexOf"))
def index_of(text: str, sought: str | int, start: int = 0) -> int:
    part = _sought(sought)
    return -1 if part is None else text.find(part, min(max(start, 0), len(text)))


@method(*_overloads_of_search("lastIndexOf"))
def last_index_of(text: str, sought: str | int, start: int = 2**31) -> int:
    part = _sought(sought)
    return -1 if part is None or start < 0 else text.rfind(part, 0, start + len(part))


def _sought(sought: str | int) -> str | None:
    if isinstance(sought, str):
        return sought
    return as_units(chr(sought)) if 0 <= sought < 0x110000 else None


@method("String String.repeat(int)")
def repeat(text: str, count: int) -> str:
    if count < 0:
        raise Thrown("IllegalArgumentException", f"a string cannot be repeated {count} times")
    require_memory(len(text) * count, f"a string of {len(text) * count} characters")
    return text * count


@method("int String.compareTo(String)")
def compare(a: str, b: str) -> int:
    return next((ord(x) - ord(y) for x, y in zip(a, b) if x != y), len(a) - len(b))


@method("int String.compareToIgnoreCase(String)")
def compare_ignoring_case(a: str, b: str) -> int:
    return compare(_folded(a), _folded(b))


@method("boolean String.equalsIgnoreCase(Object)")
def equals_ignoring_case(a: str, b: Any) -> bool:
    return isinstance(b, str) and _folded(a) == _folded(b)


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    return as_units("".join(chr(lower(upper(ord(each)))) for each in as_code_points(text)))


@method("int String.hashCode()")
def hash_code(text: str) -> int:
    code = 0
    for unit in text:
        code = (31 * code + ord(unit)) % 2**32
    return _to_int(code)
