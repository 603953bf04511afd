"""The run-time conditions under which a vectorised loop does what the loop itself would."""

import math
from collections.abc import Mapping
from enum import Enum, auto
from typing import TypeGuard

from matfuse.frontends.dml.builtins.cellwise import RightBroadcast
from matfuse.ir import Facts, Graph, Kind, Node, Operator
from matfuse.ops.calls import Choice
from matfuse.ops.core.arithmetic import MULTIPLY
from matfuse.ops.core.map import Cellwise
from matfuse.ops.definition import operator
from matfuse.ops.signature import facts_of
from matfuse.support.errors import Error
from matfuse.values import Value

FEWEST_ITERATIONS = 16
LARGEST_EXACT_INT = 2**53


class Assumption(Enum):
    """What the vectorised form took for granted of a value in one iteration."""

    ONE_ROW = auto()
    ONE_COLUMN = auto()
    MATRIX = auto()
    NUMBER = auto()  # or a boolean
    NUMERIC = auto()  # either of the two above
    INT = auto()
    NO_INT = auto()
    KNOWN_OR_NO_INT = auto()
    TRUE = auto()

    def is_met_by(self, facts: Facts) -> bool:
        is_int = facts.is_scalar and facts.scalar_type is not float
        is_number = facts.is_scalar and facts.scalar_type is not str
        return {
            Assumption.ONE_ROW: facts.shape[0] == 1,
            Assumption.ONE_COLUMN: facts.shape[1] == 1,
            Assumption.MATRIX: facts.is_matrix,
            Assumption.NUMBER: is_number,
            Assumption.NUMERIC: is_number or facts.is_matrix,
            Assumption.INT: type(facts.value) is int,
            Assumption.NO_INT: not is_int,
            Assumption.KNOWN_OR_NO_INT: facts.value is not None or not is_int,
            Assumption.TRUE: facts.value is True,
        }[self]


@operator()
def IS_LONG(start: Value, stop: Value, step: Value) -> bool:
    """Whether a loop counts up by one, for long enough to repay vectorising."""
    return (
        _is_whole(start)
        and _is_whole(stop)
        and _is_whole(step)
        and step == 1
        and stop - start + 1 >= FEWEST_ITERATIONS
    )


class RuntimeCheck(Operator):
    """`guard(start, stop, *variables)`: whether the first and the last iteration would go as assumed.

    Indices move in step with the loop, so what holds at both ends holds between them. Only facts are
    computed: no cell is read. `assumptions` and `meanings` are keyed by position in `iteration.nodes`.
    """

    name = "can_vectorise"
    reads_cells = False

    def __init__(
        self,
        iteration: Graph,
        counter: str,
        assumptions: Mapping[int, set[Assumption]],
        meanings: Mapping[int, Operator],
    ) -> None:
        self.iteration, self.counter, self.assumptions, self.meanings = (
            iteration,
            counter,
            assumptions,
            meanings,
        )
        self.variables = [name for name in iteration.variables if name != counter]

    def facts(self, *inputs: Facts) -> Facts:
        return Facts.constant(True) if self._is_proved(*inputs) else Facts.scalar(bool)

    def reference(self, *values: Value) -> bool:
        return self._is_proved(*map(facts_of, values))

    def work(self, result: Facts, *inputs: Facts) -> float:
        return 0

    def _is_proved(self, start: Facts, stop: Facts, *variables: Facts) -> bool:
        if not (_is_whole(start.value) and _is_whole(stop.value) and start.value <= stop.value):
            return False
        known = dict(zip(self.variables, variables))
        try:
            first, last = [
                self._as_assumed({**known, self.counter: Facts.constant(int(end.value))})
                for end in (start, stop)
            ]
        except Error:
            return False
        return first is not None and last is not None and self._ints_are_exact(first, last)

    def _as_assumed(self, known: Mapping[str, Facts]) -> dict[Node, Facts] | None:
        """The facts of one iteration, if it meets every assumption."""
        found: dict[Node, Facts] = {}
        for position, node in enumerate(self.iteration.nodes):
            inputs = [found[source] for source in node.inputs]
            facts = known[node.name] if node.is_variable else node.op.facts(*inputs) if inputs else node.facts
            meant = self.meanings.get(position)
            if meant and isinstance(node.op, Choice) and node.op.possible(inputs)[0].builtin is not meant:
                return None
            is_sized = facts.kind is not Kind.UNKNOWN and not (facts.is_matrix and not facts.is_sized)
            if not (
                is_sized
                and facts.cells
                and all(each.is_met_by(facts) for each in self.assumptions.get(position, ()))
            ):
                return None
            found[node] = facts
        return found

    def _ints_are_exact(self, first: Mapping[Node, Facts], last: Mapping[Node, Facts]) -> bool:
        """Whether doubles can hold the ints that are widened. A product may peak between the two ends."""
        largest: dict[Node, float] = {}
        for position, node in enumerate(self.iteration.nodes):
            facts = first[node]
            if facts.scalar_type is bool:
                largest[node] = 1
            elif facts.scalar_type is int:
                op = node.op.cellwise if isinstance(node.op, RightBroadcast) else node.op
                op = self.meanings.get(position, op)
                if isinstance(op, Cellwise) and all(source in largest for source in node.inputs):
                    largest[node] = (math.prod if op is MULTIPLY else sum)(largest[n] for n in node.inputs)
                else:
                    ends = (facts.value, last[node].value)
                    largest[node] = math.inf if None in ends else max(map(abs, ends))
                if position in self.assumptions and not largest[node] < LARGEST_EXACT_INT:
                    return False
        return True


def _is_whole(value: object) -> TypeGuard[float]:
    return type(value) is int or (type(value) is float and value.is_integer())
