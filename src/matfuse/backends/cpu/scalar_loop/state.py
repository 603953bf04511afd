"""Where a nest keeps its variables and counters: one array of words, which Python and the kernel share."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from matfuse.backends.cpu.scalar_loop.values import TAG_OF_TYPE, Tag
from matfuse.frontends.dml.builtins.indexing import INDEX, LEFT_INDEX
from matfuse.ir import Block, Body, Call, For, Function, Graph, Node, Operator, Statement, While
from matfuse.ir.facts import FLOAT64
from matfuse.ir.program import all_writes, reads, walk, writes
from matfuse.ops.calls import usual_meaning
from matfuse.ops.core.basics import LENGTH, NCOL, NROW
from matfuse.ops.definition import Builtin
from matfuse.ops.library.casts import DECLARED
from matfuse.transforms.passes.block_merging import inline_call
from matfuse.transforms.passes.inlining import lacks_an_argument
from matfuse.values import Sparse, Value

# The words of a variable, from its offset. Only a matrix that is indexed has the last three.
TAG, BITS, ROWS, COLS, IS_WRITABLE = 0, 1, 1, 2, 3
# The words of a loop. Only `for` has the last three.
DONE, COUNT, FIRST, STEP = range(4)
FUEL = 0  # the one word of the nest: how many more iterations, of any loop, may start before it returns

MATRIX_OPERATORS: tuple[Builtin, ...] = (INDEX, LEFT_INDEX, NROW, NCOL, LENGTH)
NO_CELLS = np.empty(0)
MOST_STATEMENTS_TO_INLINE_INTO = 200


class Inlined(NamedTuple):
    """A call as statements of the nest. If any of them cannot run, the interpreter makes the whole call."""

    body: Body
    locals: frozenset[str]


def matrix_operator(node: Node) -> Operator | None:
    """The operator that this node is if its first input is a matrix, where it is one of those few."""
    op = usual_meaning(node.op)
    return next(
        (each for each in MATRIX_OPERATORS if each is op and len(each.parameters) == len(node.inputs)), None
    )


def is_matrix_declaration(node: Node) -> bool:
    return node.op is DECLARED and node.inputs[1].value == "matrix"


def _indexed_variables(graph: Graph) -> Iterator[str]:
    for node in filter(matrix_operator, graph.nodes):
        matrix = node.inputs[0]
        while is_matrix_declaration(matrix):
            matrix = matrix.inputs[0]
        yield matrix.name


class Layout:
    """What depends only on the text of the nest."""

    def __init__(self, loop: For | While, functions: Mapping[str, Function]) -> None:
        self.loop = loop
        self.statements = list(walk((loop,)))
        self.calls: dict[Call, Inlined] = {}
        callers: dict[Statement, tuple[str, ...]] = {}
        indexed: set[str] = set()
        for statement in self.statements:  # which grows
            if isinstance(statement, Block):
                indexed.update(_indexed_variables(statement.graph))
            elif isinstance(statement, Call) and len(self.statements) <= MOST_STATEMENTS_TO_INLINE_INTO:
                function, outer = functions[statement.function], callers.get(statement, ())
                if statement.function in outer or lacks_an_argument(statement, function):
                    continue
                body = inline_call(statement, functions)
                self.calls[statement] = Inlined(
                    body, frozenset(all_writes(body).difference(statement.results))
                )
                self.statements += (added := list(walk(body)))
                callers.update(dict.fromkeys(added, (*outer, statement.function)))
                matrices = [each.name for each in function.parameters if each.declared.is_matrix]
                indexed.update(statement.arguments[name] for name in matrices if name in statement.arguments)
        self.written = {name for statement in self.statements for name in writes(statement)}
        self.locals = {name for inlined in self.calls.values() for name in inlined.locals}
        names = sorted(self.written.union(*map(reads, self.statements)))
        offsets = itertools.count(FUEL + 1, 4)
        self.numbers = {name: next(offsets) for name in names if name not in indexed}
        self.matrices = {name: next(offsets) for name in names if name in indexed}
        self.loops = {each: next(offsets) for each in self.statements if isinstance(each, For | While)}
        self.size = next(offsets)


class State:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.array = np.zeros(layout.size, np.int64)
        self.words: Any = self.array.data
        self.doubles: Any = self.array.view(np.float64).data
        self.arguments: tuple[Any, ...] = ()

    def load(self, variables: Mapping[str, Value], writable: set[str]) -> list[Tag]:
        """Take in the variables, and give their tags in the layout's order."""
        words, tags = self.words, []
        arrays: list[Any] = [self.array]
        for name, at in self.layout.numbers.items():
            value = variables.get(name)
            tag = TAG_OF_TYPE.get(type(value), Tag.OTHER)
            if tag is Tag.DOUBLE:
                self.doubles[at + BITS] = value
            elif tag is Tag.OTHER:
                if type(value) is np.ndarray and value.shape == (1, 1) and value.dtype == FLOAT64:
                    tag, self.doubles[at + BITS] = Tag.CELL, value.item()
            elif -(2**63) <= value < 2**63:  # type: ignore[operator]
                words[at + BITS] = value
            else:
                tag = Tag.OTHER
            words[at + TAG] = tag
            tags.append(tag)
        for name, at in self.layout.matrices.items():
            value = variables.get(name)
            if (
                type(value) is np.ndarray
                and value.ndim == 2
                and value.dtype == FLOAT64
                and value.flags.c_contiguous
            ):
                tag, shape = Tag.DENSE, value.shape
                arrays += value, NO_CELLS, NO_CELLS
            elif isinstance(value, Sparse) and value.indices.dtype == np.int32 and value.dtype == FLOAT64:
                tag, shape = Tag.SPARSE, value.shape
                arrays += value.data, value.indptr, value.indices
            else:
                tag, shape = Tag.OTHER, (0, 0)
                arrays += NO_CELLS, NO_CELLS, NO_CELLS
            words[at + TAG], (words[at + ROWS], words[at + COLS]) = tag, shape
            words[at + IS_WRITABLE] = tag is Tag.DENSE and name in writable
            tags.append(tag)
        self.arguments = tuple(arrays)
        return tags

    def unload(self, variables: dict[str, Value]) -> None:
        """Hand back the variables, and let go of the matrices so that they are unshared again."""
        self.arguments = ()
        for name, at in self.layout.numbers.items():
            tag = self.words[at + TAG]
            if tag == Tag.OTHER or name not in self.layout.written or name in self.layout.locals:
                continue
            if tag == Tag.INT:
                variables[name] = self.words[at + BITS]
            elif tag == Tag.BOOL:
                variables[name] = bool(self.words[at + BITS])
            else:
                double = self.doubles[at + BITS]
                variables[name] = double if tag == Tag.DOUBLE else np.array([[double]])
