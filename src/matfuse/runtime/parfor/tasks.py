"""One run of a `parfor`: its iterations as tasks, which give the same results on one thread or many.

Tasks may end in any order, but what they print and what they add to the accumulators counts in task order.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from matfuse.backends.reference.variables import Variables
from matfuse.compiler.observer import Observer
from matfuse.ir import For
from matfuse.ops.core.arithmetic import ADD
from matfuse.ops.signature import facts_of
from matfuse.runtime.parfor.merge import merged
from matfuse.runtime.threads import run_on_threads
from matfuse.support import output
from matfuse.values import Sparse, Value
from matfuse.values.encoded import decode_variables

Iterate = Callable[[Variables, range], None]

TASKS_AHEAD_PER_WORKER = 2  # of the oldest unfinished one, since each holds its partial sums until its turn


class Tasks:
    def __init__(
        self, loop: For, iterate: Iterate, parts: Sequence[range], variables: Variables, observer: Observer
    ) -> None:
        """It takes over `variables`, which holds the results once every task has run."""
        assert loop.parallel
        self.loop, self.iterate, self.parts, self.variables, self.observer = (
            loop,
            iterate,
            parts,
            variables,
            observer,
        )
        self.results = [name for name in loop.parallel.results if not is_scalar(variables.get(name))]
        self.sums = {
            name: variables[name]
            for name in loop.parallel.accumulators
            if hasattr(variables.get(name), "shape")
        }
        self._output = output.current()
        self._turn = threading.Condition()
        self._started = self._counted = self._iterations = 0
        self._total = sum(map(len, parts))
        self._printed: dict[int, list[str | output.Notice]] = {}
        self._ended: dict[int, Variables | BaseException] = {}
        self._failure: BaseException | None = None  # the first in task order
        self._abandoned = False

    @property
    def left(self) -> int:
        return len(self.parts) - self._started

    def run_in_turn(self, count: int) -> None:
        """The next tasks one after another, so that their kernels have every thread."""
        for _ in range(min(count, self.left)):
            self._started += 1
            self._count(self._perform(self._started - 1, self.variables))

    def run_at_once(self, count: int, workers: int) -> None:
        """The next tasks on several threads, which share out the thread and memory budgets."""
        end = self._started + min(count, self.left)
        copies = [dict(self.variables) for _ in range(workers)]
        run_on_threads([partial(self._work, own, end, workers) for own in copies], self._abandon)
        if self._failure:
            raise self._failure
        for name in self.results:
            self.variables[name] = merged(name, self.variables[name], [own.pop(name) for own in copies])

    def _abandon(self) -> None:
        with self._turn:
            self._abandoned = True
            self._turn.notify_all()

    def _work(self, variables: Variables, end: int, workers: int) -> None:
        while (task := self._claim(end, workers)) is not None:
            outcome: Variables | BaseException
            try:
                with output.sent_to(partial(self._print, task)):
                    outcome = self._perform(task, variables)
            except BaseException as problem:
                outcome = problem
            with self._turn:
                self._ended[task] = outcome
                try:
                    self._count_those_in_turn()
                except BaseException as problem:
                    self._failure, self._abandoned = problem, True
                self._turn.notify_all()

    def _claim(self, end: int, workers: int) -> int | None:
        window = TASKS_AHEAD_PER_WORKER * workers if self.sums else len(self.parts)
        with self._turn:
            self._turn.wait_for(lambda: self._abandoned or self._started - self._counted < window)
            if self._abandoned or self._started >= end:
                return None
            self._started += 1
            return self._started - 1

    def _perform(self, task: int, variables: Variables) -> Variables:
        """Run its iterations, and return what they add."""
        variables.update({name: _zeros_like(total) for name, total in list(self.sums.items())})
        self.iterate(variables, self.parts[task])
        decode_variables(variables, (*self.results, *self.sums))
        return {name: variables.pop(name) for name in list(self.sums)}

    def _print(self, task: int, text: str | output.Notice) -> None:
        with self._turn:
            if task == self._counted and not self._abandoned:
                self._output(text)
            else:
                self._printed.setdefault(task, []).append(text)

    def _count_those_in_turn(self) -> None:
        while self._counted in self._ended and not self._abandoned:
            outcome = self._ended.pop(self._counted)
            if isinstance(outcome, BaseException):
                raise outcome
            self._count(outcome)
            for text in self._printed.pop(self._counted, ()):
                self._output(text)

    def _count(self, added: Variables) -> None:
        for name, part in added.items():
            self.sums[name] = ADD.reference(self.sums[name], part)
        self._iterations += len(self.parts[self._counted])
        self._counted += 1
        if self.observer.watches_loops:
            self.observer.iterated(self.loop.span, self._iterations, self._total)


def is_scalar(value: Value) -> bool:
    return isinstance(value, int | float | str)


def _zeros_like(matrix: Value) -> Value:
    shape = facts_of(matrix).shape
    return Sparse.zeros(*matrix.shape) if isinstance(matrix, Sparse) else np.zeros(shape)
