"""Einstein summation as products, maps, reductions and views, so that it is rewritten and stays sparse."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import combinations
from typing import Any, NamedTuple

from matfuse.ops.composite import Interpreter
from matfuse.ops.core.arithmetic import ADD, MULTIPLY
from matfuse.ops.core.contract import BATCHED_MATMUL, MATMUL
from matfuse.ops.core.reduce import SUM, Reduce
from matfuse.ops.core.reshape import laid_out
from matfuse.ops.core.view import Transpose


class Factor(NamedTuple):
    """A node or a value whose cells, in C order, run over these letters. It may have any sizes that fit."""

    letters: str
    value: Any


def einsum(apply: Interpreter, factors: Sequence[Factor], output: str, sizes: Mapping[str, int]) -> Any:
    """The product of the factors, summed over the letters that `output` lacks, as a factor's value.

    The factors have one dtype, which is not bool, and none repeats a letter. One letter is summed at a time,
    that whose factors span the fewest cells first.
    """
    terms = _Terms(apply, sizes)
    output = terms.long(output)
    pending = [Factor(terms.long(letters), value) for letters, value in factors]
    while letters := sorted(set(_letters(pending)) - set(output)):
        letter = min(letters, key=lambda letter: terms.cells(_letters(pending, letter)))
        group = [factor for factor in pending if letter in factor.letters]
        others = [factor for factor in pending if letter not in factor.letters]
        pending = [terms.contracted(group, output + _letters(others)), *others]
    pending.sort(key=lambda factor: -len(factor.letters))
    product = reduce(lambda a, b: terms.multiplied(a, b, output), pending)
    return product.value if product.letters == output else terms.arranged(product, list(output))


def _letters(factors: Sequence[Factor], having: str = "") -> str:
    return "".join(dict.fromkeys("".join([letters for letters, _ in factors if having in letters])))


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

    def contracted(self, group: Sequence[Factor], needed: str) -> Factor:
        """Their product, summed over all but the `needed` letters."""
        factors = [
            self.summed(factor, needed + _letters([*group[:place], *group[place + 1 :]]))
            for place, factor in enumerate(group)
        ]
        while len(factors) > 2:  # the two whose cellwise product is the smallest become one
            places = min(
                combinations(range(len(factors)), 2),
                key=lambda pair: self.cells(_letters([factors[at] for at in pair])),
            )
            factors[places[0]] = self.multiplied(factors[places[0]], factors.pop(places[1]))
        return self.pair(factors[0], factors[1], needed) if len(factors) == 2 else factors[0]

    def pair(self, a: Factor, b: Factor, needed: str) -> Factor:
        a, b = self.summed(a, needed + b.letters), self.summed(b, needed + a.letters)
        shared = _among(a.letters, b.letters)
        batch, inner = _among(shared, needed), _without(shared, needed)
        left, right = _without(a.letters, shared), _without(b.letters, shared)
        if not (left and right) and (batch or not left + right):  # dot products fuse, and keep zeros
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
