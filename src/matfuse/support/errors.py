"""What can go wrong, and where in the user's program it did."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NamedTuple, Self

LIBRARY_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "library", "")
MOST_CALLS_SHOWN = 12
WIDEST_SOURCE_SHOWN = 160


class Source(NamedTuple):
    """A program's text, under the name that messages give it."""

    name: str
    text: str


class Span(NamedTuple):
    """A stretch of one source line. Lines and columns count from 1; a width of 0 means the whole line."""

    source: Source
    line: int
    column: int = 1
    width: int = 0
    inlined: tuple[CallSite, ...] = ()  # calls that inlining removed, innermost first

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    @property
    def source_line(self) -> str:
        lines = self.source.text.split("\n")
        return lines[self.line - 1].rstrip("\r") if 0 < self.line <= len(lines) else ""


class CallSite(NamedTuple):
    function: str
    span: Span


class Error(Exception):
    """A mistake in a program or its input. `str()` gives the place, the source line and the cause."""

    def __init__(
        self, message: str, *, label: str | None = None, hint: str | None = None, span: Span | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.label = label
        self.hint = hint
        self.span: Span | None = None
        self.calls: list[CallSite] = []
        self.at(span)

    def at(self, span: Span | None) -> Self:
        """Place the error, unless something nearer to the cause already has."""
        if self.span is None and span is not None:
            self.span = span
            self.calls += span.inlined
        return self._out_of_the_library()

    def called_from(self, function: str, span: Span | None) -> Self:
        """Record that the error left `function`, which was called at `span`."""
        if span is not None:
            self.calls += (CallSite(function, span), *span.inlined)
        return self._out_of_the_library()

    def _out_of_the_library(self) -> Self:
        """An error in one of our own DML functions moves to the line that called it."""
        if self.span and _is_in_the_library(self.span):
            for depth, call in enumerate(self.calls):
                if not _is_in_the_library(call.span):
                    if not isinstance(self, Stopped):  # whose message names the function
                        place = f"{os.path.basename(self.span.source.name)}:{self.span.line}"
                        self.label = f"inside `{call.function}`, at {place}"
                    self.span, self.calls = call.span, self.calls[depth + 1 :]
                    break
        return self

    def __str__(self) -> str:
        lines = [f"{self.span}: error: {self.message}" if self.span else f"error: {self.message}"]
        if self.span and self.span.source_line:
            lines += _excerpt(self.span, self.label)
        elif self.label:
            lines.append(f"  {self.label}")
        calls = [f"  in {call.function}, called at {call.span}" for call in self.calls]
        if len(calls) > MOST_CALLS_SHOWN:
            half = MOST_CALLS_SHOWN // 2
            calls[half:-half] = [f"  ... {len(calls) - 2 * half} more calls ..."]
        return "\n".join(lines + calls + ([f"hint: {self.hint}"] if self.hint else []))


class ParseError(Error):
    """The text is not a valid program, or uses a name that nothing defines."""


class ArgumentError(Error, ValueError):
    """An operation was given a value of the wrong kind, or one outside its domain."""


class KindError(ArgumentError, TypeError):
    """The wrong kind of value, or arguments that do not match the parameters."""


class ShapeError(Error, ValueError):
    """Sizes do not fit together, or an index lies outside its matrix."""


class BoundsError(ShapeError, IndexError):
    """An index names something that is not there."""


class FileError(Error):
    """A file is missing, damaged or ambiguous, or cannot be written."""


class LimitError(Error):
    """The work needs more memory, disk or nesting depth than there is."""


class Stopped(Error):
    """The program itself called `stop`, or failed an `assert`."""


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    """A hint naming the known name nearest to a misspelt one."""
    import difflib

    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.7)
    return f"did you mean `{by_lower_case[nearest[0]]}`?" if nearest else None


def _is_in_the_library(span: Span) -> bool:
    return span.source.name.startswith(LIBRARY_FOLDER)


def _excerpt(span: Span, label: str | None) -> list[str]:
    text, start = span.source_line.replace("\t", " "), span.column - 1
    if len(text) > WIDEST_SOURCE_SHOWN:
        skipped = max(0, start - WIDEST_SOURCE_SHOWN // 2)
        text, start = text[skipped : skipped + WIDEST_SOURCE_SHOWN], start - skipped
    if span.width == 0:
        start = len(text) - len(text.lstrip())
    marks = "^" * max(1, min(span.width or len(text), len(text) - start))
    return [f"{span.line:>5} | {text}", f"      | {' ' * start}{marks} {label or ''}".rstrip()]
