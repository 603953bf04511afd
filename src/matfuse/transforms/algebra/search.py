"""Sums of products: one search for chains, sums, traces, diagonals and inverses.

Each region of maps, sums and products is brought to a sum of products over named axes. The cost model chooses
which sums to distribute, the order of each product, and what to factor out.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from matfuse.ir import Node
from matfuse.ops.core.arithmetic import DIVIDE, MULTIPLY, NEGATE
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.view import TRANSPOSE
from matfuse.ops.library.diagonals import DIAG
from matfuse.ops.library.linalg.factored import DETERMINANT_OF, LOG_DETERMINANT_OF
from matfuse.ops.library.linalg.solvers import DETERMINANT, INVERSE, LOG_DETERMINANT, SOLVE
from matfuse.support import settings
from matfuse.transforms.algebra import checks
from matfuse.transforms.algebra.building import Building
from matfuse.transforms.algebra.forms import STEPS_OF_A_CHECK, Form, Forms, How, Key
from matfuse.transforms.algebra.inverses import factorised
from matfuse.transforms.algebra.planning import Infeasible, Planner, is_worth_searching
from matfuse.transforms.algebra.terms import Expansion, TooManyTerms
from matfuse.transforms.rewriter import Candidate, Policy, Rewriter
from matfuse.transforms.rule import procedure
from matfuse.transforms.traits import REDUCTIONS, SUMS, Holds, is_link, mirrored, rank_of

ROOTS = (MATMUL, SOLVE, INVERSE, TRANSPOSE, NEGATE, DIAG, MULTIPLY, DIVIDE, *SUMS, *REDUCTIONS)
# The budget counts the forms that are priced. It allows a share of the time that the best so far would take.
SECONDS_PER_FORM, SHARE_FOR_SEARCHING = 30e-6, 0.05
MOST_FORMS = 1000
FAR_CHEAPER = 4  # times, which its checks cannot undo
EFFORT_OF_A_VARIANT = 10
DEEPEST_ESTIMATE = 3
MOST_LOOKED_AT = 200  # nodes, for those that the block computes anyway

MENTIONS = {
    How.SYMMETRIC_PRODUCT: "compute half of a symmetric product",
    How.TRIANGULAR_PRODUCT: "skip the zeros of a triangular factor",
    How.GRAM_PRODUCT: "keep a Gram matrix for the whole loop",
    How.SOLVE: "solve rather than invert",
    How.INVERSE_FORM: "solve rather than invert",
    How.INVERSE_DIAGONAL: "solve rather than invert",
}


@procedure(Policy.IF_CHEAPER, ROOTS, example="R = rowSums((S - U %*% t(V) + 1) ^ 2) + t(A %*% B) %*% C %*% x")
def sum_of_products(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """The cheapest form that [the search](algebra.md#sums-of-products) finds for what ends here."""
    if not rewriter.may_search or is_link(node, rewriter.readers) or not _may_pay(rewriter, node):
        return
    for opens_shared in (True, False):
        search = Search(rewriter, node, opens_shared)
        for variant in (variants := search.best_variants()):
            yield partial(search.build, variant)
        rewriter.spend(search.effort + search.forms.count)
        seconds = min([variant.price for variant in variants], default=math.inf) * rewriter.estimator.trips
        if not (search.has_met_shared and is_worth_searching(seconds)):
            break


@procedure(Policy.UNLESS_DEARER, (DETERMINANT, LOG_DETERMINANT), example="R = solve(A, x) * det(A / 9)")
def determinant_from_factors(rewriter: Rewriter, node: Node) -> Iterator[Candidate]:
    """A determinant shares the factorisation of the solves with the same matrix."""
    (A,) = node.inputs

    def build() -> Node:
        with rewriter.building():
            factors = factorised(rewriter, A.inputs[0] if A.op is TRANSPOSE else A)
        op = DETERMINANT_OF if node.op is DETERMINANT else LOG_DETERMINANT_OF
        return rewriter.make(op, factors) if factors else node

    yield build


def _may_pay(rewriter: Rewriter, node: Node) -> bool:
    """Its operands have been searched already, unless they are links."""
    op, traits = node.op, rewriter.traits
    if not all(each.facts.cells and not each.facts.is_opaque for each in (node, *node.inputs)):
        return False
    if op in (MATMUL, SOLVE, INVERSE):
        return True
    if op in (*REDUCTIONS, DIAG):
        holds = traits.holds.get(node.inputs[0], 0) * (op is not DIAG or node.shape[1] == 1)
    elif any(rank_of(source) == 2 and source in traits.written for source in node.inputs):
        return True  # it may join the last pass of that form, or turn it round
    elif op in SUMS:
        holds = traits.holds.get(node, 0) * (traits.promising_terms.get(node, 0) > 1)
    else:
        holds = traits.holds.get(node, 0) * (not traits.unsearched.isdisjoint(node.inputs))
    return bool(holds & ~Holds.INVARIANT or (holds and node not in rewriter.estimator.invariant))


class Variant(NamedTuple):
    """The best form for one choice of the sums to distribute."""

    expansion: Expansion
    form: Form
    magnitude: Form | None
    price: float


class Everything:
    def __contains__(self, _: object) -> bool:
        return True


class Search:
    def __init__(self, rewriter: Rewriter, node: Node, opens_shared: bool) -> None:
        self.rewriter, self.node, self.opens_shared = rewriter, node, opens_shared
        self.root = rewriter.traits.written.get(node, node)
        self.forms = Forms(rewriter, node, self._computed)
        self.planner = Planner(self.forms, rewriter.daring)
        self.has_met_shared = False
        self._factors: set[Node] = set()  # those that every variant has
        self._opened: set[Node] = set()
        self._beneath: tuple[set[Node], set[Node]] | None = None  # the node in hand, and those factors
        self.effort = 0

    def best_variants(self) -> list[Variant]:
        """With nothing distributed; and the best that is found from that, or from distributing all."""
        plain = self._variant(())
        self.rewriter.traits.unsearched -= {node for node in self._opened if node.op in SUMS}
        self.rewriter.traits.unsearched -= plain.expansion.opened if plain else set()
        if plain is None or not plain.expansion.choices:
            return [plain] if plain and self._may_differ(plain) else []
        if (everything := self._variant(Everything())) is None or everything.price >= plain.price:
            best = plain
        else:
            best = everything
        choices = [*{**plain.expansion.choices, **(everything.expansion.choices if everything else {})}]
        tried = {frozenset(), frozenset(choices)} if everything else {frozenset[Node]()}
        has_improved = True
        while has_improved:
            has_improved = False
            for choice in choices:
                chosen = frozenset([node for node, is_open in best.expansion.choices.items() if is_open])
                # A square pays only with the sum that is in it.
                chosen ^= {
                    choice,
                    *[node for node in choice.inputs if node in choices and node not in chosen],
                }
                if chosen not in tried and self.forms.count < self._budget(best):
                    tried.add(chosen)
                    if (variant := self._variant(chosen)) and variant.price < best.price:
                        best, has_improved = variant, True
        is_rival = self._may_differ(plain) and plain.price <= FAR_CHEAPER * best.price
        return [plain] * is_rival + [best] * (best is not plain)

    def _budget(self, best: Variant) -> float:
        affordable = SHARE_FOR_SEARCHING * best.price * self.rewriter.estimator.trips / SECONDS_PER_FORM
        return MOST_FORMS if settings.current().level >= 3 else min(affordable, MOST_FORMS)

    def _may_differ(self, plain: Variant) -> bool:
        """Most roots are one operator on its operands."""
        inner = [
            node for node in plain.expansion.opened if node is not self.root and node.op is not TRANSPOSE
        ]
        return bool(inner) or plain.form.how not in (How.PRODUCT, How.MAP, How.SUM) or self.root.op in SUMS

    def _variant(self, distributed: Container[Node]) -> Variant | None:
        rewriter, shape = self.rewriter, self.root.shape
        try:
            expansion = Expansion(rewriter, self.root, distributed, self.opens_shared)
            if exact := expansion.exact_sums():
                others = {node for node, is_open in expansion.choices.items() if is_open} - exact
                expansion = Expansion(rewriter, self.root, others, self.opens_shared)
            self.has_met_shared |= expansion.has_met_shared
            self._prepare(expansion)
            form = self.planner.plan(expansion.terms, shape)
            if (daring := checks.daring_of(expansion, form)) > rewriter.daring:
                # Each link by itself would seem safe to regroup.
                rewriter.traits.unsearched -= expansion.opened if form.meetings else set()
                return None
            magnitude = (
                self.planner.plan(expansion.magnitude, shape) if daring and expansion.magnitude else None
            )
        except (TooManyTerms, Infeasible):
            return None
        price = form.price + STEPS_OF_A_CHECK * rewriter.estimator.overhead * sum(expansion.choices.values())
        return Variant(expansion, form, magnitude, price) if price < math.inf else None

    def _prepare(self, expansion: Expansion, depth: int = 0) -> None:
        """Tells the forms what the user has written, and what each sum that stays whole costs."""
        rewriter, forms, traits = self.rewriter, self.forms, self.rewriter.traits
        factors = {factor.node for term in expansion.terms for factor in term.factors}
        self._opened |= expansion.opened
        if new := factors - self._factors - expansion.choices.keys():
            self._factors |= new
            self._beneath = None
        self.effort += expansion.steps + EFFORT_OF_A_VARIANT
        for node in [*expansion.opened, *factors]:
            if rank_of(node) == 2:
                path = traits.path(traits.written.get(node, node))
                forms.written.add((2, min(path, mirrored(path))))
        for node, is_open in expansion.choices.items():
            if not (is_open or node in forms.estimates or depth == DEEPEST_ESTIMATE):
                inner = Expansion(rewriter, traits.written.get(node, node), (), self.opens_shared)
                self._prepare(inner, depth + 1)
                forms.estimates[node] = self.planner.plan(inner.terms, node.shape)

    def _computed(self, key: Key) -> Node | None:
        """A product that the block has in any case, and not only as part of what is replaced."""
        rewriter = self.rewriter
        for node in rewriter.traits.products.get(key, ()):
            is_live = rewriter.uses[node] and node is not self.node
            if is_live and (node in rewriter.estimator.kept or not self._is_replaced(node)):
                return node
        return None

    def _is_replaced(self, node: Node) -> bool:
        if self._beneath is None:
            latest_first = sorted(self._factors, key=lambda factor: -factor.serial)
            self._beneath = _nearest([self.node], self._factors), _nearest(latest_first, ())
        return (node in self._opened or node in self._beneath[0]) and node not in self._beneath[1]

    def build(self, variant: Variant) -> Node:
        rewriter, (expansion, form, magnitude, _) = self.rewriter, variant
        building = Building(rewriter, partial(factorised, rewriter))
        with rewriter.building():
            result = building.whole(form, self.node)
            self._mention(variant, building)
            if checks.daring_of(expansion, form):
                result = checks.checked(expansion, form, magnitude, building, result)
        if result.serial > self.root.serial:  # or it might be among the root's own operands
            rewriter.traits.stands_for(result, self.root)
        if result.op is TRANSPOSE and result.inputs[0].serial > self.root.serial:  # which a reader may undo
            flipped = rewriter.transposed(self.root)
            rewriter.traits.stands_for(result.inputs[0], rewriter.traits.written.get(flipped, flipped))
        return result

    def _mention(self, variant: Variant, building: Building) -> None:
        expansion, mention = variant.expansion, self.rewriter.mention
        said = [MENTIONS[form.how] for form in building.forms if form.how in MENTIONS]
        said += ["expand a square"] * bool(expansion.squared)
        said += ["distribute over a sum"] * any(
            is_open and node not in expansion.squared and node.op in SUMS
            for node, is_open in expansion.choices.items()
        )
        said += ["take out a common factor"] * (not self.planner.has_factored.isdisjoint(building.forms))
        said += [MENTIONS[How.GRAM_PRODUCT]] * bool(variant.form.grams)
        for words in dict.fromkeys(said or ["reorder products and sums"]):
            mention(words)


def _nearest(roots: list[Node], stop: Container[Node]) -> set[Node]:
    """The nearest of the nodes that they depend on."""
    found, seen = list(roots), set(roots)
    for node in islice(found, MOST_LOOKED_AT):  # it grows as we go
        if node not in stop:
            found += (new := [source for source in node.inputs if source not in seen])
            seen.update(new)
    return seen
