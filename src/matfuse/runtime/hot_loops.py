"""Running a nest of loops as machine code, once that repays compiling it."""

from __future__ import annotations

from collections.abc import Set
from functools import cached_property
from time import perf_counter
from typing import TYPE_CHECKING

from matfuse.backends.reference.variables import Variables
from matfuse.compiler.blocks import LoopScope
from matfuse.compiler.payback import SECONDS_TO_COMPILE
from matfuse.ir import Block, Body, Call, For, If, While
from matfuse.ir.program import all_reads, bodies, count_nodes, reads, walk, with_callees
from matfuse.ops.calls import usual_meaning
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.signature import facts_of
from matfuse.runtime.interpreter import Interpreter
from matfuse.transforms.results import room_for_hoisting
from matfuse.values.compressed import Compressed
from matfuse.values.encoded import decode_variables

if TYPE_CHECKING:
    from matfuse.runtime.native_loops import NativeLoop

# What the interpreter adds to the work itself.
SECONDS_PER_NODE = 0.5e-6
TENSOR_SLOWDOWN = 8  # in a loop that has matrices
SECONDS_PER_MISS = 500e-6  # of a block's guards, after which it is planned again
# In a loop that has matrices. Looking is inferring its types and its gain, which may then prove too small.
SECONDS_TO_LOOK_AT_A_NODE, SECONDS_TO_COMPILE_A_NODE = 0.3e-3, 2e-3

BYTES_DECODED_PER_SECOND = 4e9
SECONDS_TO_ENTER = 50e-6
LONGEST_TRIP = 4  # times its overhead; beyond that, the interpreter's fused steps gain more than that loses
PATIENCE_AFTER_REFUSAL = 8
MOST_RESTARTS = 16
EXPECTED_INNER_TRIPS = 8
EXPECTED_NODES_IN_A_CALL = 30


class HotLoop:
    """Counts the time that a loop takes in the interpreter. The code generator is imported once it is hot."""

    def __init__(self, runtime: Interpreter, loop: For | While, scope: LoopScope) -> None:
        self.runtime, self.loop, self.scope = runtime, loop, scope
        self.is_eager = runtime.settings.level >= 3
        self.account = runtime.ledger.account(0 if self.is_eager else SECONDS_TO_COMPILE)
        self.seconds_per_trip = 0.0  # found at the first offer
        self.misses_per_trip = 0.0
        # How often a `while` turns, and how long its inner loops do, are guesses. So the interpreter must
        # really have spent what compiling it would cost, and again before it is compiled for other types.
        self.spent = self.least_spent = 0.0
        # A few runs of a `while` with matrices gain nothing over that loop compiled by itself.
        self.only_restarts = False
        self._last_offer = (0, 0.0)  # the iterations done by then, and the time

    @cached_property
    def _native(self) -> NativeLoop:
        from matfuse.runtime.native_loops import NativeLoop

        return NativeLoop(self.runtime, self.loop, self.scope)

    def offer(self, variables: Variables, trips: float, values: range | None, done: int = 0) -> int | None:
        """Count `trips` more iterations and, if the loop is now hot, go on with it as machine code.

        `values` is a `for` loop's range. Returns None if the loop has finished, or else the iterations done.
        """
        if not self.seconds_per_trip:
            self._estimate(variables)
        if self.only_restarts and self.scope.trips <= MOST_RESTARTS:
            return done
        each, account = self.seconds_per_trip + SECONDS_PER_MISS * self.misses_per_trip, self.account
        if self.least_spent and self._pace(done) > LONGEST_TRIP * each:
            return done
        seconds = trips * each
        ahead = max(trips, self.scope.trips - done)  # a `parfor` offers a task at a time
        if not ((self.is_eager or seconds >= SECONDS_TO_ENTER) and account.repays(ahead * each)):
            account.lose(seconds)
            return done
        is_due = self.spent >= self.least_spent
        if not (is_due or account.price == 0):
            account.lose(seconds)
            return done
        if not self._has_decoded(variables, ahead * each):
            return done
        before = self._native.compiler.compiled
        reached = self._native.run(variables, values, done, ahead + account.lost / each if is_due else 0)
        if self._native.compiler.compiled is not before:
            self.spent = 0
        if reached is None:
            account.price = 0
            return None
        account.lose(seconds)
        if not is_due and reached == done:
            return done
        if (needed := self._native.compiler.trips_to_repay) is None:  # it gains nothing with these types
            account.price = SECONDS_TO_COMPILE + PATIENCE_AFTER_REFUSAL * account.lost
        else:
            account.price = needed * each
        return reached

    def _pace(self, done: int) -> float:
        """The seconds that an iteration has taken since this run's last offer, or 0 at its first."""
        (before, then), self._last_offer = self._last_offer, (done, now := perf_counter())
        return (now - then) / (done - before) if 0 < before < done else 0.0

    def _has_decoded(self, variables: Variables, seconds: float) -> bool:
        """Machine code takes only arrays. A compressed matrix stays so in a loop of products with it.

        `seconds` are what machine code would save.
        """
        names = self._native.compiler.names
        packed = {name: x for name in names if isinstance(x := variables.get(name), Compressed)}
        if packed:
            dense = sum([facts_of(x).decoded.bytes for x in packed.values()])
            is_cheap = dense <= min(room_for_hoisting(), seconds * BYTES_DECODED_PER_SECOND)
            if not is_cheap or _is_multiplied((self.loop,), packed.keys()):
                return False
        decode_variables(variables, names)
        return True

    def _estimate(self, variables: Variables) -> None:
        test = self.loop.test if isinstance(self.loop, While) else ()
        has_matrices = any(hasattr(variables.get(name), "shape") for name in all_reads((self.loop,)))
        seconds = SECONDS_PER_NODE * (1 + _nodes((*test, *self.loop.body)))
        self.seconds_per_trip = seconds * (TENSOR_SLOWDOWN if has_matrices else 1)
        if not has_matrices or self.is_eager:
            return
        bodies_run = with_callees((self.loop,), self.runtime.program.functions)
        if isinstance(self.loop, For):
            has_while = any(isinstance(each, While) for body in bodies_run for each in walk(body))
            self.only_restarts = has_while and not self.loop.parallel
        else:
            self.account.price = max(
                self.account.price, SECONDS_TO_LOOK_AT_A_NODE * count_nodes((self.loop,))
            )
            self.least_spent = SECONDS_TO_COMPILE_A_NODE * sum(map(count_nodes, bodies_run))


def _is_multiplied(body: Body, names: Set[str]) -> bool:
    """Whether every run of the body takes one of these variables into a product, or into a call that may."""
    for statement in body:
        if isinstance(statement, Block):
            graph = statement.graph
            readers = [
                node
                for name in graph.variables.keys() & names
                for node in graph.readers[graph.variables[name]]
            ]
            if any(usual_meaning(reader.op) in (MATMUL, TRANSPOSE) for reader in readers):
                return True
        elif not isinstance(statement, If):
            inner = [each for part in bodies(statement) for each in part]
            if not reads(statement).isdisjoint(names) or _is_multiplied(tuple(inner), names):
                return True
    return False


def _nodes(body: Body) -> float:
    """About how many operators one run of a body executes."""
    count = 0.0
    for statement in body:
        if isinstance(statement, Block):
            count += sum([not node.is_literal for node in statement.graph.nodes])
        elif isinstance(statement, If):
            count += 1 + (_nodes(statement.then) + _nodes(statement.otherwise)) / 2
        elif isinstance(statement, Call):
            count += EXPECTED_NODES_IN_A_CALL
        elif isinstance(statement, For | While):
            count += EXPECTED_INNER_TRIPS * (1 + _nodes(statement.body))
    return count
