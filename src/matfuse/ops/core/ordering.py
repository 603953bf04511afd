"""The order in which to multiply the factors of a contraction, two at a time.

Whoever asks says what a pair gives and what it costs: `einsum` counts operations, the algebra asks the cost
model, and `fuse` prices its own loops against BLAS.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from heapq import heappop, heappush
from itertools import combinations, count, islice, pairwise, product
from math import isfinite
from typing import Generic, TypeVar

T = TypeVar("T")
Axes = frozenset[Hashable]

# The factors that are ordered exactly. The search is cubic for a chain, and otherwise exponential.
LONGEST_CHAIN, MOST_FACTORS = 12, 7
NEIGHBOURS = 3  # along each axis, with which a greedy step tries to pair its result


class Ordering(Generic[T]):
    """`join(a, b, axes)` is the product of two, summed over all but `axes`; or None if that cannot be.

    A factor that can be applied but never formed, as the inverse in a solve, has an infinite price.
    """

    def __init__(self, join: Callable[[T, T, Axes], T | None], price: Callable[[T], float]) -> None:
        self.join, self.price = join, price

    def cheapest(self, factors: Iterable[tuple[T, Collection[Hashable]]], kept: Axes) -> list[T] | None:
        """Of factors with their axes, the product of each group that shares no axis with the others."""
        products = []
        for group in _connected([(factor, frozenset(axes)) for factor, axes in factors]):
            holders = _holders(group)
            is_chain = all(len(places) <= 2 for places in holders.values())
            most = LONGEST_CHAIN if is_chain else MOST_FACTORS
            group = self._shortened(group, kept, most) if len(group) > most else group
            if len(group) > LONGEST_CHAIN or (best := self._exact(group, kept)) is None:
                return None
            products.append(best)
        return products

    def _exact(self, factors: Sequence[tuple[T, Axes]], kept: Axes) -> T | None:
        """Dynamic programming over the connected subsets, which are bit masks."""
        holders = {axis: sum(1 << at for at in places) for axis, places in _holders(factors).items()}
        by_size = [{}, {1 << at: factor for at, factor in enumerate(factors)}]
        for size in range(2, len(factors) + 1):
            best: dict[int, tuple[T, Axes]] = {}
            for fewer in range(1, size // 2 + 1):
                first, second = by_size[size - fewer].items(), by_size[fewer].items()
                pairs = combinations(first, 2) if 2 * fewer == size else product(first, second)
                for (mine, (a, a_axes)), (theirs, (b, b_axes)) in pairs:
                    if mine & theirs or a_axes.isdisjoint(b_axes):
                        continue
                    both = mine | theirs
                    axes = frozenset([x for x in a_axes | b_axes if x in kept or holders[x] & ~both])
                    joined = self.join(a, b, axes) if mine < theirs else self.join(b, a, axes)
                    if joined is not None and (
                        both not in best or self.price(joined) < self.price(best[both][0])
                    ):
                        best[both] = joined, axes
            by_size.append(best)
        return next((whole for whole, _ in by_size[-1].values()), None)

    def _shortened(self, factors: Sequence[tuple[T, Axes]], kept: Axes, most: int) -> list[tuple[T, Axes]]:
        """Multiplies the cheapest neighbours until few are left, in linear time."""
        live, holders, numbers = dict(enumerate(factors)), _holders(factors), count(len(factors))
        cheapest_first: list[tuple[float, int, int, T, Axes]] = []

        def consider(first: int, second: int) -> None:
            (a, a_axes), (b, b_axes) = live[first], live[second]
            axes = frozenset(
                [x for x in a_axes | b_axes if x in kept or len(holders[x]) > (x in a_axes) + (x in b_axes)]
            )
            if (joined := self.join(a, b, axes)) is not None and isfinite(self.price(joined)):
                added = self.price(joined) - sum(filter(isfinite, map(self.price, (a, b))))
                heappush(cheapest_first, (added, first, second, joined, axes))

        for pair in {pair for places in holders.values() for pair in pairwise(places)}:
            consider(*pair)
        while cheapest_first and len(live) > most:
            _, first, second, joined, axes = heappop(cheapest_first)
            if first not in live or second not in live:
                continue
            for place in (first, second):
                for axis in live.pop(place)[1]:
                    del holders[axis][place]
            near = {place for axis in axes for place in islice(holders[axis], NEIGHBOURS)}
            live[new := next(numbers)] = joined, axes
            for axis in axes:
                holders[axis][new] = None
            for place in near:
                consider(place, new)
        return list(live.values())


def _holders(factors: Sequence[tuple[T, Axes]]) -> dict[Hashable, dict[int, None]]:
    """For each axis, the places of the factors that have it."""
    holders = defaultdict[Hashable, dict[int, None]](dict)
    for place, (_, axes) in enumerate(factors):
        for axis in axes:
            holders[axis][place] = None
    return holders


def _connected(factors: Sequence[tuple[T, Axes]]) -> list[list[tuple[T, Axes]]]:
    holders, groups, seen = _holders(factors), [], set[int]()
    for start in range(len(factors)):
        if start in seen:
            continue
        seen.add(start)
        group = [start]
        for place in group:  # it grows as we go
            for axis in factors[place][1]:
                group += (new := holders.pop(axis, {}).keys() - seen)
                seen |= new
        groups.append([factors[place] for place in sorted(group)])
    return groups
