"""Timing the lines of a unit, for `explain`."""

from __future__ import annotations

import time
from typing import Any

from matfuse.compiler.python.code import Code
from matfuse.frontends.python.steps import Step
from matfuse.loops.ir import I64
from matfuse.loops.values import Value


class Stopwatch:
    """Writes code that adds the time since the last line began to that line's word."""

    def __init__(self, k: Code) -> None:
        self.k, self.words = k, dict[Step, int]()
        self._line: Any = None
        self._since, self._word = k.shared_variable(I64), k.shared_variable(I64)
        self._since.value, self._word.value = self._now(), k.new_words(1)

    def _now(self) -> Value:
        k = self.k
        both = k.local_array(2, I64)
        k.do("call", k.constant(time.CLOCK_MONOTONIC), both.address, attribute="clock_gettime")
        return both[0] * 10**9 + both[1]

    def switch_to(self, step: Step, is_forced: bool = False) -> None:
        k = self.k
        if is_forced or (step.line, id(k.body)) != self._line:
            self._line, now, word = (step.line, id(k.body)), self._now(), self._word.value
            k.words[word] = k.words[word] + (now - self._since.value)
            self._since.value = now
            self._word.value = self.words.get(step) or self.words.setdefault(step, k.new_words(1))
