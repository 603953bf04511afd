"""`Character`."""

import unicodedata
from collections.abc import Callable

from matfuse.ops.library.frames.java.members import method

# Java's white space is Unicode's, less the spaces that do not break.
WHITESPACE = "\t\n\v\f\r\x1c\x1d\x1e\x1f \u1680\u2028\u2029\u205f\u3000"
WHITESPACE += "".join(chr(code) for code in range(0x2000, 0x200B) if code != 0x2007)

TESTS: dict[str, Callable[[str], bool]] = {
    "isDigit": str.isdecimal,
    "isLetter": str.isalpha,
    "isLetterOrDigit": lambda character: character.isalpha() or character.isdecimal(),
    "isLowerCase": str.islower,
    "isUpperCase": str.isupper,
    "isWhitespace": WHITESPACE.__contains__,
    "isSpaceChar": lambda character: unicodedata.category(character).startswith("Z"),
}


def _declare_test(name: str, holds: Callable[[str], bool]) -> None:
    @method(f"static boolean Character.{name}(char)", f"static boolean Character.{name}(int)")
    def test(code: int) -> bool:
        return _is_character(code) and holds(chr(code))


def _is_character(code: int) -> bool:
    return 0 <= code < 0x110000


for _name, _holds in TESTS.items():
    _declare_test(_name, _holds)


@method("static char Character.toUpperCase(char)", "static int Character.toUpperCase(int)")
def upper(code: int) -> int:
    """One character for one, so `ß` stays."""
    if not _is_character(code):
        return code
    return next((ord(case) for case in (chr(code).upper(), chr(code).title()) if len(case) == 1), code)


@method("static char Character.toLowerCase(char)", "static int Character.toLowerCase(int)")
def lower(code: int) -> int:
    return ord(chr(code).lower()[0]) if _is_character(code) else code


@method("static int Character.digit(char, int)")
def digit(code: int, radix: int) -> int:
    """The value of a digit of any script, or of a Latin letter; or -1 if the radix has no such digit."""
    value = unicodedata.decimal(chr(code), -1)
    for first in "Aa\uff21\uff41":  # the second pair are the full-width forms
        if 0 <= code - ord(first) < 26:
            value = 10 + code - ord(first)
    return value if value < radix and 2 <= radix <= 36 else -1
