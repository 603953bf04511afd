"""From terms to their cheapest form: the order of each product, and what to factor out of their sum."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from fractions import Fraction
from functools import partial, reduce
from itertools import count
from operator import attrgetter
from typing import NamedTuple

from matfuse.ops.core.arithmetic import ADD, MULTIPLY, SUBTRACT
from matfuse.ops.core.ordering import Ordering
from matfuse.ops.library.guards import Daring
from matfuse.support import settings
from matfuse.transforms.algebra.forms import Form, Forms, How
from matfuse.transforms.algebra.terms import Factor, Term
from matfuse.transforms.rewriter import LEAST_GAIN

SECONDS_TO_SEARCH = 2e-3
DEEPEST_FACTORING = 4
FORMS_AT_HAND, FORMS_PER_TERM = 300, 8  # that may be priced in trying to factor one sum
LONGEST_FACTORED = 12  # factors in a term
EXACT_IN_A_DOUBLE = 2**53

Axes = tuple[int, ...]


class Signed(NamedTuple):
    is_negative: bool
    form: Form


class Infeasible(Exception):
    """Every order needs a tensor of a higher rank."""


def is_worth_searching(seconds: float) -> bool:
    """Whether a better form could repay the search for it. Level 3 treats all work as if it were large."""
    return seconds > SECONDS_TO_SEARCH or settings.current().level >= 3


class Planner:
    def __init__(self, forms: Forms, daring: Daring) -> None:
        self._forms, self._daring, forms.daring = forms, daring, daring
        self._ordering = Ordering(forms.join, attrgetter("price"))
        self._products: dict[Hashable, list[Form]] = {}
        self._names = count(-1, -1)  # for the axes of common factors
        self._allowance = 0
        self.has_factored: set[Form] = set()

    def plan(self, terms: Sequence[Term], shape: tuple[int, ...]) -> Form:
        """It may lack axes of `shape`, along which it is then constant."""
        axes = tuple([axis for axis, size in enumerate(shape) if size > 1])
        parts = []
        if ordinary := [term for term in terms if not term.is_diagonal]:
            parts.append(self._sum(ordinary, axes))
        if diagonal := [term for term in terms if term.is_diagonal]:
            is_negative, cells = self._sum(diagonal, (0,))
            parts.append(Signed(is_negative, self._forms.diagonal(cells, shape[0])))
        return self._unsigned(self._added(parts))

    def _sum(self, terms: Sequence[Term], axes: Axes, depth: int = 0) -> Signed:
        separate = {place: self._term(term, axes) for place, term in enumerate(terms)}
        if depth == 0:
            seconds = sum([part.form.price for part in separate.values()]) * self._forms.estimator.trips
            is_worth_it = self._daring is Daring.CAUTIOUS or is_worth_searching(seconds)
            self._allowance = (
                self._forms.count + FORMS_AT_HAND + FORMS_PER_TERM * len(terms) if is_worth_it else -1
            )
        groups = _common_factors(terms, axes) if len(terms) > 1 and depth < DEEPEST_FACTORING else []
        groups.sort(key=lambda group: (-sum(separate[place].form.price for place in group), -len(group)))
        factored = []
        for group in groups:
            members = {place: at for place, at in group.items() if place in separate}
            if len(members) < 2 or self._forms.count > self._allowance:
                continue
            apart = self._added([separate[place] for place in members])
            try:
                together = self._factored([(terms[place], at) for place, at in members.items()], axes, depth)
            except Infeasible:
                continue
            # Cautiously, `t(X) %*% (X - m)` is preferred to `t(X) %*% X - t(X) %*% m`, whatever it costs.
            is_cautious = self._daring is Daring.CAUTIOUS and depth == 0 and len(members) == len(terms)
            if is_cautious or together.form.price < (1 - LEAST_GAIN) * apart.form.price:
                factored.append(together)
                self.has_factored.add(together.form)
                for place in members:
                    del separate[place]
        return self._added([*factored, *separate.values()])

    def _factored(self, members: Sequence[tuple[Term, int]], axes: Axes, depth: int) -> Signed:
        """The sum of terms that each have the same factor, at the place that comes with each."""
        common = members[0][0].factors[members[0][1]]
        common = common._replace(axes=tuple([x if x in axes else next(self._names) for x in common.axes]))
        rests = []
        for term, at in members:
            names = dict(zip(term.factors[at].axes, common.axes))
            others = term.factors[:at] + term.factors[at + 1 :]
            renamed = [each._replace(axes=tuple([names.get(x, x) for x in each.axes])) for each in others]
            rests.append(term._replace(factors=tuple(renamed)))
        used = {axis for factor in rests[0].factors for axis in factor.axes}
        inner_axes = tuple([axis for axis in dict.fromkeys(axes + common.axes) if axis in used])
        is_negative, inner = self._sum(rests, inner_axes, depth + 1)
        self._forms.needs_checks = not all(term.is_of_square for term in rests)
        groups = self._ordered([self._forms.factor(common), inner], axes)
        return Signed(is_negative, self._multiplied(groups, Fraction(1)))

    def halves(self, term: Term, side: int) -> tuple[Form, Form] | None:
        """If a matrix's term ends in a product, its two factors. The first has the result's rows."""
        groups = [] if term.is_diagonal else self._groups(term, (0, 1))
        tensors = [group for group in groups if group.axes]
        if len(tensors) == 1 and tensors[0].how in (How.PRODUCT, How.SYMMETRIC_PRODUCT):
            tensors = list(tensors[0].parts) if len(tensors[0].axes) == 2 else []
        elif not term.is_diagonal:
            tensors += [
                self._forms.ones(axis, side) for axis in (0, 1) if all(axis not in x.axes for x in tensors)
            ]
        if len(tensors) != 2:
            return None
        U, V = tensors if 0 in tensors[0].axes else tensors[::-1]
        scaled = self._multiplied([U, *[group for group in groups if not group.axes]], abs(term.coefficient))
        return self._unsigned(Signed(term.coefficient < 0, scaled)), V

    def _term(self, term: Term, axes: Axes) -> Signed:
        return Signed(term.coefficient < 0, self._multiplied(self._groups(term, axes), abs(term.coefficient)))

    def _groups(self, term: Term, axes: Axes) -> list[Form]:
        # The squares have a check of their own.
        self._forms.needs_checks = not term.is_of_square
        if (groups := self._products.get(key := (term.factors, axes, term.is_of_square))) is None:
            groups = self._products[key] = self._ordered([*map(self._forms.factor, term.factors)], axes)
        return groups

    def _ordered(self, factors: list[Form], axes: Axes) -> list[Form]:
        """The product of each group of factors that share axes."""
        seen, needed = set[int](), set(axes)
        for axis in [axis for factor in factors for axis in factor.axes]:
            (needed if axis in seen else seen).add(axis)
        factors = [self._forms.summed(factor, frozenset(needed)) for factor in factors]
        groups = self._ordering.cheapest([(factor, factor.axes) for factor in factors], frozenset(axes))
        if groups is None:
            raise Infeasible
        return groups

    def _multiplied(self, groups: Sequence[Form], coefficient: Fraction) -> Form:
        """Scalars meet one another first, and then the smallest tensor."""
        times = partial(self._forms.map, MULTIPLY)
        scalars = self._numbers(coefficient) + [group for group in groups if not group.axes]
        scalars.sort(key=lambda form: (form.how is How.RECIPROCAL, -form.runs))
        tensors = sorted([group for group in groups if group.axes], key=lambda form: form.facts.cells)
        if not tensors:
            one = [self._number(Fraction(1))] * (not scalars or scalars[0].how is How.RECIPROCAL)
            return reduce(times, one + scalars)
        above = [scalar for scalar in scalars if scalar.how is not How.RECIPROCAL]
        scalars = [reduce(times, above), *scalars[len(above) :]] if above else scalars
        return reduce(times, [reduce(self._scaled, scalars, tensors[0]), *tensors[1:]])

    def _scaled(self, form: Form, scalar: Form) -> Form:
        """A product's smaller operand takes the scalar, if that is cheaper than its result."""
        scaled = self._forms.map(MULTIPLY, form, scalar)
        if form.how is not How.PRODUCT:
            return scaled
        smaller, larger = sorted(form.parts, key=lambda part: part.facts.stored)
        inside = self._forms.join(larger, self._forms.map(MULTIPLY, smaller, scalar), frozenset(form.axes))
        return (
            inside
            if inside and inside.price < scaled.price and scaled.facts.cells > smaller.facts.cells
            else scaled
        )

    def _numbers(self, coefficient: Fraction) -> list[Form]:
        """A division stays one, so that a mean of whole numbers is as exact as it was."""
        divisor = coefficient.denominator // (coefficient.denominator & -coefficient.denominator)
        if divisor == 1 or coefficient.denominator >= EXACT_IN_A_DOUBLE:
            return [self._number(coefficient)] * (coefficient != 1)
        below = self._forms.factor(Factor(self._forms.number(Fraction(coefficient.denominator)), (), "/"))
        return [*self._numbers(Fraction(coefficient.numerator)), below]

    def _number(self, value: Fraction) -> Form:
        return self._forms.given(self._forms.number(value), ())

    def _added(self, parts: Sequence[Signed]) -> Signed:
        """Small terms meet first, and of those the loop-invariant and the sparse."""

        def plus(a: Signed, b: Signed) -> Signed:
            if a.is_negative == b.is_negative:
                return Signed(a.is_negative, self._forms.map(ADD, a.form, b.form))
            a, b = (b, a) if a.is_negative else (a, b)
            return Signed(False, self._forms.map(SUBTRACT, a.form, b.form))

        by_axes = defaultdict[frozenset[int], list[Signed]](list)
        for part in sorted(parts, key=lambda part: (-part.form.runs, not part.form.facts.sparse)):
            by_axes[frozenset(part.form.axes)].append(part)
        sums = sorted([reduce(plus, alike) for alike in by_axes.values()], key=lambda s: len(s.form.axes))
        return reduce(plus, sums)

    def _unsigned(self, whole: Signed) -> Form:
        return self._scaled(whole.form, self._number(Fraction(-1))) if whole.is_negative else whole.form


def _common_factors(terms: Sequence[Term], axes: Axes) -> list[dict[int, int]]:
    """Each group of terms that could give up one factor, with where each term has it."""
    groups = defaultdict[Hashable, dict[int, int]](dict)
    for place, term in enumerate(terms):
        for at, factor in enumerate(term.factors if len(term.factors) <= LONGEST_FACTORED else ()):
            rest = {axis for other in term.factors[:at] + term.factors[at + 1 :] for axis in other.axes}
            roles = [axis if axis in axes else None for axis in factor.axes]
            left = rest.intersection(axes)
            if len(left | rest.intersection(factor.axes)) <= 2:
                shared = [axis in rest for axis in factor.axes]
                groups[factor.node, factor.inverts, *roles, *shared, frozenset(left)].setdefault(place, at)
    return [group for group in groups.values() if len(group) > 1]
