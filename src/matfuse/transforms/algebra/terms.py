"""The normal form: a sum of terms, each a product that is summed over the axes that the result lacks.

The result's axes are 0 and 1. So `trace(A %*% diag(x) %*% B)` is the one term `A[2,3] x[3] B[3,2]`, and
`(A + 1) %*% x` is `A[0,2] x[2] + x[2]`. An axis of size 1 has no name.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import combinations, count
from typing import NamedTuple

from matfuse.ir import Node
from matfuse.ir.facts import FLOAT64
from matfuse.ops.core.arithmetic import ADD, DIVIDE, MULTIPLY, NEGATE, SQRT, SQUARE, SUBTRACT
from matfuse.ops.core.basics import AS_SCALAR
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.reduce import COL_SUMS, ROW_SUMS
from matfuse.ops.core.view import BROADCAST, SLICE, TRANSPOSE
from matfuse.ops.library.diagonals import DIAG, TRACE
from matfuse.ops.library.guards import Daring
from matfuse.ops.library.linalg.factored import DIAGONAL_OF_INVERSE, RECIPROCALS
from matfuse.ops.library.linalg.solvers import INVERSE, SOLVE
from matfuse.ops.library.statistics.moments import MEAN_WITHIN
from matfuse.transforms.rewriter import Rewriter
from matfuse.transforms.traits import REDUCTIONS, SUMS, Holds, Traits, rank_of
from matfuse.values.structure import Structure

DEEPEST = 10  # nodes that were searched themselves, below the root
MOST_FACTORS = 32  # beyond which only the links of a chain are opened
STEPS_AT_HAND, STEPS_PER_NODE = 600, 6  # since distributing may give exponentially many terms
LARGEST_COEFFICIENT = 1e30
MOST_IN_AN_EXACT_SUM = 8  # terms

Axis = int | None


class Factor(NamedTuple):
    node: Node
    axes: tuple[int, ...]
    inverts: str = ""  # "/" for 1 over each cell; "inv" or "solve", as it was written, for the inverse


class Term(NamedTuple):
    coefficient: Fraction
    factors: tuple[Factor, ...]
    is_diagonal: bool = False  # it is zero but where axis 1 equals axis 0, which its factors name
    is_of_square: bool = False  # it comes from multiplying an expanded value by itself


class Opened(NamedTuple):
    """A sum or a product that was taken apart on the way to a term."""

    node: Node
    axes: tuple[Axis, Axis]
    choice: int  # which of a sum's terms; or the axis that a product sums over


class Pending(NamedTuple):
    node: Node
    row: Axis
    col: Axis
    depth: int = 0


@dataclass
class Partial:
    """A term whose `pending` factors may still be taken apart."""

    pending: list[Pending]
    coefficient: Fraction = Fraction(1)
    factors: list[Factor] = field(default_factory=list)
    summed: dict[int, int] = field(default_factory=dict)  # with their sizes
    equal: list[tuple[int, int]] = field(default_factory=list)
    opened: list[Opened] = field(default_factory=list)
    divided: list[tuple[Node, int, int]] = field(default_factory=list)  # divisors, with their quotients' axes

    def copy(self) -> Partial:
        lists = self.factors[:], dict(self.summed), self.equal[:], self.opened[:], self.divided[:]
        return Partial(self.pending[:], self.coefficient, *lists)


class TooManyTerms(Exception):
    pass


class Expansion:
    """The normal form of `root`, with the sums, squares and quotients in `distributed` taken apart."""

    def __init__(
        self, rewriter: Rewriter, root: Node, distributed: Container[Node], opens_shared: bool
    ) -> None:
        self.rewriter, self.traits, self.root = rewriter, rewriter.traits, root
        self._distributed, self._opens_shared = distributed, opens_shared
        self.terms: list[Term] = []
        self.magnitude: list[Term] = []  # of the squares, were none of their terms to cancel
        self.choices: dict[Node, bool] = {}  # the sums, squares and quotients, and whether it opened each
        self.opened: set[Node] = set()
        self.squared: set[Node] = set()
        self.divisors: dict[Node, None] = {}  # of zeros that the terms leave out, which would hide a `0 / 0`
        self.rooted: dict[Node, None] = {}  # factors whose roots it takes apart, as if they were positive
        self.degree = 0  # the most sums that were multiplied together
        self.has_met_shared = False
        self.sums_both_ways = False  # over the rows and the columns of a sum that it has distributed
        self.masks: dict[Node, set[tuple[Node, bool]]] = {}  # of each distributed sum, and if transposed
        self._places = defaultdict[Node, set[frozenset[Axis]]](set)  # the axes of each distributed sum
        self.steps = 0
        self._summands: dict[Node, list[tuple[int, Node]]] = {}
        self._axes = count(2)
        rows, cols = root.shape
        whole = Pending(root, 0 if rows > 1 else None, 1 if cols > 1 else None)
        if root.op in SUMS:
            summands = self._summands[root] = self._flattened(root, Holds.PRODUCT)
            partials = [Partial([_operand(whole, node)], Fraction(sign)) for sign, node in reversed(summands)]
        else:
            partials = [Partial([whole])]
        self.steps -= len(partials)
        while partials:
            partials += reversed([*self._advance(partials.pop())])
        self.terms, self.magnitude = combined(self.terms), combined(self.magnitude)

    def summands(self, node: Node) -> list[tuple[int, Node]]:
        """Those of the root or of a distributed sum, with their signs."""
        if node not in self._summands:
            self._summands[node] = self._flattened(node, ~0)
        return self._summands[node]

    def exact_sums(self) -> set[Node]:
        """The distributed sums of given cells that nothing adds up, such as `S - 1` in `(S - 1) * 1e9 + P`.

        Their cells may be exact as written, and `exp` would show the digits that any other order loses.
        """
        cellwise = [node for node, places in self._places.items() if places == {frozenset((0, 1))}]
        return {node for node in cellwise if not self.traits.holds.get(node, 0) & Holds.PRODUCT}

    def _flattened(self, root: Node, wanted: int) -> list[tuple[int, Node]]:
        """Any other sum is kept whole, since `X - mean` may be exact where no other order is."""
        found: list[tuple[int, Node]] = []
        pending = [(1, root, 0)]
        while pending:
            sign, node, depth = pending.pop()
            written = self.traits.written.get(node, node)
            is_wanted = written.op in SUMS and self.traits.holds.get(node, 0) & wanted
            if node is root or (is_wanted and depth < DEEPEST // 2 and self._may_open(node)):
                self.opened.add(node)
                a, b = (self._definition(node) or node).inputs
                depth += node not in self.traits.links
                pending += [(-sign if written.op is SUBTRACT else sign, b, depth), (sign, a, depth)]
            else:
                found.append((sign, node))
        return found

    def _may_open(self, node: Node) -> bool:
        if node is self.root or node.is_variable or self.rewriter.is_private(node):
            return True
        if node.op in (TRANSPOSE, BROADCAST, INVERSE) or self.traits.is_diagonal(node):
            return True
        is_bulky = node.facts.bytes > 2 * sum([source.facts.bytes for source in node.inputs])
        has_zeros = self.traits.holds.get(node, 0) & Holds.ZEROS_OR_COPIES
        if node in self.rewriter.estimator.kept and not (is_bulky or has_zeros):
            return False  # it is stored, and no cheaper to use by its parts
        self.has_met_shared = True
        return self._opens_shared

    def _advance(self, term: Partial) -> Iterator[Partial]:
        """Finishes it, or gives a term for each summand of a sum in it."""
        while term.pending:
            self.steps += 1
            if self.steps > STEPS_AT_HAND + STEPS_PER_NODE * len(self.opened):
                raise TooManyTerms
            item = term.pending.pop()
            node = self._definition(item.node)
            is_in_reach = item.node in self.traits.links or (
                item.depth < DEEPEST and len(term.factors) + len(term.pending) < MOST_FACTORS
            )
            if node is None or not (is_in_reach and self._opens(item, node)):
                self._keep(term, item)
                continue
            self.opened.add(item.node)
            if node.op is DIAG:
                self._take_as_diagonal(item.node)
            item = item._replace(depth=item.depth + (item.node not in self.traits.links))
            if node.op not in SUMS:
                self._open(term, item._replace(node=node))
                continue
            for choice, (sign, summand) in enumerate(self.summands(item.node)):
                each = term.copy()
                each.coefficient *= sign
                each.pending.append(_operand(item, summand))
                each.opened.append(Opened(item.node, (item.row, item.col), choice))
                yield each
            return
        self._finish(term)

    def _definition(self, node: Node) -> Node | None:
        """The operation that it stands for."""
        written = self.traits.written.get(node, node)
        if not node.is_variable and (written.op in _EXPANDED or not self.traits.is_diagonal(node)):
            return written if node.inputs else None
        structure, plain, literal = (
            self.traits.structure.get(node),
            self.rewriter.plain,
            self.rewriter.literal,
        )
        if structure is Structure.DIAGONAL and node.is_variable:
            return plain(DIAG, plain(DIAG, node))
        if structure is Structure.DIAGONAL:  # cellwise work that keeps zeros
            cells = [self.rewriter.make(DIAG, x) if x.facts.cells > 1 else x for x in written.inputs]
            return plain(DIAG, plain(written.op, *cells))
        if structure is Structure.CONSTANT_OFF_DIAGONAL:
            constant = plain(AS_SCALAR, plain(SLICE, node, *map(literal, (0, 1, 1, 1))))
            return plain(ADD, plain(DIAG, plain(SUBTRACT, plain(DIAG, node), constant)), constant)
        return None

    def _opens(self, item: Pending, node: Node) -> bool:
        op, holds = node.op, self.traits.holds.get(item.node, 0)
        if not all(x.facts.rank <= 2 and x.facts.cells and not x.facts.is_opaque for x in node.inputs):
            return False
        if op in REDUCTIONS or (op is DIAG and node.shape[1] == 1):
            is_reduced = self.root.op in REDUCTIONS and item.node is self.root.inputs[0]
            return item.node is self.root or (is_reduced and self._may_open(item.node))
        if op is MEAN_WITHIN:  # it matters where all cells are equal, and there the square's check fails
            return any(is_open and each.op is SQUARE for each, is_open in self.choices.items()) and any(
                is_open and each.op is not SQUARE for each, is_open in self.choices.items()
            )
        if node.facts.cells == 1 and op is not BROADCAST and item.node is not self.root:
            return op is MATMUL and self._may_open(item.node)
        if op in SUMS or op is SQUARE:
            # Outside a loop, a sum of vectors is too cheap to be worth avoiding.
            may_pay = holds if rank_of(node) == 2 else holds & Holds.INVARIANT
            if item.node is self.root:
                return True
            if op is SQUARE and self.traits.written.get(node.inputs[0], node.inputs[0]).op not in _EXPANDED:
                return False
            return bool(may_pay) and self._is_chosen(item.node)
        if op is MULTIPLY and not holds and all(source.shape == node.shape for source in node.inputs):
            return item.node is self.root or rank_of(node) < 2
        if op is DIVIDE and rank_of(node.inputs[1]) >= max(rank_of(node), 1):
            return node.inputs[1] in self.traits.separable and self._is_chosen(item.node)
        if self.rewriter.daring is Daring.SAFE and may_be_exact(self.traits, node):
            return item.node is self.root
        return op in _PRODUCTS and self._may_open(item.node)

    def _is_chosen(self, node: Node) -> bool:
        if node is self.root:
            return True
        return self._may_open(node) and self.choices.setdefault(node, node in self._distributed)

    def _open(self, term: Partial, item: Pending) -> None:
        node, row, col, depth = item
        op, (first, *others) = node.op, node.inputs

        def new_axis(size: int) -> Axis:
            if size == 1:
                return None
            term.summed[axis := next(self._axes)] = size
            return axis

        def push(source: Node, row: Axis, col: Axis) -> None:
            term.pending.append(Pending(source, row, col, depth))

        if op is TRANSPOSE:
            term.pending.append(Pending(first, col, row, depth - 1))
        elif op is MATMUL:
            push(others[0], inner := new_axis(first.shape[1]), col)
            push(first, row, inner)
            term.opened += [] if inner is None else [Opened(node, (row, col), inner)]
        elif op is SOLVE:
            push(others[0], inner := new_axis(first.shape[1]), col)
            self._invert(term, Pending(first, row, inner), node)
        elif op is INVERSE:
            self._invert(term, Pending(first, row, col), node)
        elif op is TRACE:
            push(first, inner := new_axis(first.shape[0]), inner)
        elif op in REDUCTIONS:
            rows, cols = first.shape
            push(first, row if op is ROW_SUMS else new_axis(rows), col if op is COL_SUMS else new_axis(cols))
        elif op is DIAG:
            term.equal += [] if row is None or col is None else [(row, col)]
            push(first, row, row if node.shape[1] == 1 else None)
        elif op is DIVIDE:
            if others[0] in self.traits.separable:
                self._separate(term, _operand(item, others[0]), inverts=True, roots=0)
            else:
                self._keep(term, _operand(item, others[0]), "/")
                term.divided += [] if row is None or col is None or row == col else [(others[0], row, col)]
            term.pending.append(_operand(item, first))
        else:
            term.coefficient *= -1 if op is NEGATE else 1
            sources = [*others, first] if op is MULTIPLY else [first] * (1 + (op is SQUARE))
            term.pending += [_operand(item, source) for source in sources]

    def _separate(self, term: Partial, item: Pending, inverts: bool, roots: int) -> None:
        """A divisor such as `sqrt(r %*% c / n)` gives a factor for each of its vectors and scalars."""
        node, row, col, _ = item
        if rank_of(node) < 2:
            self.divisors |= {node: None} if not node.value else {}
            self.rooted |= {node: None} if roots else {}
            for _ in range(roots):
                node = self.rewriter.plain(SQRT, node)
            self._keep(term, item._replace(node=node), "/" * inverts)
            return
        self.opened.add(node)
        outer = self.traits.as_outer_product(node)
        item = item._replace(row=col, col=row) if outer.op is TRANSPOSE else item
        for at, source in enumerate(outer.inputs):
            is_below = outer.op is DIVIDE and at == 1
            self._separate(term, _operand(item, source), inverts != is_below, roots + (outer.op is SQRT))

    def _invert(self, term: Partial, item: Pending, solver: Node) -> None:
        (node, row, col, _), written = item, "solve" if solver.op is SOLVE else "inv"
        if row is not None and col is not None and self.traits.is_diagonal(node):
            self._take_as_diagonal(node)
            cells = self.rewriter.make(DIAG, node)
            term.equal.append((row, col))
            with self.rewriter.in_place_of(solver):
                reciprocals = self.rewriter.plain(RECIPROCALS, cells, self.rewriter.literal(written))
            term.factors.append(Factor(reciprocals, (row,)))
        elif row is None or col is None:
            self._keep(term, item._replace(node=self.rewriter.plain(INVERSE, node)))
        else:
            is_flipped = node.op is TRANSPOSE
            node, axes = (node.inputs[0], (col, row)) if is_flipped else (node, (row, col))
            term.factors.append(Factor(node, axes, written))
            self.traits.solvers[node] = solver

    def _take_as_diagonal(self, node: Node) -> None:
        self.divisors |= self.traits.divisors.get(node, {})

    def _keep(self, term: Partial, item: Pending, inverts: str = "") -> None:
        node = item.node
        if node.is_literal and 1 / LARGEST_COEFFICIENT < abs(float(node.value)) < LARGEST_COEFFICIENT:
            is_whole = self.root.facts.dtype.kind == "i"
            number = Fraction(int(node.value) if is_whole else float(node.value))
            product = term.coefficient / number if inverts else term.coefficient * number
            if is_whole or 1 / LARGEST_COEFFICIENT < abs(product) < LARGEST_COEFFICIENT:
                term.coefficient = product
                return
        if node.facts.scalar_type in (int, bool) and self.root.facts.dtype == FLOAT64:
            # Ints that each met a matrix could overflow if they met each other.
            node = self.rewriter.plain(MULTIPLY, node, self.rewriter.literal(1.0))
        term.factors.append(Factor(node, tuple([x for x in (item.row, item.col) if x is not None]), inverts))

    def _finish(self, term: Partial) -> None:
        names = _representatives(term.equal)

        def place(opened: Opened) -> tuple[Axis, ...]:
            return tuple([axis if axis is None else names.get(axis, axis) for axis in opened.axes])

        hidden = [node for node, row, col in term.divided if names.get(row, row) == names.get(col, col)]
        if any(factor.node.facts.sparse for factor in term.factors):
            hidden += [f.node for f in term.factors if f.inverts == "/" and max(f.axes, default=0) > 1]
        self.divisors |= {node: None for node in hidden if not node.value}

        is_short = len(term.opened) <= MOST_FACTORS
        twice = [(a, b) for a, b in combinations(term.opened if is_short else (), 2) if a.node is b.node]
        # A square that is not summed is as accurate in any order.
        pairs = [(a, b) for a, b in twice if place(a) == place(b) and set(place(a)) & term.summed.keys()]
        self.squared.update(a.node for a, _ in pairs)
        distributed = [each for each in term.opened if each.node in self._summands]
        self.degree = max(self.degree, len(distributed))
        for each in distributed:
            self._places[each.node].add(frozenset(place(each)))
            self._note_masks(each, term)
            self.sums_both_ways |= all(axis is not None and axis > 1 for axis in place(each))
        self.terms.append(self._named(term, names, bool(pairs)))
        sums = [(a.choice, b.choice) for a, b in pairs if a.node in self._summands]
        inner = [(a.choice, b.choice) for a, b in pairs if a.node not in self._summands]
        if all(a == b for a, b in sums):
            versions = [names] * bool(sums) + [_representatives(term.equal + inner)] * bool(inner)
            for part in [self._named(term, version, True) for version in versions]:
                self.magnitude.append(part._replace(coefficient=abs(part.coefficient)))

    def _note_masks(self, opened: Opened, term: Partial) -> None:
        """The matrices that multiply every term of a sum, cell by cell."""
        found = {
            (factor.node, factor.axes != opened.axes)
            for factor in term.factors
            if opened.axes in (factor.axes, factor.axes[::-1]) and not factor.inverts
        }
        self.masks[opened.node] = self.masks.get(opened.node, found) & found

    def _named(self, term: Partial, names: dict[int, int], is_of_square: bool) -> Term:
        """With one name for the axes that are equal."""
        factors, coefficient = [], term.coefficient
        for node, axes, inverts in term.factors:
            axes = tuple([names.get(axis, axis) for axis in axes]) if names else axes
            if len(axes) == 2 and axes[0] == axes[1]:
                node, axes, inverts = self._diagonal_of(node, bool(inverts)), axes[:1], ""
            factors.append(Factor(node, axes, inverts))
        used = {axis for factor in factors for axis in factor.axes}
        for axis, size in term.summed.items():
            coefficient *= size if axis not in used and axis not in names else 1
        return Term(coefficient, tuple(factors), names.get(1) == 0, is_of_square)

    def _diagonal_of(self, node: Node, is_inverted: bool) -> Node:
        plain = self.rewriter.plain
        if is_inverted and (factors := self.traits.factorised.get(node)):
            with self.rewriter.in_place_of(self.traits.solvers[node]):
                return plain(DIAGONAL_OF_INVERSE, factors)
        return plain(DIAG, plain(INVERSE, node) if is_inverted else node)


_PRODUCTS = frozenset(
    {TRANSPOSE, MATMUL, SOLVE, INVERSE, DIAG, MULTIPLY, DIVIDE, NEGATE, BROADCAST, MEAN_WITHIN}
)
_EXPANDED = _PRODUCTS | {*SUMS, SQUARE}


def may_be_exact(traits: Traits, node: Node) -> bool:
    """Whether it is a product of two given matrices, such as the differences of data with a large mean."""
    if node.op is not MATMUL or min(map(rank_of, (node, *node.inputs))) < 2 or node.facts.dtype.kind != "f":
        return False
    are_given = not any(traits.holds.get(x, 0) & Holds.PRODUCT or traits.is_diagonal(x) for x in node.inputs)
    matrices = {source.inputs[0] if source.op is TRANSPOSE else source for source in node.inputs}
    return are_given and len(matrices) == 2 and any(map(has_short_lines, node.inputs, (0, 1)))


def has_short_lines(matrix: Node, axis: int) -> bool:
    """Whether it is sparse, with so few cells in a row (0) or a column (1) that their sum need not round."""
    return bool(matrix.facts.sparse) and matrix.facts.stored <= MOST_IN_AN_EXACT_SUM * matrix.shape[axis]


def _operand(of: Pending, node: Node) -> Pending:
    """An operand of cellwise work lacks the axes along which it broadcasts."""
    rows, cols = node.shape
    return Pending(node, of.row if rows > 1 else None, of.col if cols > 1 else None, of.depth)


def _representatives(equal: list[tuple[int, int]]) -> dict[int, int]:
    """For each axis that equals one with a lower number, the lowest."""
    names: dict[int, int] = {}

    def lowest(axis: int) -> int:
        while axis in names:
            axis = names[axis]
        return axis

    for pair in equal:
        low, high = sorted(map(lowest, pair))
        if low != high:
            names[high] = low
    return {axis: lowest(axis) for axis in names}


def combined(terms: list[Term]) -> list[Term]:
    """Like terms become one. Those of opposite signs do not, since `NaN - NaN` is not 0."""
    if len(terms) < 2:
        return terms
    found: dict[object, Term] = {}
    for term in terms:
        names = {0: 0, 1: 1}
        in_order = sorted(term.factors, key=lambda f: (f.node.serial, [min(axis, 2) for axis in f.axes]))
        factors = [(f.node, f.inverts, *[names.setdefault(x, len(names)) for x in f.axes]) for f in in_order]
        like = found.get(key := (*factors, term.is_diagonal, term.coefficient > 0))
        found[key] = like._replace(coefficient=like.coefficient + term.coefficient) if like else term
    return list(found.values())
