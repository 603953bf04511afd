"""Widening one iteration of a loop into all of them at once, as a loop vectoriser does.

A uniform value, the same in every iteration, stays as it is. A varying one becomes a matrix with a row, or a
column, for each iteration. What this assumes of sizes and types is recorded, for `runtime_checks` to test.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from matfuse.frontends.dml.builtins.arithmetic import QUOTIENT, REMAINDER
from matfuse.frontends.dml.builtins.cellwise import RightBroadcast
from matfuse.frontends.dml.builtins.indexing import INDEX, LEFT_INDEX
from matfuse.frontends.dml.builtins.means import Mean
from matfuse.ir import Builder, Facts, For, Graph, Kind, Node, Operator
from matfuse.ops.calls import Choice, usual_meaning
from matfuse.ops.core.arithmetic import ADD, DIVIDE, MAXIMUM, MINIMUM, MULTIPLY, SUBTRACT
from matfuse.ops.core.basics import AS_MATRIX, AS_SCALAR, IS_SET, LENGTH, NCOL, NROW
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import AGGREGATES, Axis, Reduce
from matfuse.ops.core.view import BROADCAST, TRANSPOSE
from matfuse.ops.library.casts import AS_DOUBLE, AS_INTEGER, DECLARED, MATRIX_AS_MATRIX, SCALAR_AS_SCALAR
from matfuse.ops.library.sequences import SEQ
from matfuse.transforms.passes.runtime_checks import Assumption, RuntimeCheck

FOLDS = {ADD: ADD, SUBTRACT: ADD, MINIMUM: MINIMUM, MAXIMUM: MAXIMUM}
ONE_LINE = {Axis.ROW: Assumption.ONE_ROW, Axis.COL: Assumption.ONE_COLUMN}


class Widened(NamedTuple):
    """A varying value, in all iterations."""

    node: Node
    axis: Axis  # ROW if each iteration has a row of `node`
    is_vector: bool = False  # else it is probably one cell in each iteration, and may be transposed freely
    is_scalar: bool = False


class Carried(NamedTuple):
    """A loop-carried variable: its value once every iteration has run as far as this node."""

    node: Node
    name: str
    by: object = None  # the fold that accumulates in it, or the side and the index by which it is written


class OuterSum(NamedTuple):
    """The sum, over the iterations, of a column times a row."""

    node: Node


class Vectorised(NamedTuple):
    graph: Graph
    has_vectors: bool
    loop: For
    condition: RuntimeCheck

    def guard(self, variable: str | None) -> Graph:
        """A block that assigns the run-time check's result to `variable`, or holds it as a check."""
        build, iteration = Builder(), self.condition.iteration
        inputs = []
        for name in (self.loop.start, self.loop.stop, *self.condition.variables):
            read = iteration.variables.get(name)
            build.span = iteration.spans.get(read) if read else self.loop.span
            inputs.append(build.variable(name))
        build.span = self.loop.span
        verdict = build.add(self.condition, *inputs)
        return build.finish({variable: verdict}) if variable else build.finish({}, [verdict])


class _Unsuitable(Exception):
    pass


def widen_loop(loop: For, iteration: Graph) -> Vectorised | None:
    try:
        return _Widener(loop, iteration).run()
    except _Unsuitable:
        return None


def _require(condition: object) -> None:
    if not condition:
        raise _Unsuitable


class _Widener:
    def __init__(self, loop: For, iteration: Graph) -> None:
        self.loop, self.iteration, self.build = loop, iteration, Builder()
        self.wide: dict[Node, Node | Widened | Carried | OuterSum] = {}  # a plain node is uniform
        self.inductions: set[Node] = set()  # the counter, plus or minus a uniform value
        self.assumptions: defaultdict[Node, set[Assumption]] = defaultdict(set)
        self.meanings: dict[Node, Operator] = {}
        self.places: dict[str, tuple[Axis, Node]] = {}  # the one line of each carried matrix that is touched
        self.is_indexed = self.has_vectors = False
        self.build.span = loop.span
        self.ends = [self.build.add(AS_INTEGER, self.build.variable(end)) for end in (loop.start, loop.stop)]
        self.first, self.last = map(self._iteration_at, self.ends)

    def run(self) -> Vectorised:
        iteration, counter = self.iteration, self.loop.variable
        _require(counter not in iteration.outputs)
        for node in iteration.nodes:
            self.build.span = iteration.spans.get(node)
            wide = self.wide[node] = self._widen(node)
            if isinstance(wide, Widened):
                self.assumptions[node] |= {
                    ONE_LINE[wide.axis],
                    Assumption.NUMBER if wide.is_scalar else Assumption.MATRIX,
                }
        outputs = {counter: self.ends[1]}
        for name, node in iteration.outputs.items():
            wide = self.wide[node]
            _require(name == wide.name if isinstance(wide, Carried) else name not in iteration.variables)
            if not self.loop.parallel or name in self.loop.parallel.results:  # nothing else outlives a parfor
                outputs[name] = wide.node if isinstance(wide, Carried) else self.last[node]
        _require(self.is_indexed and not self.build.failures)
        at = {node: position for position, node in enumerate(iteration.nodes)}
        assumptions = {at[node]: assumed for node, assumed in self.assumptions.items()}
        guard = RuntimeCheck(
            iteration, counter, assumptions, {at[node]: op for node, op in self.meanings.items()}
        )
        return Vectorised(self.build.finish(outputs), self.has_vectors, self.loop, guard)

    def _iteration_at(self, counter: Node) -> dict[Node, Node]:
        name = self.loop.variable
        return self.build.copy(self.iteration, lambda _, node, __: counter if node.name == name else None)

    def _widen(self, node: Node) -> Node | Widened | Carried | OuterSum:
        build = self.build
        if node.is_variable and node.name == self.loop.variable:
            self.inductions.add(node)
            return Widened(build.add(SEQ, *self.ends, build.literal(1)), Axis.ROW, is_scalar=True)
        if node.is_variable and node.name in self.iteration.outputs:
            return Carried(self.last[node], node.name)
        _require(node.op is not IS_SET)
        if isinstance(node.op, RuntimeCheck):
            self.assumptions[node].add(Assumption.TRUE)
            return self.last[node]
        inputs = [self.wide[source] for source in node.inputs]
        if all(isinstance(source, Node) for source in inputs):
            return self.last[node]
        op = self._meaning(node)
        if op in (NROW, NCOL, LENGTH) and isinstance(inputs[0], Carried):
            _require(node.inputs[0].is_variable or isinstance(inputs[0].by, tuple))
            self.assumptions[node.inputs[0]].add(Assumption.MATRIX)
            return build.add(op, build.variable(inputs[0].name))
        if op is INDEX:
            return self._read(node)
        if op is LEFT_INDEX:
            return self._write(node)
        if any(isinstance(source, Carried) for source in inputs):
            return self._accumulate(op, node)
        _require(not any(isinstance(source, OuterSum) for source in inputs))
        if isinstance(op, Cellwise):
            return self._cellwise(op, node)
        if op is MATMUL:
            return self._product(node)
        _require(isinstance(wide := inputs[0], Widened))
        assert isinstance(wide, Widened)
        if isinstance(op, Reduce | Mean):
            return self._aggregate(op, wide)
        if op is TRANSPOSE:
            return wide._replace(node=build.add(TRANSPOSE, wide.node), axis=wide.axis.other)
        if op is DECLARED and node.inputs[1].value in ("matrix", "double"):
            return wide
        _require(op in (AS_SCALAR, SCALAR_AS_SCALAR, AS_DOUBLE, AS_MATRIX, MATRIX_AS_MATRIX))
        is_scalar = op not in (AS_MATRIX, MATRIX_AS_MATRIX)
        return wide._replace(is_vector=wide.is_vector and not is_scalar, is_scalar=is_scalar)

    def _meaning(self, node: Node) -> Operator:
        op = node.op
        if isinstance(op, Choice):
            candidate = op.possible([self._likely_facts(source) for source in node.inputs])[0]
            _require(candidate.order == list(range(len(node.inputs))))
            op = self.meanings[node] = candidate.builtin
        return op.cellwise if isinstance(op, RightBroadcast) else op

    def _likely_facts(self, node: Node) -> Facts:
        if isinstance(wide := self.wide[node], Widened):
            return Facts.scalar(float) if wide.is_scalar else Facts.matrix(sparse=None)
        return node.facts

    def _cellwise(self, op: Cellwise, node: Node) -> Widened:
        varying = {source: wide for source in node.inputs if isinstance(wide := self.wide[source], Widened)}
        vectors = [wide.axis for wide in varying.values() if wide.is_vector]
        vectors += [axis for n in node.inputs if n not in varying and (axis := _vector_axis(n.facts))]
        axis = vectors[0] if vectors else next(iter(varying.values())).axis
        for source in node.inputs:
            self.assumptions[source].add(Assumption.NUMERIC)
        if op in (QUOTIENT, REMAINDER):  # an int divisor of 0 is an error, which no matrix would give
            self.assumptions[node].add(
                Assumption.NO_INT if node.inputs[1] in varying else Assumption.KNOWN_OR_NO_INT
            )
        moving = [source for source in node.inputs if source in varying]
        is_shift = op is ADD or (op is SUBTRACT and moving[0] is node.inputs[0])
        if is_shift and len(moving) == 1 and moving[0] in self.inductions:
            self.inductions.add(node)
        inputs = [
            self._along(source, axis) if source in varying else self.last[source] for source in node.inputs
        ]
        is_scalar = all(varying[n].is_scalar if n in varying else not n.facts.is_matrix for n in node.inputs)
        return Widened(self.build.add(op, *inputs), axis, bool(vectors), is_scalar)

    def _aggregate(self, op: Reduce | Mean, wide: Widened) -> Widened:
        total = op.total if isinstance(op, Mean) else op
        if total.axis is wide.axis.other:
            return wide
        folded = self.build.add(AGGREGATES[total.fold, wide.axis], wide.node)
        if isinstance(op, Mean):
            count = self.build.add(NCOL if wide.axis is Axis.ROW else NROW, wide.node)
            folded = self.build.add(DIVIDE, folded, count)
        return Widened(folded, wide.axis, is_scalar=total.axis is Axis.ALL)

    def _product(self, node: Node) -> Widened | OuterSum:
        build, (a, b) = self.build, node.inputs
        left, right = self.wide[a], self.wide[b]
        if isinstance(right, Node):
            return Widened(build.add(MATMUL, self._along(a, Axis.ROW), right), Axis.ROW, is_vector=True)
        if isinstance(left, Node):
            return Widened(build.add(MATMUL, left, self._along(b, Axis.COL)), Axis.COL, is_vector=True)
        assert isinstance(left, Widened)
        if left.axis is Axis.COL and left.is_vector:
            return OuterSum(build.add(MATMUL, left.node, self._along(b, Axis.ROW)))
        terms = build.add(MULTIPLY, self._along(a, Axis.ROW), build.add(TRANSPOSE, self._along(b, Axis.COL)))
        return Widened(build.add(AGGREGATES[ADD, Axis.ROW], terms), Axis.ROW)

    def _along(self, node: Node, axis: Axis) -> Node:
        """A varying value, with the iterations along `axis`."""
        _require(isinstance(wide := self.wide[node], Widened))
        assert isinstance(wide, Widened)
        if wide.axis is axis:
            return wide.node
        _require(not wide.is_vector)
        self.assumptions[node].add(ONE_LINE[axis])
        return self.build.add(TRANSPOSE, wide.node)

    def _read(self, node: Node) -> Widened:
        source, bounds = self.wide[node.inputs[0]], node.inputs[1:]
        self.assumptions[node.inputs[0]].add(Assumption.MATRIX)
        if isinstance(source, Widened):
            _require(all(isinstance(self.wide[bound], Node) for bound in bounds))
            across = [self.last[bound] for bound in (bounds[2:] if source.axis is Axis.ROW else bounds[:2])]
            part = self.build.add(
                INDEX, source.node, *_placed(source.axis, [self.build.literal(None)] * 2, across)
            )
            return Widened(part, source.axis, source.is_vector and _is_range(across))
        _require(not isinstance(source, OuterSum))
        axis, wide_bounds, is_vector = self._lines(source, bounds)
        whole = source if isinstance(source, Node) else source.node
        return Widened(self.build.add(INDEX, whole, *wide_bounds), axis, is_vector)

    def _write(self, node: Node) -> Carried:
        build, target, value = self.build, self.wide[node.inputs[0]], node.inputs[1]
        _require(isinstance(target, Carried))
        assert isinstance(target, Carried)
        self.assumptions[node.inputs[0]].add(Assumption.MATRIX)
        self.assumptions[value].add(Assumption.NUMERIC)
        axis, bounds, _ = self._lines(target, node.inputs[2:])
        if isinstance(self.wide[value], Node):
            count = build.add(ADD, build.add(SUBTRACT, *reversed(self.ends)), one := build.literal(1))
            ones = build.add(BROADCAST, build.literal(1.0), *_placed(axis, [count], [one]))
            lines = build.add(MULTIPLY, ones, self.last[value])
        else:
            lines = self._along(value, axis)
        return Carried(
            build.add(LEFT_INDEX, target.node, lines, *bounds), target.name, self.places[target.name]
        )

    def _lines(self, of: object, bounds: tuple[Node, ...]) -> tuple[Axis, list[Node], bool]:
        """The side along which the index moves, the bounds of all iterations, and if each takes a vector."""
        axis = Axis.ROW if bounds[0] in self.inductions else Axis.COL
        (low, high), across = (bounds[:2], bounds[2:]) if axis is Axis.ROW else (bounds[2:], bounds[:2])
        _require(
            low is high and low in self.inductions and all(isinstance(self.wide[n], Node) for n in across)
        )
        if isinstance(of, Carried):  # iterations are independent if each keeps to its own line
            _require(self.places.setdefault(of.name, (axis, low)) == (axis, low) and of.by not in FOLDS)
            _require(isinstance(of.by, tuple) or _is_written(self.iteration.outputs[of.name]))
        self.assumptions[low].add(Assumption.INT)
        self.is_indexed = True
        self.has_vectors |= _is_range(across)
        placed = _placed(axis, [self.first[low], self.last[low]], [self.last[bound] for bound in across])
        return axis, placed, _is_range(across)

    def _accumulate(self, op: Operator, node: Node) -> Carried:
        _require(op in FOLDS and len(node.inputs) == 2)
        assert isinstance(op, Cellwise)
        so_far, term = node.inputs
        if op.commutes and not isinstance(self.wide[so_far], Carried):
            so_far, term = term, so_far
        carried, wide = self.wide[so_far], self.wide[term]
        _require(isinstance(carried, Carried) and isinstance(wide, Widened | OuterSum))
        assert isinstance(carried, Carried)
        readers = [
            reader for reader in self.iteration.readers[so_far] if not isinstance(reader.op, RuntimeCheck)
        ]
        _require(carried.by in (None, FOLDS[op]) and readers == [node])
        self.assumptions[node] |= {Assumption.NUMERIC, Assumption.NO_INT}
        self.assumptions[so_far].add(Assumption.NUMERIC)
        if isinstance(wide, Widened):
            axis = Axis.ALL if wide.is_scalar else wide.axis.other
            folded = self.build.add(AGGREGATES[FOLDS[op], axis], wide.node)
        else:
            _require(FOLDS[op] is ADD)
            assert isinstance(wide, OuterSum)
            folded = wide.node
        return Carried(self.build.add(op, carried.node, folded), carried.name, FOLDS[op])


def _placed(axis: Axis, along: list[Node], across: list[Node]) -> list[Node]:
    return along + across if axis is Axis.ROW else across + along


def _vector_axis(facts: Facts) -> Axis | None:
    """ROW for what is known to be a row, COL for a column."""
    return None if (facts.rows == 1) == (facts.cols == 1) else Axis.ROW if facts.rows == 1 else Axis.COL


def _is_range(bounds: tuple[Node, ...] | list[Node]) -> bool:
    low, high = bounds
    return low is not high or low.facts.kind is Kind.NOTHING


def _is_written(node: Node) -> bool:
    return usual_meaning(node.op) is LEFT_INDEX
