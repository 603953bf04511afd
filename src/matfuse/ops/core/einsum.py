"""Einstein summation as products, maps, reductions and views, so that it is rewritten and stays sparse."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from matfuse.ops.composite import Interpreter
from matfuse.ops.core.arithmetic import ADD, MULTIPLY
from matfuse.ops.core.contract import BATCHED_MATMUL, MATMUL
from matfuse.ops.core.ordering import Ordering
from matfuse.ops.core.reduce import SUM, Reduce
from matfuse.ops.core.reshape import laid_out
from matfuse.ops.core.view import Transpose

STORING = 4  # a cell, in multiplications


class Factor(NamedTuple):
    """A node or a value whose cells, in C order, run over these letters. It may have any sizes that fit."""

    letters: str
    value: Any


class _Order(NamedTuple):
    work: int
    letters: str
    parts: Factor | tuple[_Order, _Order]


def einsum(apply: Interpreter, factors: Sequence[Factor], output: str, sizes: Mapping[str, int]) -> Any:
    """The product of the factors, summed over the letters that `output` lacks, as a factor's value.

    The factors have one dtype, which is not bool, and none repeats a letter. They are multiplied in the order
    that needs the fewest operations.
    """
    terms = _Terms(apply, sizes)
    output = terms.long(output)
    given = [Factor(terms.long(letters), value) for letters, value in factors]
    counts = Counter("".join([output, *[factor.letters for factor in given]]))
    shared = "".join([letter for letter, count in counts.items() if count > 1])
    given = [terms.summed(factor, shared) for factor in given]

    def join(a: _Order, b: _Order, kept: Collection[Hashable]) -> _Order:
        letters = "".join(dict.fromkeys(a.letters + b.letters))
        needed = "".join([letter for letter in dict.fromkeys(output + letters) if letter in kept])
        return _Order(a.work + b.work + terms.cells(letters) + STORING * terms.cells(needed), needed, (a, b))

    def computed(order: _Order) -> Factor:
        if isinstance(order.parts, Factor):
            return order.parts
        return terms.pair(computed(order.parts[0]), computed(order.parts[1]), order.letters)

    orders = [(_Order(0, factor.letters, factor), factor.letters) for factor in given]
    pending = [
        *map(computed, Ordering(join, lambda order: order.work).cheapest(orders, frozenset(output)) or ())
    ]
    pending.sort(key=lambda factor: -len(factor.letters))
    product = reduce(lambda a, b: terms.multiplied(a, b, output), pending)
    return product.value if product.letters == output else terms.arranged(product, list(output))


def _letters(factors: Sequence[Factor]) -> str:
    return "".join(dict.fromkeys("".join([letters for letters, _ in factors])))


def _among(letters: str, others: str) -> str:
    return "".join([letter for letter in letters if letter in others])


def _without(letters: str, others: str) -> str:
    return "".join([letter for letter in letters if letter not in others])


class _Terms(NamedTuple):
    apply: Interpreter
    sizes: Mapping[str, int]

    def long(self, letters: str) -> str:
        """Axes of size 1 are left out, so that as much as can be is work on matrices."""
        return "".join([letter for letter in letters if self.sizes[letter] != 1])

    def cells(self, letters: str) -> int:
        return math.prod([self.sizes[letter] for letter in letters])

    def pair(self, a: Factor, b: Factor, needed: str) -> Factor:
        shared = _among(a.letters, b.letters)
        batch, inner = _among(shared, needed), _without(shared, needed)
        left, right = _without(a.letters, shared), _without(b.letters, shared)
        if not inner or (
            not (left and right) and (batch or not left + right)
        ):  # dot products fuse, and keep zeros
            return self.summed(self.multiplied(a, b), needed)
        if not left or (right and needed.index(right[0]) < needed.index(left[0])):
            a, b, left, right = b, a, right, left
        outer = [batch] if batch else []
        operands = self.arranged(a, [*outer, left, inner]), self.arranged(b, [*outer, inner, right])
        return Factor(batch + left + right, self.apply(BATCHED_MATMUL if batch else MATMUL, *operands))

    def multiplied(self, a: Factor, b: Factor, order: str = "") -> Factor:
        """In the order of a factor that has all the letters, which saves its transpose; else in `order`."""
        letters = _letters([b, a] if len(b.letters) > len(a.letters) else [a, b])
        letters = _among(order, letters) if order and letters not in (a.letters, b.letters) else letters
        operands = [
            self.arranged(factor, [_among(letter, factor.letters) for letter in letters]) for factor in (a, b)
        ]
        return Factor(letters, self.apply(MULTIPLY, *operands))

    def summed(self, factor: Factor, needed: str) -> Factor:
        kept = _among(factor.letters, needed)
        if kept == factor.letters:
            return factor
        if not kept:
            return Factor("", self.apply(SUM, factor.value))
        axes = tuple([axis for axis, letter in enumerate(factor.letters) if letter not in kept])
        return Factor(kept, self.apply(Reduce(ADD, axes), self.arranged(factor, list(factor.letters))))

    def arranged(self, factor: Factor, groups: Sequence[str]) -> Any:
        """With an axis for each group of its letters. One group gives a column, and no letters a scalar."""
        if not factor.letters:
            return laid_out(self.apply, factor.value, ())
        parts = [group for group in groups if group]
        if not all(part in factor.letters for part in parts):
            parts = list("".join(parts))
        present = sorted(parts, key=factor.letters.index)
        value = factor.value
        if present != parts:
            value = laid_out(self.apply, value, tuple(map(self.cells, present)))
            value = self.apply(Transpose(tuple(map(present.index, parts))), value)
        return laid_out(self.apply, value, (*map(self.cells, groups), *[1] * (len(groups) == 1)))
