"""Running `parfor`: whether iterations or kernels get the threads, and how many iterations fit in memory."""

from __future__ import annotations

import math
import sys
import time
from collections import deque
from dataclasses import replace
from functools import cached_property, partial

from matfuse.backends.cpu import blas
from matfuse.backends.reference.variables import Variables, unset_variable
from matfuse.compiler.blocks import LoopScope
from matfuse.frontends.dml.builtins.indexing import LEFT_INDEX
from matfuse.ir import Block, Call, Evaluate, For, Kind, Node
from matfuse.ir.program import reads, walk
from matfuse.ops.calls import usual_meaning
from matfuse.ops.signature import facts_of
from matfuse.plan import placement
from matfuse.runtime.conditions import iterations_of
from matfuse.runtime.hot_loops import HotLoop
from matfuse.runtime.interpreter import Interpreter
from matfuse.runtime.parfor.tasks import Tasks
from matfuse.support import settings
from matfuse.support.errors import ArgumentError, Error, LimitError
from matfuse.values import Structured, Value
from matfuse.values.encoded import decode_variables
from matfuse.values.lists import DmlList

MOST_TASKS = 256
MOST_SUMMING_TASKS = 32  # each costs one more pass over the accumulators
SECONDS_WORTH_THREADS = 0.02  # for the rest of a run
BYTES_THAT_MEAN_WORK = 1 << 20  # iterations that handle such a matrix go to threads with no trial
TASKS_PER_WORKER_TO_RACE = 16
RUN_PER_TRIAL = 12  # the winner of a race gets this many times the tasks of its trial
TEMPORARIES = 2  # the matrices of its largest size that an iteration is expected to hold at once


class ParallelLoop:
    def __init__(self, runtime: Interpreter, loop: For, outer: LoopScope | None) -> None:
        assert loop.parallel
        self.runtime, self.loop, self.parallel, self.iterations = (
            runtime,
            loop,
            loop.parallel,
            iterations_of(loop),
        )
        self.scope = LoopScope.of(loop, outer)
        self.body = runtime.compile_body(loop.body, self.scope)
        self.hot = HotLoop(runtime, replace(loop, parallel=None), self.scope)
        self.seconds_per_iteration: float | None = None  # in the last run

    def run(self, variables: Variables) -> None:
        try:
            values = self.iterations(variables)
            if abs(values.stop - values.start) > sys.maxsize:
                raise LimitError("the range of a `parfor` must fit in 64 bits")
            decode_variables(variables, (*self.parallel.results, *self.parallel.accumulators))
            self._check_accumulators(variables)
            if values and not self._ran_on_cluster(variables, values):
                self._run_here(variables, values)
        except Error as error:
            raise error.at(self.loop.span) from None
        if values:
            variables[self.loop.variable] = values[-1]
        if self.runtime.observer.watches_loops:
            self.runtime.observer.loop_ended(self.loop.span)

    def _ran_on_cluster(self, variables: Variables, values: range) -> bool:
        """The code for clusters is imported only if the settings, an option or an operand may call for it."""
        chosen = settings.current()
        is_asked = (
            chosen.scheduler
            or chosen.master
            or placement.is_forced(chosen)
            or "mode" in self.parallel.options
        )
        if chosen.mode == "singlenode" or not (is_asked or any(map(_is_remote, variables.values()))):
            return False
        from matfuse.runtime.parfor import remote

        return remote.run(self.runtime, self.loop, variables, values)

    def _run_here(self, variables: Variables, values: range) -> None:
        started, self.scope.trips = time.perf_counter(), len(values)
        self.scope.enter(variables)
        parts = self._cut(values, variables)
        workers = min(self._most_workers(variables), len(parts))
        hoisted: deque[Variables] = deque(maxlen=1)  # by one worker, for the loops around this one
        tasks = Tasks(
            self.loop, partial(self._iterate, hoisted), parts, dict(variables), self.runtime.observer
        )
        for name in tasks.results:
            variables.pop(name, None)  # so that iterations that run in turn write in place
        if workers > 1:
            self._schedule(tasks, workers)
        tasks.run_in_turn(tasks.left)
        variables.update({name: tasks.variables[name] for name in tasks.results if name in tasks.variables})
        variables.update(tasks.sums)
        variables.update(*hoisted)
        self.scope.leave(variables)
        self.seconds_per_iteration = (time.perf_counter() - started) / len(values)

    def _iterate(self, hoisted: deque[Variables], variables: Variables, values: range) -> None:
        done = self.hot.offer(variables, len(values), values) if self.runtime.settings.level > 0 else 0
        for value in () if done is None else values[done:]:
            variables[self.loop.variable] = value
            self.body(variables)
        hoisted.append(self.scope.outliving_values(variables))

    def _schedule(self, tasks: Tasks, workers: int) -> None:
        """Run tasks on several threads for as long as that is faster than running them in turn."""
        size = len(tasks.parts[0])
        if self.seconds_per_iteration is not None:
            worthwhile = self.seconds_per_iteration * size * tasks.left >= SECONDS_WORTH_THREADS
        else:
            worthwhile = self._largest_matrix(tasks.variables) >= BYTES_THAT_MEAN_WORK
        while not worthwhile and tasks.left > 1:
            worthwhile = _seconds_per_task(tasks, 1, 1) * tasks.left >= SECONDS_WORTH_THREADS

        # Threads may gain nothing: Python code holds the GIL, and some kernels already use every core.
        # So we time both ways on iterations that must run anyway, and compare each way's shortest time.
        best, trial = {workers: math.inf, 1: math.inf}, 3 * workers
        while tasks.left >= TASKS_PER_WORKER_TO_RACE * workers:
            for count, threads in ((trial, workers), (trial, workers), (2, 1)):
                best[threads] = min(best[threads], _seconds_per_task(tasks, count, threads))
            winner, count = min(best, key=best.__getitem__), RUN_PER_TRIAL * trial
            if tasks.left < count + TASKS_PER_WORKER_TO_RACE * workers:
                count = tasks.left
            best[winner] = min(best[winner], _seconds_per_task(tasks, count, winner))
        if tasks.left > 1:
            tasks.run_at_once(tasks.left, min(workers, tasks.left))

    def _cut(self, values: range, variables: Variables) -> list[range]:
        """The cut does not depend on the number of threads, so neither does the rounding of sums."""
        most = MOST_SUMMING_TASKS if self.parallel.accumulators else MOST_TASKS
        size = max(self._option("tasksize", variables) or 1, math.ceil(len(values) / most))
        return [values[start : start + size] for start in range(0, len(values), size)]

    def _most_workers(self, variables: Variables) -> int:
        budget = settings.current()
        workers = min(budget.threads, self._option("par", variables) or budget.threads, blas.MOST_CALLERS)
        shared = [facts_of(variables.get(name)) for name in self.parallel.results]
        can_merge = (Kind.SCALAR, Kind.TENSOR, *[Kind.LIST] * self._is_checked(variables))
        if workers == 1 or any(facts.kind not in can_merge or facts.remote for facts in shared):
            return 1
        sums = [facts_of(variables[name]) for name in self.parallel.accumulators]
        each = sum(facts.bytes for facts in (*shared, *sums * 3)) + TEMPORARIES * self._largest_matrix(
            variables
        )
        held = sum(facts.bytes for facts in map(facts_of, variables.values()) if not facts.remote)
        return max(min(workers, int((budget.memory - held) / (each + 1))), 1)

    def _largest_matrix(self, variables: Variables) -> float:
        """The bytes of the largest matrix that an iteration is known to make, or to use whole."""
        names, nodes = self._handled
        facts = [*[facts_of(variables.get(name)) for name in names], *[node.facts for node in nodes]]
        return max((f.bytes for f in facts if f.is_tensor and not f.remote), default=0.0)

    @cached_property
    def _handled(self) -> tuple[set[str], list[Node]]:
        names, nodes = set(), []
        for statement in walk(self.loop.body):
            if isinstance(statement, Call | Evaluate):
                names |= reads(statement)
            elif isinstance(statement, Block):
                for node in statement.graph.nodes:
                    if not node.is_leaf and usual_meaning(node.op) is not LEFT_INDEX:
                        nodes.append(node)
                    whole = node.inputs[1:] if usual_meaning(node.op).reads_part else node.inputs
                    names |= {source.name for source in whole if source.is_variable}
        return names, nodes

    def _option(self, name: str, variables: Variables) -> int | None:
        if name not in self.parallel.options:
            return None
        value = variables.get(self.parallel.options[name])
        if not isinstance(value, int | float) or not math.isfinite(value):
            raise ArgumentError(f"`{name}` of `parfor` must be a number")
        return int(value) if value >= 1 else None

    def _is_checked(self, variables: Variables) -> bool:
        return "check" not in self.parallel.options or bool(self._option("check", variables))

    def _check_accumulators(self, variables: Variables) -> None:
        for name in self.parallel.accumulators:
            if name not in variables:
                raise unset_variable(name, self.loop.span)
            kind = facts_of(variables[name]).kind
            if kind is not Kind.TENSOR and (kind is not Kind.SCALAR or self._is_checked(variables)):
                raise ArgumentError(
                    f"`parfor` cannot add to the outer {kind} `{name}`", hint="add to a matrix instead"
                )


def _is_remote(value: Value) -> bool:
    if not isinstance(value, DmlList):
        return isinstance(value, Structured) and value.is_remote
    from matfuse.backends.distributed import choice

    return choice.is_remote(value)


def _seconds_per_task(tasks: Tasks, count: int, workers: int) -> float:
    started, count = time.perf_counter(), min(count, tasks.left)
    if workers > 1:
        tasks.run_at_once(count, workers)
    else:
        tasks.run_in_turn(count)
    return (time.perf_counter() - started) / max(count, 1)
