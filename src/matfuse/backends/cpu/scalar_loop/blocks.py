"""One block of a scalar loop: every check first, and then every store."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from matfuse.backends.cpu.scalar_loop import operators
from matfuse.backends.cpu.scalar_loop.state import is_matrix_declaration, matrix_operator
from matfuse.backends.cpu.scalar_loop.values import (
    FACTS,
    TAG_OF_TYPE,
    Checked,
    Number,
    Tag,
    Typed,
    Unsupported,
)
from matfuse.backends.cpu.scalar_loop.variables import Matrix, Variables
from matfuse.frontends.dml.builtins.indexing import INDEX, LEFT_INDEX
from matfuse.ir import Builder, Graph, Node, Operator
from matfuse.ir.graph import reachable
from matfuse.loops.ir import F64, I64
from matfuse.loops.values import Value
from matfuse.ops.core.basics import NCOL, NROW

Shapes = Mapping[str, Sequence[int]]


class BlockEmitter:
    """`shapes` are those that the matrices had when compiling began. They are a hint: sizes are checked."""

    def __init__(self, c: Checked, variables: Variables, shapes: Shapes) -> None:
        self.c, self.variables, self.shapes = c, variables, shapes
        self.numbers: dict[Node, Number] = {}
        self.matrices: dict[Node, Matrix] = {}
        self._counts: dict[Node, Value] = {}

    def emit(self, graph: Graph) -> None:
        for node in graph.nodes:
            if not node.is_literal:
                self._evaluate(node)
        numbers, matrices = {}, []
        for name, node in graph.outputs.items():
            if node in self.matrices and self.matrices[node].name == name:
                matrices.append(self.matrices[node])
            elif name in self.variables.matrices:
                raise Unsupported
            else:
                numbers[name] = self._number(node)
        for matrix in matrices:
            matrix.store()
        for name, value in numbers.items():
            self.variables.assign(name, value)

    def _evaluate(self, node: Node) -> None:
        if node.is_variable and node.name in self.variables.matrices:
            self.matrices[node] = self.variables.matrix(self.c, node.name)
        elif node.is_variable:
            self.numbers[node] = self.variables.number(self.c, node.name)
        elif node.inputs and node.inputs[0] in self.matrices:
            self._on_matrix(node, self.matrices[node.inputs[0]])
        else:
            self.numbers[node] = self._apply(node.op, node.inputs)

    def _number(self, node: Node) -> Number:
        if node in self.numbers:
            return self.numbers[node]
        tag = TAG_OF_TYPE.get(type(node.value)) if node.is_literal else None
        if tag is None or (tag is Tag.INT and abs(node.value) >= 2**63):
            raise Unsupported
        return Typed(tag, self.c.k.constant(node.value, F64 if tag is Tag.DOUBLE else I64))

    def _apply(self, op: Operator, inputs: Sequence[Node]) -> Number:
        varying = [node for node in inputs if not node.is_literal]

        def on_types(*typed: Typed) -> Number:
            """The operator says what it becomes for these types, as when a block is specialised."""
            build = Builder()
            operands = {
                node: build.variable(str(at), FACTS[each.tag])
                for at, (node, each) in enumerate(zip(varying, typed))
            }
            self.numbers.update({operands[node]: each for node, each in zip(varying, typed)})
            sources = [operands.get(node) or build.literal(node.value) for node in inputs]
            build.add(op, *sources)
            if build.failures:
                raise Unsupported
            if expanded := op.expand(build, *sources):
                for node in reachable([expanded]):
                    if not node.is_leaf:
                        self.numbers[node] = self._apply(node.op, node.inputs)
                return self._number(expanded)
            if not operators.is_primitive(op):
                raise Unsupported
            return operators.apply(self.c, op, *map(self._number, sources))  # type: ignore[arg-type]

        return self.c.by_type([self._number(node) for node in varying], on_types)

    def _on_matrix(self, node: Node, matrix: Matrix) -> None:
        op = matrix_operator(node)
        if is_matrix_declaration(node):
            self.matrices[node] = matrix
        elif op is None:
            raise Unsupported
        elif op is LEFT_INDEX:
            value = self.c.double(self._number(node.inputs[1]))
            self.matrices[node] = matrix.written(self.c, *self._cell(matrix, node.inputs[2:]), value)
        elif op is INDEX:
            self.numbers[node] = Typed(Tag.CELL, matrix.read(self.c.k, *self._cell(matrix, node.inputs[1:])))
        else:
            rows, cols = matrix.size(0), matrix.size(1)
            self.numbers[node] = Typed(Tag.INT, rows if op is NROW else cols if op is NCOL else rows * cols)

    def _cell(self, matrix: Matrix, bounds: Sequence[Node]) -> tuple[Value, Value]:
        return self._index(matrix, 0, *bounds[:2]), self._index(matrix, 1, *bounds[2:])

    def _index(self, matrix: Matrix, axis: int, low: Node, high: Node) -> Value:
        """From 0. An omitted index will do along a side of length 1."""
        is_omitted = low.is_literal and low.value is None
        if low is not high or (is_omitted and self.shapes[matrix.name][axis] != 1):
            raise Unsupported
        if is_omitted:
            self.c.require(matrix.size(axis) == 1)
            return self.c.k.constant(0)
        if low not in self._counts:
            given = self._number(low)
            is_int = given.tags == {Tag.INT}
            self._counts[low] = (given.bits if is_int else self.c.count(given)) - 1
        index = self._counts[low]
        self.c.require(index.to("u64") < matrix.size(axis).to("u64"))
        return index
