"""What `-stats` prints."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TypeVar

from matfuse.diagnostics.profile import Cost, Profile, peak_memory
from matfuse.support.errors import Source, Span
from matfuse.values.memory import format_bytes

K = TypeVar("K")

WIDEST_SOURCE = 60


def summary(profile: Profile) -> dict[str, str]:
    operators = sum(cost.seconds for cost in profile.by_operator.values())
    peak = peak_memory()
    reused = f"{profile.reuse.runs} result(s), in place of about {profile.reuse.seconds:.3f} s"
    return {
        "total time": f"{profile.seconds:.3f} s",
        "in operators": f"{operators:.3f} s",
        "compile time": f"{profile.compiling.seconds:.3f} s for {profile.compiling.runs} kernel(s)",
        "plans made": str(profile.plans_made.total()),
        **({"reused": reused} if profile.reuse.runs else {}),
        "peak memory": format_bytes(peak) if peak else "unknown",
    }


def statistics_text(profile: Profile, count: int) -> str:
    lines = [(_line_text(*line), cost) for line, cost in costliest(profile.by_line.items(), count)]
    totals = "\n".join(f"  {name:<14}{value}" for name, value in summary(profile).items())
    tables = _table("operator", costliest(profile.by_operator.items(), count)), _table("line", lines)
    return "\n\n".join([f"\nStatistics\n{totals}", *tables])


def costliest(costs: Iterable[tuple[K, Cost]], count: int) -> list[tuple[K, Cost]]:
    return sorted(costs, key=lambda entry: -entry[1].seconds)[:count]


def _line_text(source: Source, line: int) -> str:
    return f"{os.path.basename(source.name)}:{line}  {Span(source, line).source_line.strip()[:WIDEST_SOURCE]}"


def _table(heading: str, rows: Iterable[tuple[str, Cost]]) -> str:
    lines = [f"  {'seconds':>9} {'runs':>9} {'largest':>9}  {heading}"]
    for name, cost in rows:
        size = format_bytes(cost.bytes) if cost.bytes else ""
        lines.append(f"  {cost.seconds:9.3f} {cost.runs:9} {size:>9}  {name}")
    return "\n".join(lines)
