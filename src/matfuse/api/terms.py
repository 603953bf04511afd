"""What arrays record: operators applied to terms, with data at the leaves.

A term belongs to no graph, so it lives only as long as some array depends on it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

from matfuse.api.buffers import Buffers
from matfuse.api.errors import TraceError
from matfuse.api.exchange import Form, Owned
from matfuse.api.lookalikes import Tables
from matfuse.api.places import here
from matfuse.ir import LITERAL, VARIABLE, Constant, Operator
from matfuse.ops.core.view import TRANSPOSE
from matfuse.support.errors import Span

ALWAYS_WORTH_STORING = 1 << 16  # cells


class Term:
    __slots__ = (
        "data",
        "depth",
        "form",
        "holder",
        "inputs",
        "largest_input",
        "op",
        "origins",
        "span",
        "trace",
    )

    def __init__(self, op: Operator, inputs: tuple[Term, ...] = (), data: Any = None) -> None:
        self.op, self.inputs = op, inputs
        self.data = data  # a literal's value, a variable's data, or the position of a traced argument
        self.span: Span | None = None
        self.trace: Trace | None = None  # the one whose arguments it depends on
        self.depth = 0  # the longest chain of operators behind it
        self.largest_input = 0  # the most cells that a leaf behind it stores
        self.origins = 0  # the `Origin` of each of those leaves
        self.form: Form | None = None  # of the first array that held it
        self.holder: Callable[[], Any] | None = None  # a weak reference to the array that it is the value of


def literal(value: Constant | None) -> Term:
    return Term(LITERAL, data=value)


def variable(data: Any, cells: int = 0, origin: int = 0) -> Term:
    term = Term(VARIABLE, data=data)
    term.largest_input, term.origins = cells, origin
    return term


def stored_cells(data: Any) -> int:
    data = data.value if isinstance(data, Owned) else data
    return data.nnz if hasattr(data, "nnz") else math.prod(getattr(data, "shape", ()))


def is_cheap_to_store(term: Term, form: Form) -> bool:
    """Anything larger than the data behind it may be a product that is best never formed."""
    return form.sparse or math.prod(form.shape) <= max(term.largest_input, ALWAYS_WORTH_STORING)


def apply(op: Operator, *operands: Term | Constant | None) -> Term:
    term = Term(op, tuple([item if isinstance(item, Term) else literal(item) for item in operands]))
    term.span = here()
    for source in term.inputs:
        term.depth = max(term.depth, source.depth + 1)
        term.largest_input = max(term.largest_input, source.largest_input)
        term.origins |= source.origins
        if source.trace is not None:
            term.trace = source.trace.require_active()
    return term


def transposed(term: Term) -> Term:
    return term.inputs[0] if term.op is TRANSPOSE else apply(TRANSPOSE, term)


def in_order(roots: Iterable[Term]) -> list[Term]:
    """The roots and all that they depend on, each after its inputs."""
    done: dict[Term, None] = {}
    pending = list(roots)[::-1]
    while pending:
        waiting = [source for source in reversed(pending[-1].inputs) if source not in done]
        if waiting:
            pending += waiting
        else:
            done[pending.pop()] = None
    return list(done)


def are_alike(a: Term, b: Term) -> bool:
    """Whether two terms are the same expression of the same data."""
    pending, seen = [(a, b)], set()
    while pending:
        a, b = pair = pending.pop()
        if a is not b and pair not in seen:
            same_data = a.data is b.data or (
                type(a.data) is type(b.data) in (int, float) and a.data == b.data
            )
            if not (a.op == b.op and len(a.inputs) == len(b.inputs) and same_data):
                return False
            seen.add(pair)
            pending += zip(a.inputs, b.inputs)
    return True


class Trace:
    """One run of a function on stand-ins for its arguments."""

    def __init__(self, data: list[Any], buffers: Buffers) -> None:
        self.data = data  # of the call that is being traced
        self.buffers, self.tables = buffers, Tables()
        self.names: list[str] = []
        self.pins: list[Pin] = []
        self._ints: set[Term] = set()

    def argument(self, name: str, is_int: bool, origin: int) -> Term:
        term = variable(len(self.names), stored_cells(self.data[len(self.names)]), origin)
        term.trace = self
        self.names.append(name)
        if is_int:
            self._ints.add(term)
        return term

    def require_active(self) -> Trace:
        if active_trace.get() is not self:
            raise TraceError(
                "a traced array is used outside the call of the `jit` function that made it",
                hint="return it from the function, rather than storing it",
            )
        return self

    def pin(self, term: Term) -> Any:
        """The value of a scalar that follows from int arguments alone; None for any other.

        The trace then serves only the calls that give the same value.
        """
        terms = in_order([term])
        if not all(leaf in self._ints for leaf in terms if leaf.op is VARIABLE):
            return None
        self.pins.append(Pin(terms, self.data))
        return self.pins[-1].value


class Pin:
    """A number that Python code has seen, and how it follows from the arguments."""

    def __init__(self, terms: list[Term], data: list[Any]) -> None:
        self.terms = terms
        self.value = self.evaluate(data)

    def evaluate(self, data: list[Any]) -> Any:
        values: dict[Term, Any] = {}
        for term in self.terms:
            if term.inputs:
                values[term] = term.op.reference(*[values[source] for source in term.inputs])
            else:
                values[term] = data[term.data] if term.trace else term.data
        return values[self.terms[-1]]


active_trace: ContextVar[Trace | None] = ContextVar("trace", default=None)
