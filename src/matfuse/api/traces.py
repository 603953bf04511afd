"""What is kept of one trace of a function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from matfuse.api.guards import GlobalGuards
from matfuse.api.lookalikes import Tables
from matfuse.api.results import Results
from matfuse.frontends.numpy.evaluation import Pin
from matfuse.frontends.python.gradients import Recording


class Traced:
    def __init__(
        self,
        results: Results,
        pins: list[Pin],
        guards: GlobalGuards,
        tables: Tables | None,
        is_passing: bool = False,
    ) -> None:
        self.results, self.pins, self.guards, self.tables = results, pins, guards, tables
        self.is_passing = is_passing  # it serves only the call that made it
        self.callbacks: list[object] = []  # weak references, which drop the trace when an argument dies
        self.recording: Recording | None = None  # a gradient's, once `fuse` has asked for it
        self.calls = 0  # that took the general path

    def serves(self, data: Sequence[Any]) -> bool:
        return all(pin.holds(data) for pin in self.pins)
