"""A form is one way to compute a scalar, a vector or a matrix. Forms are priced before any node is built.

Prices follow the planner: cellwise work and thin products stay in their reader's kernel, a sparse factor asks
only for its own cells, and what a loop leaves unchanged is paid for once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from matfuse.ir import Facts, Node, Operator
from matfuse.ops.core.arithmetic import DIVIDE, MULTIPLY
from matfuse.ops.core.contract import MATMUL, transposed
from matfuse.ops.core.view import BROADCAST
from matfuse.ops.library.guards import Daring
from matfuse.plan import cost
from matfuse.plan.fusion import HIGHEST_TILED_RANK
from matfuse.transforms.algebra.terms import Factor
from matfuse.transforms.rewriter import Rewriter
from matfuse.transforms.traits import LONGEST_PATH, Path, mirrored
from matfuse.values.structure import Structure

MOST_LISTED = 24  # stored values that a form tells apart, so that it pays for each once
SMALLEST_FACTORISED = 100  # side. Below it, NumPy's one call is as fast
SMALLEST_HALVED = 192  # side. Kernels halve the smaller symmetric products themselves
FEWEST_COLUMNS_FOR_HALVES = 16
SHARE_BY_HALVES = 0.6
SOLVING_SLOWDOWN = 1.5  # against a product with the inverse
STEPS_OF_A_CHECK = 4
EIGENVECTOR_WORK = 30  # times the cube of the side

Key = tuple[int, Path]  # a rank and a path


class How(Enum):
    GIVEN = auto()  # `node`
    RECIPROCAL = auto()  # of its cells
    INVERSE = auto()  # of `node`, formed only if it cannot be applied
    MAP = auto()
    SUM = auto()
    PRODUCT = auto()
    SYMMETRIC_PRODUCT = auto()
    TRIANGULAR_PRODUCT = auto()
    GRAM_PRODUCT = auto()  # of a hoisted Gram matrix and an operand; then come its data, and any weights
    SOLVE = auto()
    INVERSE_FORM = auto()  # `t(B) %*% inv(A) %*% B`
    INVERSE_DIAGONAL = auto()  # the diagonal of that
    DIAGONAL = auto()  # a vector as a diagonal matrix


PRODUCTS = (How.PRODUCT, How.SYMMETRIC_PRODUCT, How.TRIANGULAR_PRODUCT, How.SOLVE, How.INVERSE_FORM)


class Meeting(NamedTuple):
    """A product over `inner` that must not cancel, since `regrouped` has another factor on its far side."""

    other: Form
    regrouped: Form
    inner: int


@dataclass(slots=True, eq=False)
class Form:
    how: How
    axes: tuple[int, ...]
    facts: Facts  # with those axes; a vector is a column
    path: Path  # from its first axis
    runs: float  # of the block, over which it stays unchanged
    parts: tuple[Form, ...] = ()
    node: Node | None = None
    detail: Operator | str | None = None  # a map's operator, how an inverse was written, or a way round
    stored: Mapping[Hashable, float] = field(default_factory=dict)  # the seconds of what it stores on the way
    streaming: float = 0.0  # the seconds that it then takes to give a kernel all its cells
    sampling: float = 0.0  # or one of them
    grams: tuple[Form, ...] = ()  # the hoisted Gram matrices that it multiplies by, unless they were written
    hides_gram: bool = False  # it is one of those, scaled or added to
    meetings: tuple[Meeting, ...] = ()
    is_regrouped: bool = False  # it is a matrix product that was not written, perhaps scaled or added to
    owes_check: bool = False  # it is an inverse times such a product, and its next product is a meeting
    keeps_images: bool = False  # of the eigenvectors of its Gram matrix
    price: float = 0.0  # of having it stored
    is_stored: bool = False  # already

    @property
    def key(self) -> Key:
        return len(self.axes), self.path if len(self.axes) < 2 else min(self.path, mirrored(self.path))

    def path_from(self, axis: int) -> Path:
        return self.path if axis == self.axes[0] else mirrored(self.path)

    def size(self, axis: int) -> int:
        return self.facts.shape[self.axes.index(axis)]

    def facts_along(self, axes: tuple[int, ...]) -> Facts:
        """Where its reader has these axes."""
        return self.facts if not self.axes or self.axes[0] == axes[0] else transposed(self.facts)

    def other(self, axis: int) -> int:
        return self.axes[self.axes[0] == axis]


class Forms:
    """Makes the forms for one search. `computed(key)` is a node that the block computes in any case.

    With `keeps_halves`, `t(B) %*% inv(A) %*% B` stays a product of two factors.
    """

    def __init__(
        self,
        rewriter: Rewriter,
        root: Node,
        computed: Callable[[Key], Node | None] = lambda key: None,
        keeps_halves: bool = False,
    ) -> None:
        self._keeps_halves = keeps_halves
        self._rewriter, self.traits, self.estimator = rewriter, rewriter.traits, rewriter.estimator
        self.dtype, self._runs, self._computed = (
            root.facts.dtype,
            self.estimator.unchanged_for(root),
            computed,
        )
        self.written: set[Key] = set()  # the products as the user has bracketed them
        self.estimates: dict[Node, Form] = {}  # for the factors that are computed only if they stay whole
        self._inverses: dict[int, Form] = {}  # by their links
        self._variables: dict[int, Node] = {}  # likewise the local matrices,
        self._weights: dict[int, Form] = {}  # and the vectors that have scaled a matrix
        self.daring, self.needs_checks = Daring.BOLD, True  # for the term in hand
        self.count = 0

    def factor(self, factor: Factor) -> Form:
        node, axes, inverts = factor
        form = self.given(node, axes)
        if not inverts:
            if node.is_variable and len(axes) == 2 and not node.facts.remote:
                self._variables[form.path[0]] = node
            return form
        if inverts == "/":
            form.path = (self.traits.scale((node, inverts)),)
        else:
            form.path = (self.traits.link((node, inverts), self.traits.is_symmetric(node)),)
        form.detail = inverts
        form.facts = form.facts._replace(sparse=False, density=1.0) if axes else form.facts
        form.is_stored, form.streaming = True, cost.reading_seconds(form.facts)
        form.how = How.RECIPROCAL if inverts == "/" else How.INVERSE
        if form.how is How.INVERSE:
            # A solve that the user wrote has a small residual, which a product with the inverse has not.
            work = 2 * form.facts.shape[0] ** 3 if inverts == "inv" else math.inf
            form.price = cost.seconds(0, SOLVING_SLOWDOWN * work) / self._hoisted_runs(form)
            form.stored = {form.key: form.price}
        if _is_applicable(form):
            self._inverses[abs(form.path[0])] = form
        return form

    def given(self, node: Node, axes: tuple[int, ...]) -> Form:
        facts = (
            node.facts
            if len(axes) == 2
            else Facts.tensor((node.facts.cells, 1)[: 2 * len(axes)], node.facts.dtype)
        )
        runs, path = self.estimator.unchanged_for(node), self.traits.path(node)
        form = Form(How.GIVEN, axes, facts, path, runs, node=node, streaming=cost.reading_seconds(facts))
        form.is_regrouped = node.op is MATMUL and len(axes) == 2 and form.key not in self.written
        if estimate := self.estimates.get(node):
            form.streaming, form.sampling = estimate.streaming, estimate.sampling
            form.stored, form.price = estimate.stored, estimate.price
        else:
            form.is_stored = True
        return form

    def ones(self, axis: int, size: int) -> Form:
        sizes = map(self._rewriter.literal, (size, 1))
        return self.given(self._rewriter.plain(BROADCAST, self.number(Fraction(1)), *sizes), (axis,))

    def number(self, value: Fraction) -> Node:
        return self._rewriter.number(value, self.dtype)

    def join(self, a: Form, b: Form, kept: frozenset[Hashable]) -> Form | None:
        """Their product, summed over the axes that are not kept."""
        if len(kept) > 2:
            return None
        self.count += 1
        a, b = (a, b) if len(a.axes) >= len(b.axes) else (b, a)
        shared = [axis for axis in b.axes if axis in a.axes]
        inner = [axis for axis in shared if axis not in kept]
        meeting = self._meeting(a, b, inner[0]) if inner and self.needs_checks else None
        if meeting and self._keeps_halves:  # which nothing checks
            return None
        if len(a.axes) == 2 and len(shared) == len(inner) == 1:
            form = self._product(a, b, inner[0])
        else:
            diagonal = self._inverse_diagonal(a, b, kept) if len(shared) == 2 and len(kept) < 2 else None
            form = diagonal or self.summed(self.map(MULTIPLY, a, b), kept)
        if not (form and meeting) or form.is_stored or form.how is How.GRAM_PRODUCT:
            return form
        if meeting.other.how is How.INVERSE and len(form.axes) == 2 and not meeting.regrouped.owes_check:
            form.owes_check = True  # as written too, one inverse loses as much as it can cancel
        else:
            form.meetings += (meeting,)
            form.stored = {**form.stored, (Meeting, form.key): STEPS_OF_A_CHECK * self.estimator.overhead}
            self._priced(form)
        return form

    def _meeting(self, a: Form, b: Form, inner: int) -> Meeting | None:
        """A chain that grows from its ends is stable. One with a product in its middle may not be.

        `A %*% (X %*% t(X)) %*% t(A)` loses the digits that `A %*% X` does twice over.
        """
        for regrouped, other in ((a, b), (b, a)):
            is_in_the_middle = regrouped.is_regrouped and regrouped.other(inner) not in (0, 1)
            is_trace_of_three = {*a.axes} == {*b.axes} and len(other.path) == 1
            if (
                (is_in_the_middle or regrouped.owes_check)
                and not is_trace_of_three
                and self.dtype.kind == "f"
            ):
                return Meeting(other, regrouped, inner)
        return None

    def summed(self, form: Form, kept: frozenset[Hashable]) -> Form:
        axes = tuple([axis for axis in form.axes if axis in kept])
        if axes == form.axes:
            return form
        if _is_applicable(form):
            axis = next(axis for axis in form.axes if axis not in kept)
            solved = self._product(form, self.ones(axis, form.size(axis)), axis)
            assert solved
            return self.summed(solved, kept)
        path = form.path_from(axes[0]) if axes else min(form.path, mirrored(form.path))
        facts = Facts.tensor((form.size(axes[0]), 1) if axes else (), form.facts.dtype)
        result = Form(How.SUM, axes, facts, path, form.runs, (form,))
        result.streaming = form.facts.stored / cost.VECTOR_OPERATIONS_PER_SECOND
        self._read(result, form)
        return self._priced(result)

    def map(self, op: Operator, a: Form, b: Form) -> Form:
        if op is MULTIPLY and How.RECIPROCAL in (a.how, b.how):
            a, b = (a, b) if b.how is How.RECIPROCAL else (b, a)
            op = DIVIDE
        axes = max(a.axes, b.axes, key=len)
        axes = axes if len(axes) == 2 else tuple(dict.fromkeys(a.axes + b.axes))
        facts, seconds = _operation(op, a.facts_along(axes), b.facts_along(axes))
        result = Form(How.MAP, axes, facts, self._map_path(op, a, b, axes), min(a.runs, b.runs), (a, b))
        result.detail, result.streaming, result.sampling = op, seconds, seconds / max(facts.stored, 1)
        if op is not MULTIPLY or len(a.axes) + len(b.axes) < 4:
            result.hides_gram = any(part.hides_gram or self._is_new_gram(part) for part in (a, b))
        result.is_regrouped = a.is_regrouped or b.is_regrouped
        result.owes_check = a.owes_check or b.owes_check
        is_twin = a.key == b.key and a.axes == b.axes
        for part in (a,) if is_twin else (a, b):
            is_sampled = facts.sparse and not part.facts.sparse and len(part.axes) == 2
            self._read(result, part, cells=facts.stored if is_sampled else None)
        if a.facts.sparse and b.facts.sparse and not is_twin:
            result.streaming += cost.SECONDS_PER_MERGED_ENTRY * (a.facts.stored + b.facts.stored) / 2
        return self._priced(result)

    def diagonal(self, cells: Form, size: int) -> Form:
        facts = Facts.tensor((size, size), cells.facts.dtype, True, 1 / size)
        result = Form(How.DIAGONAL, (0, 1), facts, (self.traits.link(object(), True),), cells.runs, (cells,))
        self._read(result, cells, streams=False)
        return self._priced(result)

    def _map_path(self, op: Operator, a: Form, b: Form, axes: tuple[int, ...]) -> Path:
        link = self.traits.link
        if op in (MULTIPLY, DIVIDE) and a.axes and b.axes and not set(a.axes).isdisjoint(b.axes):
            shorter, longer = sorted((a, b), key=lambda part: (len(part.axes), len(part.path), part.path))
            if len(shorter.axes) == 1 and len(longer.path) < LONGEST_PATH:
                scale = self.traits.scaling(shorter.path)
                self._weights[scale[0]] = shorter
                return scale + longer.path if shorter.axes[0] == axes[0] else longer.path + scale

        def operands(first: int | None) -> tuple[object, ...]:
            found = [
                (len(p.axes), first in p.axes, p.path_from(first) if first in p.axes else p.path)
                for p in (a, b)
            ]
            return (op, *(sorted(found) if op.commutes else found))

        forwards = operands(axes[0] if axes else None)
        if len(axes) < 2:
            return (self.traits.scale(forwards),)
        if forwards == (backwards := operands(axes[1])):
            return (link(forwards, True),)
        return (link(forwards, False),) if forwards[1:] < backwards[1:] else (-link(backwards, False),)

    def _product(self, a: Form, b: Form, inner: int) -> Form | None:
        """`a` is a matrix."""
        axes = (a.other(inner), b.other(inner)) if len(b.axes) == 2 else (a.other(inner),)
        left, right = a.path_from(axes[0]), b.path_from(inner)
        path = left + right
        is_symmetric = len(axes) == 2 and path == mirrored(path)
        if len(path) > LONGEST_PATH:
            path = (self.traits.link(object(), is_symmetric or len(axes) == 1),)
        elif node := self._computed((len(axes), path)):
            return self.given(node, axes)
        elif len(axes) == 2 and (node := self._computed((2, mirrored(path)))):
            return self.given(node, axes[::-1])
        if self.needs_checks and (a.hides_gram or b.hides_gram):
            return None  # another order multiplies by the Gram matrix itself, and sees to its accuracy
        grams = tuple(filter(self._is_new_gram, (a, b))) if self.needs_checks else ()
        if grams and not (self.daring is Daring.BOLD and all(map(_is_tall, grams))):
            return None
        facts, seconds = _operation(MATMUL, a.facts_along(axes[:1]), b.facts_along((inner,)))
        plain = Form(How.PRODUCT, axes, facts, path, min(a.runs, b.runs), (a, b), grams=grams)
        if len(grams) == 1 and (applied := self._by_gram(plain, grams[0], seconds)):
            return applied
        ways = [way for way in self._solves(plain, inner) if way]
        is_dense = not (a.facts.sparse or b.facts.sparse)
        is_wide = is_dense and min(*facts.shape, a.size(inner)) >= FEWEST_COLUMNS_FOR_HALVES
        if is_symmetric and left == mirrored(right):
            seconds /= 2
        elif is_symmetric and is_wide and facts.shape[0] >= SMALLEST_HALVED and facts.dtype.kind == "f":
            plain.how, seconds = How.SYMMETRIC_PRODUCT, seconds * SHARE_BY_HALVES
        elif is_wide and a.size(inner) >= SMALLEST_HALVED and any(map(self._is_triangular, (a, b))):
            plain.how, seconds = How.TRIANGULAR_PRODUCT, seconds * SHARE_BY_HALVES
        elif is_symmetric and is_dense and len(path) == 3:
            seconds /= 2
        plain.streaming = seconds
        if is_dense:
            plain.sampling = cost.seconds(0, 2 * a.size(inner) + 4, cost.SCATTERED_OPERATIONS_PER_SECOND)
        larger, smaller = (a, b) if a.facts.stored >= b.facts.stored else (b, a)
        self._read(plain, larger, streams=plain.how is How.PRODUCT, samples=False)
        self._read(plain, smaller, streams=False, samples=False)
        return min([*ways, self._priced(plain)], key=lambda way: way.price)

    def _by_gram(self, product: Form, gram: Form, seconds: float) -> Form | None:
        """If it is `t(X) %*% diag(w) %*% X` for a local variable, a product that sees to its own accuracy."""
        (first, *middle, last), side = gram.path, gram.facts.shape[0]
        node = self._variables.get(last) or self._variables.get(first)
        other = product.parts[product.parts[0] is gram]
        if node is None or len(middle) > 1 or not self._weights.keys() >= {*middle}:
            return None
        X = self.given(node, (0, 1) if last in self._variables else (1, 0))
        if gram.facts.sparse or other.facts.cells > X.facts.stored:
            return None
        parts = gram, other, X, *[self._weights[link] for link in middle]
        form = replace(product, how=How.GRAM_PRODUCT, parts=parts, grams=(), streaming=seconds)
        imaging = cost.seconds(0, 4 * X.facts.stored * side + EIGENVECTOR_WORK * side**3)  # at worst
        form.keeps_images = imaging < gram.runs * cost.reading_seconds(X.facts)
        self._read(form, gram, streams=False, samples=False)
        self._read(form, other, streams=False, samples=False)
        return self._priced(form)

    def _solves(self, product: Form, inner: int) -> list[Form | None]:
        """The ways to a product that apply an inverse without forming it."""
        (a, b), ways = product.parts, list[Form | None]()
        for inverse, other in ((a, b), (b, a)):
            if _is_applicable(inverse):
                ways.append(self._solved(replace(product, how=How.SOLVE, parts=(inverse, other)), 1))
            elif (
                len(product.axes) == 2 and len(inverse.path) == len(other.path) + 1 and not self._keeps_halves
            ):
                first, *rest = inverse.path_from(inner)
                if (middle := self._inverses.get(abs(first))) and tuple(rest) == other.path_from(inner):
                    # From `other`'s far axis the path is `t(other)`, the inverse as `first` has it, `other`.
                    axes = other.other(inner), inverse.other(inner)
                    axes = axes if first == middle.path[0] else axes[::-1]
                    form = replace(product, how=How.INVERSE_FORM, parts=(middle, other), axes=axes)
                    form.path, form.detail = product.path_from(axes[0]), str(other.axes.index(inner))
                    form.streaming = cost.seconds(0, product.facts.cells * other.size(inner))
                    ways.append(self._solved(form, SHARE_BY_HALVES))
        return ways

    def _solved(self, form: Form, share: float) -> Form:
        """The factorisation costs the same in every form, and is left out."""
        inverse, other = form.parts
        work = 2 * inverse.facts.shape[0] * other.facts.cells * share * SOLVING_SLOWDOWN
        form.streaming += cost.seconds(inverse.facts.bytes, work)
        self._read(form, other, streams=False)
        return self._priced(form)

    def _inverse_diagonal(self, a: Form, b: Form, kept: frozenset[Hashable]) -> Form | None:
        for solved, other in ((a, b), (b, a)):
            if solved.how is How.SOLVE:
                inverse, given = solved.parts
                (outer,) = set(given.axes) - set(inverse.axes)
                if kept <= {outer} and given.path_from(outer) == other.path_from(outer):
                    facts = Facts.tensor((given.size(outer), 1), a.facts.dtype)
                    path = (self.traits.link((How.INVERSE_DIAGONAL, solved.path_from(outer)), True),)
                    form = Form(How.INVERSE_DIAGONAL, (outer,), facts, path, solved.runs, solved.parts)
                    form.detail = str(1 - given.axes.index(outer))
                    return self.summed(self._solved(form, SHARE_BY_HALVES), kept)
        return None

    def _is_triangular(self, form: Form) -> bool:
        structure = self.traits.structure.get(form.node) if form.node and form.how is How.GIVEN else None
        return structure in (Structure.LOWER, Structure.UPPER)

    def _is_new_gram(self, form: Form) -> bool:
        """An iteration that multiplies by `t(X) %*% X`, not by each in turn, squares the condition number."""
        path = form.path
        if not (len(form.axes) == 2 and len(path) > 1 and path == mirrored(path)):
            return False
        if self.dtype.kind != "f" or form.runs <= self._runs:
            return False
        is_product = form.how in (How.PRODUCT, How.SYMMETRIC_PRODUCT, How.GIVEN)
        has_middle = len(path) % 2 and path[len(path) // 2] not in self.traits.scales
        return is_product and not has_middle and form.key not in self.written

    def _read(
        self, reader: Form, part: Form, streams: bool = True, cells: float | None = None, samples: bool = True
    ) -> None:
        """Charges the reader for an operand: computed in its own kernel, or else stored."""
        stored, streaming, sampling = part.stored, part.streaming, part.sampling
        if cells is not None:
            streaming = min(streaming, cells * sampling) if sampling else streaming * cells / part.facts.cells
        if not part.is_stored:
            reading = cost.reading_seconds(part.facts)
            is_hoisted = self._hoisted_runs(part) > reader.runs
            keeping = self._storing(part)
            if not (streams and _is_tiled(part, cells)) or (is_hoisted and keeping + reading < streaming):
                stored, streaming, sampling = {**stored, part.key: keeping}, reading, 0.0
        stored = {**reader.stored, **stored}
        reader.stored = stored if len(stored) <= MOST_LISTED else {object(): sum(stored.values())}
        reader.streaming += streaming
        reader.sampling += sampling * samples
        reader.meetings += tuple([each for each in part.meetings if each not in reader.meetings])
        if part.grams:
            reader.grams = tuple({gram.key: gram for gram in reader.grams + part.grams}.values())

    def _priced(self, form: Form) -> Form:
        form.price = sum(form.stored.values()) + self._storing(form)
        if form.how in PRODUCTS:
            form.is_regrouped = len(form.axes) == 2 and form.key not in self.written
        return form

    def _storing(self, form: Form) -> float:
        overhead = self.estimator.overhead if form.axes or form.how is How.SUM else 0.0
        return (form.streaming + cost.seconds(form.facts.bytes, 0) + overhead) / self._hoisted_runs(form)

    def _hoisted_runs(self, form: Form) -> float:
        return form.runs if form.facts.bytes <= self.estimator.room else 1.0


def _is_applicable(form: Form) -> bool:
    """Whether it is an inverse that need not be formed. `solve` passes some that `inv` calls singular."""
    return form.how is How.INVERSE and (form.detail == "solve" or form.facts.shape[0] >= SMALLEST_FACTORISED)


def _is_tiled(form: Form, cells: float | None) -> bool:
    """Whether the kernel that reads it can compute it."""
    if form.how is How.PRODUCT:
        inner = form.parts[0].facts.cells / form.facts.shape[0]
        is_thin = inner <= HIGHEST_TILED_RANK or form.facts.shape[1] <= HIGHEST_TILED_RANK
        return not form.facts.sparse and (is_thin or cells is not None)
    return form.how in (How.MAP, How.GIVEN)


def _is_tall(gram: Form) -> bool:
    """The Gram matrix of any other is seldom well conditioned."""
    return not gram.parts or gram.parts[0].facts.cells >= 2 * gram.facts.cells


@lru_cache(maxsize=4096)
def _operation(op: Operator, a: Facts, b: Facts) -> tuple[Facts, float]:
    result = op.facts(a, b)
    return result, cost.arithmetic_seconds(op, result, a, b)
