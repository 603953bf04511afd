"""Where a nest keeps its variables and counters: one array of words, which Python and the kernel share."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from matfuse.backends.cpu.scalar_loop.inlining import Inlined, inline
from matfuse.backends.cpu.scalar_loop.values import TAG_OF_TYPE, Tag, Unsupported
from matfuse.frontends.dml.builtins.indexing import INDEX, LEFT_INDEX
from matfuse.ir import Block, Call, For, Function, Node, Statement, While
from matfuse.ir.program import reads, walk, writes
from matfuse.ops.calls import Choice
from matfuse.ops.core.basics import LENGTH, NCOL, NROW
from matfuse.values import Sparse, Value

# The words of a variable, from its offset. Only a matrix that is indexed has the last three.
TAG, BITS, ROWS, COLS, IS_WRITABLE = 0, 1, 1, 2, 3
# The words of a loop. Only `for` has the last three.
DONE, COUNT, FIRST, STEP = range(4)
FUEL = 0  # the one word of the nest: how many more iterations, of any loop, may start before it returns

MATRIX_OPERATORS = {op.name: op for op in (INDEX, LEFT_INDEX, NROW, NCOL, LENGTH)}
NO_CELLS = np.empty(0)
MOST_STATEMENTS_TO_INLINE_INTO = 200


def matrix_operator(node: Node) -> object:
    """The operator that this node is if its first input is a matrix, where it is one of those few."""
    op = MATRIX_OPERATORS.get(node.op.name)
    if op is None or len(node.inputs) != len(op.parameters):
        return None
    return op if node.op is op or isinstance(node.op, Choice) else None


class Layout:
    """What depends only on the text of the nest."""

    def __init__(self, loop: For | While, functions: Mapping[str, Function]) -> None:
        self.loop = loop
        self.statements = list(walk((loop,)))
        self.calls: dict[Call, Inlined] = {}
        callers: dict[Statement, tuple[str, ...]] = {}
        for number, call in enumerate(self.statements):  # which grows
            if not isinstance(call, Call) or len(self.statements) > MOST_STATEMENTS_TO_INLINE_INTO:
                continue
            if call.function not in callers.get(call, ()):
                with contextlib.suppress(Unsupported):
                    self.calls[call] = inlined = inline(call, functions[call.function], f"%call{number}.")
                    self.statements += (added := list(walk(inlined.body)))
                    callers.update(dict.fromkeys(added, (*callers.get(call, ()), call.function)))
        self.written = {name for statement in self.statements for name in writes(statement)}
        self.locals = {name for inlined in self.calls.values() for name in inlined.locals}
        names = sorted(self.written.union(self.locals, *map(reads, self.statements)))
        indexed = {name for inlined in self.calls.values() for name in inlined.matrices} | {
            node.inputs[0].name
            for statement in self.statements
            if isinstance(statement, Block)
            for node in statement.graph.nodes
            if matrix_operator(node)
        }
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
                if type(value) is np.ndarray and value.shape == (1, 1):
                    tag, self.doubles[at + BITS] = Tag.CELL, value.item()
            elif -(2**63) <= value < 2**63:  # type: ignore[operator]
                words[at + BITS] = value
            else:
                tag = Tag.OTHER
            words[at + TAG] = tag
            tags.append(tag)
        for name, at in self.layout.matrices.items():
            value = variables.get(name)
            if type(value) is np.ndarray and value.flags.c_contiguous:
                tag, shape = Tag.DENSE, value.shape
                arrays += value, NO_CELLS, NO_CELLS
            elif isinstance(value, Sparse) and value.indices.dtype == np.int32:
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
