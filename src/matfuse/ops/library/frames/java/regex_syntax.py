"""Java's regular expressions in the syntax of Python's `re`, with Java's meaning spelt out.

No flag or shorthand is passed on, since few mean the same in both. A character class is a mask over an
alphabet, and is written as its ranges. For ASCII text the alphabet has 128 characters, so `\\p{L}` is cheap.
"""

from __future__ import annotations

import re
import unicodedata
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from matfuse.support.errors import ArgumentError

Mask: TypeAlias = NDArray[np.bool_]

ASCII, BASIC_PLANE, UNICODE = 0x80, 0x10000, 0x110000  # the sizes of alphabets

# Classes as the two ends of each of their ranges.
POSIX = {"Lower": "az", "Upper": "AZ", "ASCII": "\0\x7f", "Alpha": "azAZ", "Digit": "09", "Alnum": "azAZ09"}
POSIX |= {"Punct": "!/:@[`{~", "Graph": "!~", "Print": " ~", "Blank": "  \t\t", "Cntrl": "\0\x1f\x7f\x7f"}
POSIX |= {"XDigit": "09afAF", "Space": "\t\r  "}
SHORTHANDS = {"d": "09", "s": "\t\r  ", "w": "azAZ09__", "v": "\n\r\x85\x85\u2028\u2029"}
SHORTHANDS["h"] = "  \t\t\xa0\xa0\u1680\u1680\u180e\u180e\u2000\u200a\u202f\u202f\u205f\u205f\u3000\u3000"
LINE_ENDS = "\n\n\r\r\x85\x85\u2028\u2029"

CATEGORY = re.compile(r"(?:Is|gc=)?(L[ultmo]?|M[nce]?|N[dlo]?|P[cdseifo]?|S[mcko]?|Z[slp]?|C[cfon]?)")
CONTROLS = dict(zip("tnrfae", "\t\n\r\f\a\x1b"))
NUMBERED = re.compile(r"0([0-3][0-7]{2}|[0-7]{1,2})|x([0-9a-fA-F]{2})|x\{([0-9a-fA-F]+)\}|u([0-9a-fA-F]{4})")
QUANTIFIER = re.compile(r"(?:([*+?])|\{([0-9]{1,9})(,([0-9]{0,9}))?\})([?+]?)")
QUOTED = re.compile(r"\\Q(.*?)(?:\\E|\Z)|\\.", re.DOTALL)
HALF_A_PAIR = "a look-behind that would see half of an emoji"
UNSURE_GROUP = "a use of a group that is inside a look-around, an atomic group or a possessive quantifier"
MOST_MARKS = 3  # `\b` looks back over this many combining marks for their letter


class Piece(NamedTuple):
    text: str
    may_be_empty: bool


class Translation(NamedTuple):
    text: str
    may_be_empty: bool
    names: dict[str, int]  # of groups
    is_regular: bool  # it has no look-around, back-reference or atomic group, which RE2 lacks
    has_word_boundary: bool
    unsure_groups: set[int]  # Java does not forget what these captured when it backtracks


def translate(pattern: str, alphabet: int, for_re2: bool = False) -> Translation:
    """For texts whose characters are all below `alphabet`. Texts for RE2 must have no line ends either."""
    reader = _Translator(pattern, alphabet, for_re2)
    whole = _either(reader.alternatives())
    if reader.at < len(reader.text):
        raise reader.invalid("a `)` closes nothing")
    if reader.looks_behind_at_pairs and whole.may_be_empty:
        raise reader.refused(HALF_A_PAIR)
    return Translation(
        *whole, reader.names, reader.is_regular, reader.has_word_boundary, reader.unsure_groups
    )


def refusal(pattern: str, what: str) -> ArgumentError:
    return ArgumentError(f"`map` cannot run the regular expression `{pattern}`, which has {what}")


@cache
def _categories(alphabet: int) -> NDArray[np.str_]:
    return np.array([*map(unicodedata.category, map(chr, range(alphabet)))])


def _either(pieces: list[Piece]) -> Piece:
    return Piece("|".join(piece.text for piece in pieces), any(piece.may_be_empty for piece in pieces))


def _class_text(mask: Mask) -> str:
    def character(code: int) -> str:
        return f"\\x{code:02x}" if code < ASCII else f"\\U{code:08x}"

    ranges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()
    if not ranges:
        return r"[^\s\S]"
    return f"[{''.join(character(a) + f'-{character(b - 1)}' * (b > a + 1) for a, b in ranges)}]"


def _unquoted(found: re.Match[str]) -> str:
    return found[0] if found[1] is None else "".join(f"\\x{{{ord(each):x}}}" for each in found[1])


class _Translator:
    def __init__(self, pattern: str, alphabet: int, for_re2: bool) -> None:
        self.pattern, self.alphabet, self.for_re2 = pattern, alphabet, for_re2
        self.text, self.at = QUOTED.sub(_unquoted, pattern), 0
        self.flags: frozenset[str] = frozenset()
        self.groups = 0
        self.closed: dict[int, Piece] = {}
        self.names: dict[str, int] = {}
        self.unsure_groups: set[int] = set()
        self.is_regular, self.has_word_boundary, self.looks_behind_at_pairs = True, False, False
        # The classes that hold a character of two units or a half of one, and whether each holds them all.
        self.wide_classes: list[tuple[str, bool]] = []

    def invalid(self, why: str) -> ArgumentError:
        return ArgumentError(f"`{self.pattern}` is not a Java regular expression: {why}")

    def refused(self, what: str) -> ArgumentError:
        return refusal(self.pattern, what)

    def read(self, form: str | re.Pattern[str]) -> re.Match[str] | None:
        if found := re.compile(form).match(self.text, self.at):
            self.at = found.end()
        return found

    def next_character(self, otherwise: str) -> str:
        if self.at == len(self.text):
            raise self.invalid(otherwise)
        self.at += 1
        return self.text[self.at - 1]

    def alternatives(self) -> list[Piece]:
        branches = [self.sequence()]
        while self.read(r"\|"):
            branches.append(self.sequence())
        return branches

    def sequence(self) -> Piece:
        pieces = []
        while not self.read(r"(?=[|)]|\Z)"):
            if flags := self.read(r"\(\?([a-zA-Z]*)(?:-([a-zA-Z]*))?\)"):
                self.set_flags(flags)
            else:
                groups_before = self.groups
                pieces.append(self.repeated(self.atom(), groups_before))
        return Piece("".join(piece.text for piece in pieces), all(piece.may_be_empty for piece in pieces))

    def set_flags(self, letters: re.Match[str]) -> None:
        if unknown := sorted(set(letters[1]) - set("ims")):
            raise self.refused(f"the flag `(?{unknown[0]})`")
        self.flags = self.flags.union(letters[1]).difference(letters[2] or "")

    def repeated(self, piece: Piece, groups_before: int) -> Piece:
        if not (quantifier := self.read(QUANTIFIER)):
            return piece
        symbol, least, comma, most, manner = quantifier.groups()
        if most and int(most) < int(least):
            raise self.invalid(f"`{quantifier[0]}` counts down")
        # Engines differ on when such a loop ends, and on what its groups then hold.
        if piece.may_be_empty and symbol != "?":
            raise self.refused("a repetition of something that can be empty")
        counts = symbol or f"{{{int(least)}{',' * bool(comma)}{int(most) if most else ''}}}"
        text = f"(?{'>' if manner == '+' else ':'}{piece.text}){counts}"  # possessive in each turn too
        if manner == "+":
            self.note_atomic(groups_before)
        may_be_empty = symbol != "+" and not int(least or 0)
        return Piece(f"(?>{text})" if manner == "+" else text + manner, may_be_empty)

    def note_atomic(self, groups_before: int) -> None:
        self.is_regular = False
        self.unsure_groups.update(range(groups_before + 1, self.groups + 1))

    def atom(self) -> Piece:
        if self.read(r"\("):
            return self.group()
        if anchor := self.read(r"[$^]|\\[AzZbB](?!\{g)"):
            return Piece(self.anchor(anchor[0]), True)
        if reference := self.read(r"\\([1-9])|\\k<(\w+)>"):
            return self.back_reference(reference)
        if self.read(r"\\R"):
            if self.text not in (r"\R", r"\R+"):  # whether Java may split a CR LF depends on what is around
                raise self.refused("`\\R` beside something else")
            return Piece(f"(?:\\r\\n|{_class_text(self.ranges(SHORTHANDS['v']))})", False)
        if dangling := self.read(r"[*+?{]"):
            raise self.invalid(f"`{dangling[0]}` repeats nothing; `[{dangling[0]}]` is the character itself")
        if self.read(r"\."):
            mask = ~self.ranges("" if "s" in self.flags else LINE_ENDS)
        elif self.read(r"\["):
            mask = self.bracketed()
        else:
            mask = self.member(may_be_range=False)
        text, wide = _class_text(mask), np.append(mask[0xD800:0xE000], mask[BASIC_PLANE:])
        if self.alphabet == UNICODE and wide.any():
            self.wide_classes.append((text, bool(wide.all())))
        return Piece(text, False)

    def group(self) -> Piece:
        outer_flags, opener, number = self.flags, "?:", 0
        groups_before, classes_before = self.groups, len(self.wide_classes)
        if flags := self.read(r"\?([a-zA-Z]*)(?:-([a-zA-Z]*))?:"):
            self.set_flags(flags)
        elif special := self.read(r"\?(?:<?[=!]|>)"):
            opener = special[0]
        else:
            opener, number = "", self.new_group(self.read(r"\?<([a-zA-Z][a-zA-Z0-9]*)>"))
        branches = self.alternatives()
        self.next_character("a `(` is not closed")
        self.flags = outer_flags
        if opener not in ("", "?:"):
            self.note_atomic(groups_before)
        if opener in ("?<=", "?<!"):
            return self.look_behind(opener, branches, self.wide_classes[classes_before:])
        inner = _either(branches)
        self.closed[number] = inner
        return Piece(f"({opener}{inner.text})", inner.may_be_empty or opener in ("?=", "?!"))

    def look_behind(self, opener: str, branches: list[Piece], wide_classes: list[tuple[str, bool]]) -> Piece:
        """Java steps back by units. That is harmless in `(?<!\\S)`, which takes any half for its whole."""
        if not set(wide_classes) <= {(branch.text, True) for branch in branches}:
            raise self.refused(HALF_A_PAIR)
        self.looks_behind_at_pairs |= bool(wide_classes)
        # Python needs each look-behind to have one width.
        either = ("|" if opener == "?<=" else "").join(f"({opener}{each.text})" for each in branches)
        return Piece(f"(?:{either})", True)

    def new_group(self, name: re.Match[str] | None) -> int:
        self.groups += 1
        if name and self.names.setdefault(name[1], self.groups) != self.groups:
            raise self.invalid(f"two groups are named `{name[1]}`")
        return self.groups

    def back_reference(self, found: re.Match[str]) -> Piece:
        number = int(found[1]) if found[1] else self.names.get(found[2], -1)
        # A further digit belongs to the number only if there is such a group.
        while found[1] and (digit := self.text[self.at : self.at + 1]).isdecimal():
            if 10 * number + int(digit) > self.groups:
                break
            number, self.at = 10 * number + int(digit), self.at + 1
        if number not in self.closed:
            raise self.refused(f"`{found[0]}` before any such group has ended")
        if number in self.unsure_groups:
            raise self.refused(UNSURE_GROUP)
        self.is_regular = False
        return Piece(f"(?{'ai' * ('i' in self.flags)}:\\{number})", self.closed[number].may_be_empty)

    def anchor(self, symbol: str) -> str:
        if symbol in (r"\b", r"\B"):
            return symbol if self.for_re2 else self.word_boundary(symbol == r"\b")
        is_per_line = "m" in self.flags and symbol in ("^", "$")
        if symbol in ("^", r"\A") and not is_per_line:
            return r"\A"
        if self.for_re2 and symbol != "^":
            return r"\z"
        end, not_within_one = _class_text(self.ranges(LINE_ENDS)), r"(?!(?<=\r)\n)"
        if symbol == "^":
            self.is_regular = False
            return rf"(?:\A|(?<={end})){not_within_one}(?!\Z)"
        if symbol == r"\z":
            return r"\Z"
        return rf"(?={end}|\Z){not_within_one}" if is_per_line else rf"(?=(?:\r\n|{end})?\Z){not_within_one}"

    def word_boundary(self, is_wanted: bool) -> str:
        """Unlike `\\w`, it knows every script's letters, and gives a combining mark to the letter before."""
        self.has_word_boundary = True
        letters = self.category("L") | self.category("Nd")
        letter, word, mark = map(_class_text, (letters, letters | self.ranges("__"), self.category("Mn")))
        marked = [f"(?<={letter}{mark}{{{count}}})" for count in range(MOST_MARKS + 1)]
        before = "|".join([f"(?<={word})", *marked[1:]])
        after = f"{word}|(?={mark})(?:{'|'.join(marked)})"
        same, other = ("!", "=") if is_wanted else ("=", "!")
        return f"(?:(?={before})(?{same}{after})|(?!{before})(?{other}{after}))"

    def bracketed(self) -> Mask:
        """What follows a `[`."""
        is_negated = bool(self.read(r"\^"))
        mask = self.union()
        while self.read("&&"):
            if self.read("[]&]"):
                raise self.refused("`&&` with nothing after it")
            mask &= self.union()
        self.at += 1
        return ~mask if is_negated else mask

    def union(self) -> Mask:
        if self.read("&&"):
            raise self.refused("`&&` with nothing before it")
        mask = self.ranges("")
        while True:
            mask |= self.bracketed() if self.read(r"\[") else self.member(may_be_range=True)
            if self.read(r"(?=\]|&&)"):
                return mask

    def member(self, may_be_range: bool) -> Mask:
        """One character, a range of them, or a named class."""
        if shorthand := self.read(r"\\([dswhvDSWHV])"):
            mask = self.ranges(SHORTHANDS[shorthand[1].lower()])
            return ~mask if shorthand[1].isupper() else mask
        if named := self.read(r"\\([pP])(?:\{([^}]*)\}|([A-Z]))"):
            mask = self.property(named[2] or named[3] or "")
            return ~mask if named[1] == "P" else mask
        first = last = self.character()
        if may_be_range and self.read(r"-(?![\]\[])"):
            last = self.character()
        if last < first:
            raise self.invalid(f"the range `{first}-{last}` runs backwards")
        return self.either_case(self.ranges(first + last))

    def character(self) -> str:
        if (plain := self.next_character("a `[` is not closed")) != "\\":
            return plain
        if numbered := self.read(NUMBERED):
            octal, *hexadecimal = numbered.groups("")
            code = int(octal, 8) if octal else int("".join(hexadecimal), 16)
            if 0xD800 <= code < 0xE000 or code >= UNICODE:
                raise self.refused(f"`\\{numbered[0]}`, which is no whole character")
            return chr(code)
        escaped = self.next_character("it ends in a backslash")
        if escaped == "c":
            return chr(ord(self.next_character("it ends in `\\c`")) ^ 64)
        if escaped.isascii() and escaped.isalnum() and escaped not in CONTROLS:
            raise self.refused(f"`\\{escaped}` there")
        return CONTROLS.get(escaped, escaped)

    def property(self, name: str) -> Mask:
        if name in POSIX:
            return self.either_case(self.ranges(POSIX[name]))
        if not (category := CATEGORY.fullmatch(name)):
            raise self.refused(f"the class `\\p{{{name}}}`")
        if "i" in self.flags and category[1] in ("Lu", "Ll", "Lt"):
            return self.category("Lu") | self.category("Ll") | self.category("Lt")
        return self.category(category[1])

    def category(self, name: str) -> Mask:
        return np.strings.startswith(_categories(self.alphabet), name)

    def ranges(self, ends: str) -> Mask:
        mask = np.zeros(self.alphabet, bool)
        for first, last in zip(ends[::2], ends[1::2]):
            mask[ord(first) : ord(last) + 1] = True
        return mask

    def either_case(self, mask: Mask) -> Mask:
        """`(?i)` knows only ASCII's letters."""
        if "i" in self.flags:
            upper, lower = (slice(ord(first), ord(first) + 26) for first in "Aa")
            mask[upper] = mask[lower] = mask[upper] | mask[lower]
        return mask
