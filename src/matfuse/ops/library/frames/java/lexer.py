"""Java's tokens, and the values of its literals."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from matfuse.ops.library.frames.java.library.numbers import parse_double, parse_float
from matfuse.ops.library.frames.java.tree import Constant
from matfuse.ops.library.frames.java.values import BITS, as_units, limits, wrapper
from matfuse.support.errors import ArgumentError

DIGITS = r"[0-9](?:[0-9_]*[0-9])?"
EXPONENT = rf"[eE][-+]?{DIGITS}"
TOKEN = re.compile(
    rf"""(?P<space>     [ \t\f\r\n]+ | //[^\r\n]* | /\*(?s:.*?)\*/ )
       | (?P<floating>  (?:{DIGITS}\.(?:{DIGITS})? | \.{DIGITS}) (?:{EXPONENT})? [fFdD]?
                      | {DIGITS} (?:{EXPONENT} [fFdD]? | [fFdD]) )
       | (?P<integer>   [0-9]\w* )
       | (?P<name>      [\w$]+ )
       | (?P<string>    "(?:[^"\\\r\n]|\\.)*" )
       | (?P<char>      '(?:[^'\\\r\n]|\\.)*' )
       | (?P<symbol>    -> | :: | \+\+ | -- | && | \|\| | [=!<>]= | << | >>>? | (?s:.) )""",
    re.VERBOSE,
)
ESCAPE = re.compile(r"\\(u+[0-9a-fA-F]{4}|[0-3][0-7]{2}|[0-7]{1,2}|.)")
ESCAPED = dict(zip("btnfrs\"'\\", "\b\t\n\f\r \"'\\"))
INTEGER = re.compile(
    r"(0[xX](?P<x>[0-9a-fA-F]+)|0[bB](?P<b>[01]+)|0(?P<o>[0-7]+)|(?P<d>0|[1-9][0-9]{0,19}))[lL]?"
)
RADIXES = {"x": 16, "b": 2, "o": 8, "d": 10}
WORDS = {
    "true": Constant("boolean", True),
    "false": Constant("boolean", False),
    "null": Constant("null", None),
}


class Token(NamedTuple):
    kind: str  # a group of TOKEN, or "end"
    text: str


def tokens_of(text: str) -> list[Token]:
    tokens = [Token(found.lastgroup or "", found[0]) for found in TOKEN.finditer(text)]
    return [*(token for token in tokens if token.kind != "space"), Token("end", "")]


def literal(token: Token, is_negated: bool = False) -> Constant | None:
    """The token's value, if it is a literal. 2147483648 is one only after a minus sign."""
    match token.kind:
        case "integer":
            return _integer(token.text, is_negated)
        case "floating":
            return _floating(token.text)
        case "string":
            return Constant("String", _unescaped(token.text))
        case "char":
            if len(text := _unescaped(token.text)) != 1:
                hint = 'a `String` goes in double quotes, which DML writes as \\"'
                raise ArgumentError(f"{token.text} is not one Java `char`", hint=hint)
            return Constant("char", ord(text))
    return WORDS.get(token.text)


def _integer(text: str, is_negated: bool) -> Constant:
    type = "long" if text[-1] in "lL" else "int"
    parts = INTEGER.fullmatch(text.replace("_", ""))
    for group, radix in RADIXES.items():
        if parts and parts[group]:
            value = int(parts[group], radix)
            if value <= (limits(type)[1] + is_negated if radix == 10 else (1 << BITS[type]) - 1):
                return Constant(type, wrapper(type)(value))
    hint = "a `long` ends in `L`" if text.isdecimal() and text[0] != "0" else None
    raise ArgumentError(f"{text} is not a Java `{type}`", hint=hint)


def _floating(text: str) -> Constant:
    type, parse = ("float", parse_float) if text[-1] in "fF" else ("double", parse_double)
    value = parse(text.replace("_", ""))
    if math.isinf(value) or (value == 0 and re.match(r"[0._]*[1-9]", text)):
        raise ArgumentError(f"{text} is out of the range of a Java `{type}`")
    return Constant(type, value)


def _unescaped(quoted: str) -> str:
    def character(escape: re.Match[str]) -> str:
        body = escape[1]
        if body[0] in "01234567":
            return chr(int(body, 8))
        if len(body) > 1:
            return chr(int(body.lstrip("u"), 16))
        if body not in ESCAPED:
            hint = f"for a regular expression's \\{body}, write \\\\{body}"
            raise ArgumentError(f"Java has no escape \\{body}, as in {quoted}", hint=hint)
        return ESCAPED[body]

    return as_units(ESCAPE.sub(character, quoted[1:-1]))
