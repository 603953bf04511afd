"""`--report`: one page that needs no other file, and runs no script. All text in it is escaped."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from html import escape
from pathlib import Path

from matfuse.cli.statistics import costliest, summary
from matfuse.cli.stored import reasons_for_storing
from matfuse.diagnostics.picture import plan_svg
from matfuse.diagnostics.profile import Cost, Line, Planned, Profile
from matfuse.io.storage import is_stream, replacing
from matfuse.plan import Plan
from matfuse.plan.text import step_lines, value_names
from matfuse.support.errors import FileError, Source, Span
from matfuse.values.memory import format_bytes

MOST_PLANS = 100
COSTLIEST = 8
HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""


def check_writable(path: str, script: Source) -> None:
    """Raise before a long run, rather than after it, if the report could not be written."""
    if os.path.isdir(path) or not os.access(os.path.dirname(path) or ".", os.W_OK):
        raise FileError(f"cannot write the report to {path}", hint="name a file in a folder that exists")
    if path.endswith(".dml") or os.path.realpath(path) == os.path.realpath(script.name):
        raise FileError(
            f"the report would replace the script {path}", hint="--report takes a name such as out.html"
        )


def write_report(path: str, script: Source, profile: Profile, ending: str | None) -> None:
    page = "\n".join(_Page(script, profile).parts(ending))
    content = page.encode(errors="replace")
    try:
        if is_stream(path):
            Path(path).write_bytes(content)
        else:
            with replacing(path) as replacement:
                replacement.new.write_bytes(content)
    except OSError as problem:
        raise FileError(f"cannot write the report to {path}: {problem.strerror}") from None


class _Page:
    def __init__(self, script: Source, profile: Profile) -> None:
        self.script, self.profile = script, profile
        lines = [*profile.by_line, *[line for planned in profile.plans for line in planned.lines]]
        self.sources = list(dict.fromkeys([script, *[source for source, _ in lines]]))
        self.seconds = sum(cost.seconds for cost in profile.by_line.values()) or 1.0

    def parts(self, ending: str | None) -> Iterator[str]:
        profile, name = self.profile, escape(self.script.name)
        style = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")
        yield f"{HEAD}<title>{name}: matfuse report</title><style>{style}</style><h1>{name}</h1>"
        figures = "".join(f"<div><dt>{k}</dt><dd>{v}</dd></div>" for k, v in summary(profile).items())
        yield f"<dl>{figures}</dl>" + (f"<pre>{escape(ending)}</pre>" if ending else "")

        yield "<h2>Costliest lines</h2>"
        yield _table(
            self._row(cost, self._link(line), Span(*line).source_line.strip()[:200])
            for line, cost in costliest(profile.by_line.items(), COSTLIEST)
        )
        yield "<h2>Source</h2><p class=faint>A fused pass counts for one of the lines that it covers.</p>"
        for source in self.sources:
            yield f"<h3>{escape(source.name)}</h3>{_table(self._source_rows(source))}"

        yield "<h2>Plans, costliest first</h2>"
        plans = sorted((p for p in profile.plans if p.plan.steps), key=self._plan_seconds, reverse=True)
        for planned in plans[:MOST_PLANS]:
            yield from self._plan(planned)
        if len(plans) > MOST_PLANS:
            yield f"<p>{len(plans) - MOST_PLANS} cheaper plans are left out.</p>"
        if not plans:
            yield "<p>Nothing was planned: -O0 and blocks of scalars run as they are written.</p>"

    def _source_rows(self, source: Source) -> Iterator[str]:
        """All of the script; of other files, the lines that ran."""
        planned = {line for plan in self.profile.plans for origin, line in plan.lines if origin is source}
        for number, text in enumerate(source.text.rstrip().split("\n"), 1):
            cost = self.profile.by_line.get((source, number))
            if cost or number in planned or source == self.script:
                yield self._row(
                    cost, f"<span class=faint>{number}</span>", text, self._anchor((source, number))
                )

    def _row(self, cost: Cost | None, place: str, text: str, anchor: str = "") -> str:
        start = f'<tr id="{anchor}">' if anchor else "<tr>"
        if cost is None:
            return f"{start}<td><td><td><td>{place}<td>{escape(text)}"
        size, share = format_bytes(cost.bytes) if cost.bytes else "", f"{cost.seconds / self.seconds:.1%}"
        figures = f"<td>{cost.seconds * 1e3:,.1f}<td>{cost.runs:,}<td>{size}"
        return f'{start}{figures}<td>{place}<td style="--share:{share}" title="{share}">{escape(text)}'

    def _plan(self, planned: Planned) -> Iterator[str]:
        lines, made = planned.lines, self.profile.plans_made[planned.lines]
        own = sorted(line for line in lines if line[0] is lines[0][0])
        where = self._link(own[0]) + (f" to {own[-1][1]}" if len(own) > 1 else "") if own else "A block"
        figures = (
            f"{self._plan_seconds(planned) * 1e3:,.1f} ms, {format_bytes(planned.plan.memory)} at the peak"
        )
        yield f"<h3>{where} <span class=faint>{figures}{f', one of {made} plans' * (made > 1)}</span></h3>"
        rules = Counter(firing.rule for firing in planned.fired)
        if rules:
            fired = [f"<code>{escape(rule)}</code>{f' ({n} times)' * (n > 1)}" for rule, n in rules.items()]
            yield f"<p>Rules that fired: {', '.join(fired)}</p>"
        yield f"<figure>{plan_svg(planned.plan)}</figure>{_table(self._step_rows(planned.plan), 'step')}"
        if reasons := [f"<li>{escape(reason)}" for reason in reasons_for_storing(planned.plan)]:
            yield f"<ul>{''.join(reasons)}</ul>"

    def _step_rows(self, plan: Plan) -> Iterator[str]:
        names, costs = value_names(plan), [(step, self.profile.by_step[step]) for step in plan.steps]
        for step, cost in costliest(costs, COSTLIEST // 2):
            yield self._row(cost, escape(step.title), "\n".join(step_lines(step, names))[:400])

    def _plan_seconds(self, planned: Planned) -> float:
        return sum(self.profile.by_step[step].seconds for step in planned.plan.steps)

    def _anchor(self, line: Line) -> str:
        return f"s{self.sources.index(line[0])}l{line[1]}"

    def _link(self, line: Line) -> str:
        return f'<a href="#{self._anchor(line)}">{escape(os.path.basename(line[0].name))}:{line[1]}</a>'


def _table(rows: Iterable[str], place: str = "line") -> str:
    return "\n".join([f"<table><tr><th>ms<th>runs<th>largest<th>{place}<th>", *rows, "</table>"])
