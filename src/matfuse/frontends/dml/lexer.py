"""DML text to tokens. Line breaks are white space, so tokens only remember them for messages."""

from __future__ import annotations

import re
from typing import NamedTuple

from matfuse.support.errors import ParseError, Source, Span

NAME, NUMBER, STRING, ARGUMENT, END = "name", "number", "string", "argument", "end"
KEYWORDS = frozenset({"if", "else", "while", "for", "parfor", "in", "function", "return"})

_WORD = r"[A-Za-z][A-Za-z0-9_]*"
_TOKEN = re.compile(
    rf"""
      (?P<blank>    \s+ | \#[^\n]* | /\*.*?\*/ )
    | (?P<name>     {_WORD} (?:::{_WORD})? (?:\.{_WORD})* )
    | (?P<number>   (?:[0-9]+\.?[0-9]* | \.[0-9]+) (?:[eE][-+]?[0-9]+)? (?:[lL]\b)? )
    | (?P<string>   "(?:[^"\\]|\\.)*+" | '(?:[^'\\]|\\.)*+' )
    | (?P<argument> \$[A-Za-z0-9_]+ )
    | (?P<mistake>  && | \|\| | \*\* | /\* | -= | \*= | /= )
    | (?P<symbol>   %\*% | %/% | %% | <- | [<>=!+]= | [-+*/^<>=!&|(){{}}\[\],;:] )
    | (?P<other>    . )
    """,
    re.VERBOSE | re.DOTALL,
)
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r", "b": "\b", "f": "\f", '"': '"', "'": "'", "\\": "\\\\"}
_ADVICE = {
    "&&": "write `&`",
    "||": "write `|`",
    "**": "write `^`",
    "@": "the matrix product is `%*%`",
    "%": "the remainder is `%%`, and the matrix product `%*%`",
    "_": "a name starts with a letter",
    **{f"{sign}=": f"write `x = x {sign} y`" for sign in "-*/"},
    **dict.fromkeys("\u201c\u201d\u2018\u2019", "strings take straight quotes"),
}


class IncompleteError(ParseError):
    """The text stops in the middle of something, so more of it might make it valid."""


class Token(NamedTuple):
    kind: str  # one of the kinds above, or else the text of a keyword or symbol
    text: str
    span: Span


def tokenise(source: Source) -> list[Token]:
    """The tokens, followed by an END that lies just after the last."""
    tokens = []
    line, line_start = 1, 0
    for match in _TOKEN.finditer(source.text):
        kind, text = match.lastgroup or "", match.group()
        if kind != "blank":
            span = Span(source, line, match.start() - line_start + 1, len(text))
            if kind == "symbol" or text in KEYWORDS:
                kind = text
            elif kind in ("mistake", "other"):
                raise _stray(text, span)
            tokens.append(Token(kind, text, span))
        if "\n" in text:
            line += text.count("\n")
            line_start = match.start() + text.rindex("\n") + 1
    last = tokens[-1].span if tokens else Span(source, 1)
    return [*tokens, Token(END, "", last._replace(column=last.column + last.width, width=1))]


def number_value(token: Token) -> int | float:
    digits = token.text.rstrip("lL")
    if not digits.isdigit():
        return float(digits)
    digits = digits.lstrip("0") or "0"
    if len(digits) > 19 or int(digits) >= 2**63:
        raise ParseError("this int does not fit in 64 bits", hint="add `.0` for a double", span=token.span)
    return int(digits)


def string_value(token: Token) -> str:
    def unescape(match: re.Match[str]) -> str:
        if match[1] not in _ESCAPES:
            hint = r"the escapes are \t \n \r \b \f \" and \'"
            raise ParseError(f"unknown escape `{match[0].strip()}` in a string", hint=hint, span=token.span)
        return _ESCAPES[match[1]]

    return re.sub(r"(?s)\\(.)", unescape, token.text[1:-1])


def _stray(text: str, span: Span) -> ParseError:
    if text in ('"', "'", "/*"):
        return IncompleteError(f"this {'comment' if text == '/*' else 'string'} is never closed", span=span)
    shown = f"`{text}`" if text.isprintable() else f"the character U+{ord(text):04X}"
    return ParseError(f"{shown} is not part of DML", hint=_ADVICE.get(text), span=span)
