"""Chains of matrix products."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple

from matfuse.ir import Facts, Node
from matfuse.ops.core.contract import MATMUL, transposed
from matfuse.ops.core.view import TRANSPOSE
from matfuse.plan import cost
from matfuse.transforms.rewriter import Candidate, Rewriter
from matfuse.transforms.rule import procedure
from matfuse.transforms.rules.vocabulary import IF_CHEAPER

LONGEST_EXACT = 16  # factors; the search is cubic, so longer chains are first shortened greedily
LONGEST_THROUGH_SHARED = 32  # repeated squaring stands for exponentially many factors
LONGEST_CHAIN = 1024  # what lies beyond is ordered next, with the result of these as one factor


class Factor(NamedTuple):
    node: Node
    flipped: bool


Chain = tuple[Factor, ...]


class Grouping(NamedTuple):
    """One way to multiply a run of factors."""

    factors: Chain
    facts: Facts
    runs: float  # of the block, over which it stays unchanged
    seconds: float = 0.0
    halves: tuple[Grouping, ...] = ()


@procedure(IF_CHEAPER, MATMUL, over=[MATMUL, TRANSPOSE], example="R = t(A %*% B) %*% C %*% x")
def product_order(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """The cheapest grouping of a chain of products, by dynamic programming.

    It looks through transposes, and counts sparsity, symmetric products and halves that repeat or mirror each
    other. In a loop it spreads the cost of invariant groups over the iterations, and so may turn
    `t(X) %*% (X %*% p)` into `(t(X) %*% X) %*% p`.
    """
    if len(rewriter.readers) == 1 and rewriter.readers[0].op is MATMUL:
        return  # a link of a longer chain
    for factors in dict.fromkeys(_flatten(rewriter, node, shared) for shared in (False, True)):
        if len(factors) > 2:
            is_mixed = len({rewriter.estimator.unchanged_for(factor.node) for factor in factors}) > 1
            for trips in {rewriter.estimator.trips if is_mixed else 1.0, 1.0}:
                best = _cheapest(rewriter, factors, trips)
                if not _is_as_written(best, node, False):
                    yield partial(_build, rewriter, best)


def _flatten(rewriter: Rewriter, root: Node, through_shared: bool) -> Chain:
    factors: list[Factor] = []
    pending = [Factor(root, False)]
    while pending:
        node, flipped = factor = pending.pop()
        limit = LONGEST_CHAIN if rewriter.is_private(node) else LONGEST_THROUGH_SHARED * through_shared
        opens = node is root or (len(factors) + len(pending) < limit and node not in rewriter.estimator.kept)
        if node.op is TRANSPOSE:
            pending.append(Factor(node.inputs[0], not flipped))
        elif node.op is MATMUL and opens:
            pending += [Factor(source, flipped) for source in (node.inputs if flipped else node.inputs[::-1])]
        else:
            factors.append(factor)
    return tuple(factors)


def _cheapest(rewriter: Rewriter, factors: Chain, trips: float) -> Grouping:
    estimator = rewriter.estimator

    def join(left: Grouping, right: Grouping) -> Grouping:
        facts, seconds = _product(left.facts, right.facts)
        before = left.seconds + right.seconds
        if len(left.factors) == len(right.factors):
            if left.factors == _mirror(right.factors):
                seconds, before = seconds / 2, right.seconds
            elif left.factors == right.factors:
                before = right.seconds
        unchanged = min(left.runs, right.runs)
        if facts.bytes <= estimator.room:
            seconds /= min(unchanged, trips)
        return Grouping(left.factors + right.factors, facts, unchanged, before + seconds, (left, right))

    runs = [
        Grouping(
            (f,), transposed(f.node.facts) if f.flipped else f.node.facts, estimator.unchanged_for(f.node)
        )
        for f in factors
    ]
    if len(runs) > LONGEST_EXACT:
        prices = [_product(left.facts, right.facts)[1] for left, right in zip(runs, runs[1:])]  # noqa: RUF007
        while len(runs) > LONGEST_EXACT:
            at = prices.index(min(prices))
            runs[at : at + 2] = [join(runs[at], runs[at + 1])]
            del prices[at]
            for near in range(max(at - 1, 0), min(at + 1, len(prices))):
                prices[near] = _product(runs[near].facts, runs[near + 1].facts)[1]

    best = {(at, at + 1): run for at, run in enumerate(runs)}
    for length in range(2, len(runs) + 1):
        for start in range(len(runs) - length + 1):
            stop = start + length
            ways = [join(best[start, cut], best[cut, stop]) for cut in range(stop - 1, start, -1)]
            best[start, stop] = min(ways, key=lambda way: way.seconds)
    return best[0, len(runs)]


@lru_cache(maxsize=4096)
def _product(a: Facts, b: Facts) -> tuple[Facts, float]:
    result = MATMUL.facts(a, b)
    return result, cost.operation_seconds(MATMUL, result, a, b) - cost.SECONDS_PER_STEP


def _mirror(factors: Chain) -> Chain:
    return tuple([Factor(node, not flipped) for node, flipped in reversed(factors)])


def _is_as_written(grouping: Grouping, node: Node, flipped: bool) -> bool:
    pending = [(grouping, node, flipped)]
    while pending:
        grouping, node, flipped = pending.pop()
        if node.op is TRANSPOSE:
            node, flipped = node.inputs[0], not flipped
        if grouping.halves and node.op is MATMUL:
            pending += zip(grouping.halves, node.inputs[::-1] if flipped else node.inputs, (flipped, flipped))
        elif grouping.factors != (Factor(node, flipped),):
            return False
    return True


def _build(rewriter: Rewriter, whole: Grouping) -> Node:
    """Right halves come first, so that of two mirrored halves the left one is the transpose."""
    built: dict[int, Node] = {}  # by the grouping's identity, since hashing one would visit all its parts
    short: dict[Chain, Node] = {}
    pending = [whole]
    while pending:
        factors, halves = pending[-1].factors, pending[-1].halves
        is_short = len(factors) <= LONGEST_THROUGH_SHARED
        if not halves:
            node = rewriter.transposed(factors[0].node) if factors[0].flipped else factors[0].node
        elif is_short and (mirrored := short.get(_mirror(factors))):
            node = rewriter.transposed(mirrored)
        elif missing := [half for half in halves if id(half) not in built]:
            pending.append(missing[-1])
            continue
        else:
            node = rewriter.plain(MATMUL, *[built[id(half)] for half in halves])
            if len(whole.factors) >= LONGEST_CHAIN and any(map(_is_unopened, halves)):
                node = rewriter.simplify(node)
            elif is_short:
                node = rewriter.simplify(node, readers=[node])  # as a link, which is not ordered again
        built[id(pending.pop())] = node
        if is_short:
            short[factors] = node
    return built[id(whole)]


def _is_unopened(grouping: Grouping) -> bool:
    return not grouping.halves and grouping.factors[0].node.op is MATMUL
