"""The reverse sweep: from a result, through the nodes from the latest to the earliest."""

from __future__ import annotations

import heapq
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from matfuse.frontends.numpy import nodes
from matfuse.frontends.numpy.layout import Form
from matfuse.frontends.numpy.nodes import Recorded, literal, scalar_of
from matfuse.frontends.numpy.recorder import recorder
from matfuse.ir import Kind
from matfuse.ops.core.arithmetic import KEEP
from matfuse.ops.core.basics import RESULT
from matfuse.ops.core.primitive import Primitive
from matfuse.ops.core.update import Update
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.definition import Definition
from matfuse.ops.signature import describe
from matfuse.support.errors import Error
from matfuse.transforms.gradients import kinks, primitives  # noqa: F401  (importing them registers them)
from matfuse.transforms.gradients.activity import Activity
from matfuse.transforms.gradients.patterns import Patterns, moves_cells
from matfuse.transforms.gradients.rules import REFUSED, Gain, Piece, no_rule, rules_for
from matfuse.transforms.gradients.terms import Term, apply


class Share(NamedTuple):
    """A part of a node's adjoint.

    A computed scalar, such as the slope of the root in `sqrt(sum(...))`, is kept aside as the `scale`. It is
    known only after a whole pass over the data, and the gradient's pass can then be that same one.
    """

    cells: Term | Piece
    scale: Term | None = None

    @property
    def whole(self) -> Any:
        cells, scale = self
        if scale is None:
            return cells
        return cells._replace(cells=scale * cells.cells) if isinstance(cells, Piece) else scale * cells


def gradients(
    result: Recorded, inputs: Sequence[Recorded], patterns: Mapping[Recorded, Recorded]
) -> list[Recorded]:
    """The gradient of a scalar by each of `inputs`, with its sizes and dtype.

    That by an input with a pattern is taken only where the pattern is not zero.
    """
    with _recording_rules():
        sweep = _Sweep(inputs, patterns)
        sweep.run(result)
        found = {node: sweep.gradient_by(node) for node in inputs}
        return [(_within(patterns[x], found[x]) if x in patterns else found[x]).node for x in inputs]


def _within(pattern: Recorded, adjoint: Term) -> Term:
    return apply(KEEP, Term(pattern).astype(adjoint.dtype), adjoint)


class _Sweep:
    def __init__(self, inputs: Sequence[Recorded], patterns: Mapping[Recorded, Recorded]) -> None:
        self.inputs, self.activity = set(inputs), Activity(inputs)
        self.patterns = Patterns(patterns, self.activity)
        self.shares: dict[Recorded, dict[int, list[Share]]] = {}  # for each of a node's results
        self.waiting: list[tuple[int, Recorded]] = []

    def run(self, result: Recorded) -> None:
        """The nodes of an equivalent are the latest of all, so they come next."""
        self._gain(result, Share(Term.number(1, result.facts.dtype)))
        while self.waiting:
            _, node = heapq.heappop(self.waiting)
            nodes.place.set(node.span)
            try:
                self._step(node, self.shares.pop(node))
            except Error as error:
                raise error.at(node.span) from None

    def gradient_by(self, node: Recorded) -> Term:
        total = _total(self.shares.get(node, {}).get(0, [])) or Term.number(0, node.facts.dtype)
        return total.spread(node.facts.sizes)

    def _step(self, node: Recorded, shares: dict[int, list[Share]]) -> None:
        if node.op is RESULT:
            for share in shares[0]:
                self._keep(node.inputs[0], node.inputs[1].value, share)
            return
        rewrite, pull = rules_for(node.op)
        if rewrite and (others := rewrite(node)) is not None:
            for place, each in shares.items():
                if place >= len(others):
                    raise no_rule(f"result {place + 1} of `{node.op.name}`")
                for share in each:
                    self._gain(others[place], share)
        elif pull is None:
            raise no_rule(f"`{node.op.name}`")
        elif node.facts.kind is Kind.TUPLE:
            places = range(len(node.facts.parts))
            self._hand_on(node, pull(node, tuple([_total(shares.get(place, [])) for place in places])), None)
        elif not (node.op.is_cellwise or isinstance(node.op, Primitive)):  # whose rule may be dear
            self._hand_on(node, pull(node, _total(shares[0])), None)
        else:
            for cells, scale in _merged(shares[0]):
                # It would be stored as it is moved, and only then meet the sparse factor.
                is_moved = (moves_cells(node) and node.op is not TRANSPOSE) or isinstance(node.op, Update)
                if is_moved and not cells.is_sparse and (pattern := self.patterns.of(node)):
                    cells = _within(pattern, cells)
                self._hand_on(node, pull(node, cells), scale)

    def _hand_on(self, node: Recorded, gains: Sequence[Gain], scale: Term | None) -> None:
        for place, (source, gain) in enumerate(zip(node.inputs, gains), 1):
            if gain is None or source not in self.activity:
                continue
            if gain is REFUSED:
                is_named = isinstance(node.op, Definition)
                operand = f"`{node.op.parameters[place - 1].name}`" if is_named else f"its operand {place}"  # type: ignore[attr-defined]
                raise no_rule(f"`{node.op.name}` by {operand}")
            self._gain(source, Share(gain, scale))

    def _gain(self, node: Recorded, share: Share) -> None:
        (cells, scale), facts = share, node.facts
        if node not in self.activity:
            return
        if facts.dtype.kind != "f" or not (facts.is_tensor or facts.is_scalar) or facts.scalar_type is str:
            what = "complex numbers" if facts.dtype.kind == "c" else describe(facts)
            raise no_rule(f"through {what}").at(node.span)
        scale = scale and scale.astype(facts.dtype)
        if isinstance(cells, Term):
            cells = cells.astype(facts.dtype)
            if facts.is_scalar:
                cells, scale = Share(cells, scale).whole, None
            elif not (cells.sizes or cells.node.is_literal):
                cells, scale = Term.number(1, facts.dtype), Share(cells, scale).whole
        self._keep(node, 0, Share(cells, scale))

    def _keep(self, node: Recorded, place: int, share: Share) -> None:
        if node not in self.shares and node not in self.inputs:
            heapq.heappush(self.waiting, (-node.serial, node))
        self.shares.setdefault(node, {}).setdefault(place, []).append(share)


def _merged(shares: list[Share]) -> Iterator[tuple[Term, Term | None]]:
    """The sum of the sparse shares, and that of the others. One sum of both would be dense."""
    for is_sparse in (False, True):
        if group := [share for share in shares if share.cells.is_sparse == is_sparse]:
            scales = {scale and (scale.node, scale.zeros) for _, scale in group}
            parts = [share.cells if len(scales) == 1 else share.whole for share in group]
            terms = [part for part in parts if isinstance(part, Term)]
            total: Any = reduce(operator.add, terms) if terms else None
            for piece in parts:
                if isinstance(piece, Piece):
                    total = piece.added(total, piece.cells)
            yield total, group[0].scale if len(scales) == 1 else None


def _total(shares: list[Share]) -> Term | None:
    terms: list[Term] = [Share(*each).whole for each in _merged(shares)]
    return reduce(operator.add, terms) if terms else None


class _Constants:
    """The recorder for rules that are written in NumPy. They use no data of their own."""

    widens = copies_indices = False

    def number(self, value: Any) -> Recorded:
        return literal(value)

    def capture(self, array: Any) -> tuple[Recorded, Form]:
        number = np.asarray(array).reshape(())
        return literal(scalar_of(number[()], number.dtype)), Form((), number.dtype)

    def value_of(self, node: Recorded, form: Form, need: str, hint: str) -> Any:
        assert node.is_literal, "a rule may not depend on values"
        return form.dtype.type(node.value)


@contextmanager
def _recording_rules() -> Iterator[None]:
    tokens = recorder.set(_Constants()), nodes.place.set(nodes.place.get())
    try:
        yield
    finally:
        recorder.reset(tokens[0])
        nodes.place.reset(tokens[1])
