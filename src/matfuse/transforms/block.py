"""Optimising one block whose sizes are known."""

from __future__ import annotations

from collections.abc import Mapping

from matfuse.ir import Facts, Graph, Node
from matfuse.ir.text import shown_name
from matfuse.ops.library.guards import Daring
from matfuse.plan import cost, make_plan
from matfuse.transforms import rules  # noqa: F401  (importing them registers them)
from matfuse.transforms.estimate import FUSED, STORED, Estimator
from matfuse.transforms.hoisting import choose_hoisted, separate
from matfuse.transforms.results import Firing, Loop, Optimised
from matfuse.transforms.rewriter import LEAST_GAIN, Rewriter
from matfuse.transforms.rule import entries_for
from matfuse.values.structure import Structure

SECONDS_WORTH_PRICING_A_NODE = 5e-3  # so that planning the alternatives takes a few percent of the run
LARGEST_PRICED = 500  # nodes
PASSES_TO_TEST = 2  # a matrix for its structure


def optimise(
    graph: Graph,
    loop: Loop | None,
    structures: Mapping[str, Structure],
    daring: Daring,
    encoded: Mapping[str, Facts],
) -> Optimised:
    """A structure has to be tested at every run, so each is assumed only if it saves more than that."""
    best = _rewritten(graph, loop, structures, daring, encoded)
    seconds = _price(best, loop) if structures else 0.0
    for name in structures:
        fewer = {other: structure for other, structure in best.assumed.items() if other != name}
        test = PASSES_TO_TEST * cost.reading_seconds(graph.variables[name].facts)
        if (
            price := _price(without := _rewritten(graph, loop, fewer, daring, encoded), loop)
        ) < seconds + test:
            best, seconds = without, price
    said = [
        Firing(f"find that {shown_name(name)} is {each.value}", None) for name, each in best.assumed.items()
    ]
    return best._replace(fired=said + best.fired)


def _rewritten(
    graph: Graph,
    loop: Loop | None,
    structures: Mapping[str, Structure],
    daring: Daring,
    encoded: Mapping[str, Facts],
) -> Optimised:
    """A rewrite may avoid computing a shared value.

    If another reader still needs that value, nothing was saved, so rewrite again and keep it.
    """
    rewriter = Rewriter(entries_for, loop, frozenset(), structures, daring)
    rewritten = rewriter.rewrite(graph)
    if survivors := _computed_after_all(rewriter, rewritten):
        rewriter = Rewriter(entries_for, loop, survivors, structures, daring)
        rewritten = rewriter.rewrite(graph)
    estimator = rewriter.estimator
    if encoded:
        from matfuse.transforms.encodings import on_encodings

        invariant = loop.invariant if loop else ()
        graph, rewritten = (on_encodings(each, encoded, invariant) for each in (graph, rewritten))
        estimator = Estimator.of(rewritten, loop)
    hoisted = choose_hoisted(rewritten, estimator)
    best = Optimised(rewritten, rewriter.fired, hoisted, structures)
    if (hoisted or rewriter.has_judged) and _is_worth_pricing(graph, estimator.trips):
        return _cheapest(best, graph, loop)
    return best


def _is_worth_pricing(graph: Graph, trips: float) -> bool:
    seconds = sum(map(cost.node_seconds, graph.nodes)) * trips
    return seconds > SECONDS_WORTH_PRICING_A_NODE * len(graph.nodes) and len(graph.nodes) <= LARGEST_PRICED


def _cheapest(best: Optimised, written: Graph, loop: Loop | None) -> Optimised:
    """Rules are judged one at a time. The planner has the last word on what they add up to."""
    seconds = _price(best, loop)
    others = [best._replace(hoisted=())] * bool(best.hoisted)
    others += [Optimised(written, [], (), best.assumed)] * bool(best.fired)
    for other in others:
        if (price := _price(other, loop)) < (1 - LEAST_GAIN) * seconds:
            best, seconds = other, price
    return best


def _price(optimised: Optimised, loop: Loop | None) -> float:
    if not (loop and optimised.hoisted):
        return make_plan(optimised.graph).seconds
    body, preheaders = separate(optimised.graph, optimised.hoisted, loop)
    runs = [trips for _, trips in loop.nest()]
    hoisted = [make_plan(graph).seconds / runs[depth - 1] for depth, graph in preheaders.items()]
    return make_plan(body).seconds + sum(hoisted)


def _computed_after_all(rewriter: Rewriter, rewritten: Graph) -> set[Node]:
    if not any(rewriter.uses[node] for node in rewriter.presumed):
        return set()
    demands = rewriter.estimator.demands(rewritten)
    return {
        old
        for old, new in rewriter.new.items()
        if new in rewriter.presumed and any(demand.how in (STORED, FUSED) for demand in demands.get(new, ()))
    }
