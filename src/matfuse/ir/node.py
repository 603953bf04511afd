"""The one node type, and the questions that passes may ask of its operator."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from matfuse.ir.facts import Constant, Facts
from matfuse.ir.index_maps import IndexMaps
from matfuse.ir.routine import Routine


class NodeBuilder(Protocol):
    """What an operator may ask of the `Builder` of the graph in which it is expanded."""

    def add(self, op: Operator, *inputs: Node) -> Node: ...

    def literal(self, value: Constant | None) -> Node: ...


class Operator:
    """An operation on values. Every parameter, even an option, is an input node; `ops` defines them all."""

    name: str
    is_barrier = False  # no work may move across it
    only_tells = False  # its effect is to print or to stop, which its inputs settle
    routine: Routine | None = None
    distributed: str | None = None  # its form, as `module.function` in `backends.distributed.forms`
    working_copies = 1  # of its largest operand, which it needs beside its operands and its result
    cannot_grow = False  # its result has no more cells than its largest operand
    is_quadratic = False  # its result may have as many cells as two of its operands' sizes multiplied
    # `measure(room, *values)`: the bytes that it needs, where facts cannot tell; or any bound under `room`.
    measure: Callable[..., float] | None = None
    reads_cells = True  # False if it only hands its operands on, or asks for their sizes
    checks_bounds = False  # it runs even if nothing reads it, since an error of shape is always reported
    # Whether `expand` is right for symbolic sizes too, given that primitives check that theirs are equal.
    expands_at_any_size = False
    reads_part = False  # of its first operand, so that the size of that says little of its cost
    is_cellwise = False  # whether each cell of the result follows from the same cell of each operand
    commutes = False  # whether its two operands may be swapped
    gives_mask = False  # whether every cell of the result is 0 or 1
    reads_strides = False  # whether `reference` takes dense tensors that are not in C order
    is_dense_algebra = False  # whether its work is done as fast as that of a dense product
    encoded_from: int | None = None  # the first of the inputs that it only hands on, and so need not decode
    # A method of `compiler.encoders.Site`, which may leave the result encoded where it ends its block.
    encoder: str | None = None
    likely_constants: tuple[int, ...] = ()  # inputs whose value, even if a double, is worth compiling in

    def facts(self, *inputs: Facts) -> Facts:
        """What is known of the result. Raises if these inputs can only fail."""
        raise NotImplementedError

    def infer(self, *inputs: Node) -> Facts:
        """`facts`, for the few operators that learn more from which nodes their inputs are."""
        return self.facts(*[node.facts for node in inputs])

    def has_effect(self, *inputs: Facts) -> bool:
        """Whether it must run once and in its turn, never merged, moved or dropped."""
        return False

    def reference(self, *values: Any) -> Any:
        """Check the inputs and compute the result with NumPy and SciPy. Never changes an input."""
        raise NotImplementedError

    def bind(self, *inputs: Facts) -> Callable[..., Any]:
        """`reference`, less the checks that these facts have settled."""
        return self.reference

    def bind_in_place(self) -> Callable[..., Any] | None:
        """A `reference` that may overwrite its first input, a dense matrix that nothing else holds."""
        return None

    def gains_in_place(self, *inputs: Facts) -> bool:
        """Whether `bind_in_place` may be the faster way for such inputs."""
        return True

    def expand(self, build: NodeBuilder, *inputs: Node) -> Node | None:
        """The same in terms of simpler operators, asked once the inputs' shapes are known and checked."""
        return None

    def index_maps(self, result: Facts, *inputs: Facts) -> IndexMaps | None:
        """How it reads its operands, once their sizes are known. None if any cell may depend on any."""
        return None

    def work(self, result: Facts, *inputs: Facts) -> float:
        """The expected number of arithmetic operations."""
        return max(facts.stored for facts in (result, *inputs))

    def text(self, inputs: Sequence[Node], texts: Mapping[Node, str]) -> str | None:
        """How it is printed, given the text of its inputs, unless that is by its name."""
        return None

    def __repr__(self) -> str:
        return self.name


class Leaf(Operator):
    def __init__(self, name: str) -> None:
        self.name = name

    def __reduce__(self) -> str:
        return self.name.upper()


LITERAL = Leaf("literal")
VARIABLE = Leaf("variable")

_serials = itertools.count()


class Node:
    """An immutable operator application. A `Builder` interns them, so equal means identical."""

    __slots__ = ("facts", "inputs", "name", "op", "serial")

    def __init__(self, op: Operator, inputs: tuple[Node, ...], facts: Facts, name: str = "") -> None:
        self.op = op
        self.inputs = inputs
        self.facts = facts
        self.name = name  # a variable's
        self.serial = next(_serials)  # sorting by it gives program order, which is also topological

    @property
    def is_literal(self) -> bool:
        return self.op is LITERAL

    @property
    def is_variable(self) -> bool:
        return self.op is VARIABLE

    @property
    def is_leaf(self) -> bool:
        return self.op is LITERAL or self.op is VARIABLE

    @property
    def value(self) -> Any:
        return self.facts.value

    @property
    def shape(self) -> tuple[int, ...]:
        return self.facts.shape

    @property
    def index_maps(self) -> IndexMaps | None:
        return self.op.index_maps(self.facts, *[source.facts for source in self.inputs])

    def __repr__(self) -> str:
        return f"<{repr(self.value) if self.is_literal else self.name or self.op.name}: {self.facts}>"
