"""Matching, replacing and splitting by a regular expression, as Java does them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import groupby, islice

from matfuse.ops.library.frames.java.regex_syntax import (
    ASCII,
    BASIC_PLANE,
    MOST_MARKS,
    UNICODE,
    UNSURE_GROUP,
    refusal,
    translate,
)
from matfuse.ops.library.frames.java.values import SUPPLEMENTARY, Thrown, as_code_points, as_units
from matfuse.support.errors import ArgumentError

REPLACEMENT_PART = re.compile(r"\\(.)|\$([0-9]+)|\$\{([a-zA-Z0-9]+)\}|([^\\$]+)|.", re.DOTALL)


class Regex:
    """Its methods take and give strings of UTF-16 units, but like Java's it matches whole characters."""

    def __init__(self, pattern: str) -> None:
        self.pattern = as_code_points(pattern)
        self.traits = translate(self.pattern, ASCII)
        self._for_ascii = self._compiled(self.traits.text)
        self.groups = self._for_ascii.groups
        self._for_alphabet: dict[int, re.Pattern[str]] = {}
        self._templates: dict[str, str] = {}

    def _compiled(self, translated: str) -> re.Pattern[str]:
        try:
            return re.compile(translated)
        except re.error as fault:
            is_behind = "look-behind" in fault.msg
            raise refusal(
                self.pattern, "a look-behind of varying length" if is_behind else fault.msg
            ) from None

    @cached_property
    def for_re2(self) -> str | None:
        """The same for Arrow's engine, on ASCII text without line ends; or None if there is none."""
        translation = translate(self.pattern, ASCII, for_re2=True)
        return translation.text if translation.is_regular else None

    @cached_property
    def only_character(self) -> str | None:
        """The character that it matches in ASCII text, if it is just one."""
        found = re.fullmatch(r"\[\\x(..)\]", self.traits.text)
        return chr(int(found[1], 16)) if found else None

    def _prepared(self, units: str) -> tuple[re.Pattern[str], str]:
        """The pattern for this text's alphabet, and the text as whole characters."""
        if units.isascii():
            return self._for_ascii, units
        text = as_code_points(units)
        alphabet = BASIC_PLANE if len(text) == len(units) else UNICODE
        if alphabet not in self._for_alphabet:
            self._for_alphabet[alphabet] = self._compiled(translate(self.pattern, alphabet).text)
        if self.traits.has_word_boundary and _most_marks(text) > MOST_MARKS:
            raise refusal(self.pattern, f"`\\b`, on text with over {MOST_MARKS} combining marks in a row")
        return self._for_alphabet[alphabet], text

    def matches(self, units: str) -> bool:
        compiled, text = self._prepared(units)
        return compiled.fullmatch(text) is not None

    def _found(self, compiled: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
        """After an empty match Java moves on, where Python would try for a longer one at the same place."""
        if not self.traits.may_be_empty:
            yield from compiled.finditer(text)
            return
        at = 0
        while at <= len(text) and (match := compiled.search(text, at)):
            yield match
            at = match.end() + (not match[0])

    def _require_whole_characters(self, compiled: re.Pattern[str], text: str) -> None:
        """Java looks for an empty match between the two units of an emoji too, and so tears it apart."""
        for wide in SUPPLEMENTARY.finditer(text) if self.traits.may_be_empty else ():
            halved = text[: wide.start()] + as_units(wide[0]) + text[wide.end() :]
            at_start = compiled.match(text, wide.start())
            if not (at_start and at_start[0]) and compiled.match(halved, wide.end()):
                raise ArgumentError(
                    f"in Java, the pattern `{self.pattern}` would match in the middle of {wide[0]}",
                    hint="make it match at least one character, as with `+` in place of `*`",
                )

    def replace(self, units: str, replacement: str, limit: int = 0) -> str:
        compiled, text = self._prepared(units)
        if replacement or limit:
            self._require_whole_characters(compiled, text)
        if (template := self._templates.get(replacement)) is None:
            if not compiled.search(text):  # Java reads the replacement only at a match
                return units
            template = self.template(replacement, r"\g<{}>")
            self._templates = {replacement: template}
        if not self.traits.may_be_empty:
            return as_units(compiled.sub(template, text, limit))
        pieces, end = [], 0
        for match in islice(self._found(compiled, text), limit or None):
            pieces += [text[end : match.start()], match.expand(template)]
            end = match.end()
        return as_units("".join(pieces) + text[end:])

    def template(self, replacement: str, group_form: str) -> str:
        """Java's replacement, for an engine that doubles backslashes and writes a group in this form."""

        def group(number: int) -> str:
            if number in self.traits.unsure_groups:
                raise refusal(self.pattern, UNSURE_GROUP)
            return group_form.format(number)

        groups, parts = self.groups, []
        for found in REPLACEMENT_PART.finditer(replacement):
            escaped, digits, name, plain = found.groups()
            if escaped or plain:
                parts.append((escaped or plain).replace("\\", "\\\\"))
            elif digits and int(digits[0]) <= groups:
                # Digits that would name a group beyond the last are plain text.
                length = max(n for n in range(1, len(digits) + 1) if int(digits[:n]) <= groups)
                parts.append(group(int(digits[:length])) + digits[length:])
            elif name in self.traits.names:
                parts.append(group(self.traits.names[name]))
            else:
                cause = f"`{found[0]}` in the replacement `{replacement}` names no group of `{self.pattern}`"
                raise Thrown(
                    "IllegalArgumentException", f"{cause}; a plain `$` or `\\` needs a `\\` before it"
                )
        return "".join(parts)

    def split(self, units: str, limit: int = 0) -> list[str]:
        """At most `limit` pieces, if that is positive. If it is 0, empty pieces at the end are dropped."""
        compiled, text = self._prepared(units)
        if limit <= 0 and not (self.traits.may_be_empty or self.groups):
            pieces = compiled.split(text)
        else:
            self._require_whole_characters(compiled, text)
            pieces, end = [], 0
            separators = (match for match in self._found(compiled, text) if match.end() > 0)
            for match in islice(separators, limit - 1 if limit > 0 else None):
                pieces.append(text[end : match.start()])
                end = match.end()
            pieces.append(text[end:])
        if limit == 0 and len(pieces) > 1:
            while pieces and not pieces[-1]:
                pieces.pop()
        return pieces if text is units else [*map(as_units, pieces)]


def _most_marks(text: str) -> int:
    runs = groupby(map(unicodedata.category, text))
    return max((len([*run]) for category, run in runs if category == "Mn"), default=0)


@lru_cache(maxsize=256)
def regex_of(pattern: str) -> Regex:
    return Regex(pattern)
