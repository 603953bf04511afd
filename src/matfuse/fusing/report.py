"""What `explain` tells: for each line, whether it was compiled, and its share of the time."""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import dataclass, field

from matfuse.compiler.python.specialise import Unit
from matfuse.compiler.python.state import State
from matfuse.frontends.python.gradients import BY_ITSELF
from matfuse.frontends.python.source import Source
from matfuse.frontends.python.steps import Step

WIDEST_SOURCE = 70
AS_ALGEBRA = "as matrix algebra"


@dataclass
class Line:
    seconds: float = 0.0
    is_compiled: bool = False
    is_python: bool = False
    reasons: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)
    remarks: set[str] = field(default_factory=set)
    rewrites: set[str] = field(default_factory=set)

    def verdict(self) -> str:
        if reasons := self.reasons - {BY_ITSELF}:
            return f"Python: {'; '.join(sorted(reasons))}"
        if self.reasons and AS_ALGEBRA not in self.remarks:
            return BY_ITSELF
        if self.is_compiled:
            names = ", ".join(f"`{name}`" for name in sorted(self.called))
            verdict = " ".join(["compiled", *sorted(self.remarks)]) + f", and calls {names}" * bool(names)
            return verdict + f": {'; '.join(sorted(self.rewrites))}" * bool(self.rewrites)
        return "Python" if self.is_python else ""


class Report:
    """The lines of a function and of its helpers, each as compiled or left to Python."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.remark = ""
        self._lines: dict[Source, dict[int, Line]] = defaultdict(lambda: defaultdict(Line))

    def begin(self, source: Source) -> None:
        self._lines[source]

    def add_python(self, source: Source, step: Step, reason: str, seconds: float) -> None:
        line = self._lines[source][step.line]
        line.is_python, line.seconds, self.seconds = True, line.seconds + seconds, self.seconds + seconds
        line.reasons.update(filter(None, [reason]))

    def add_algebra(self, source: Source, number: int, rewrites: set[str] | None, seconds: float) -> None:
        """A line of a region. It has None for rewrites if it does no work on arrays."""
        line = self._lines[source][number]
        line.is_compiled, line.seconds, self.seconds = True, line.seconds + seconds, self.seconds + seconds
        if rewrites is not None:
            line.remarks.add(AS_ALGEBRA)
            line.rewrites |= rewrites

    def add_native(self, unit: Unit, state: State) -> None:
        for step, program in unit.covered.items():
            line, word = self._lines[program.source][step.line], unit.clocks.get(step)
            line.is_compiled |= step not in unit.stops
            line.called |= unit.called.get(step, set())
            line.remarks.update([unit.remarks[step]] if step in unit.remarks else [])
            if word is not None:
                seconds, state.ints[word] = state.ints[word] / 1e9, 0
                line.seconds, self.seconds = line.seconds + seconds, self.seconds + seconds

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [self.remark, *map(self._listing, self._lines)]))

    __repr__ = __str__

    def __contains__(self, text: str) -> bool:
        return text in str(self)

    def _listing(self, source: Source) -> str:
        code, lines = source.code, self._lines[source]
        first = source.node.lineno
        texts = {
            number: source.line(number) for number in range(first, (source.node.end_lineno or first) + 1)
        }
        margin = len(texts[first]) - len(texts[first].lstrip())
        width = min(max(map(len, texts.values())) - margin, WIDEST_SOURCE)
        rows = [f"{code.co_qualname} ({os.path.basename(code.co_filename)}:{first})"]
        for number, text in texts.items():
            verdict = (line := lines.get(number, Line())).verdict()
            share = f"{line.seconds / (self.seconds or 1):.0%}" if verdict else ""
            shown = text.removeprefix(" " * margin)
            rows.append(f"{number:5} {share:>4} | {shown:{width}}  {verdict}".rstrip())
        return "\n".join(rows)
