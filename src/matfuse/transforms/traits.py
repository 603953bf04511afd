"""What the algebra knows of each node. It follows from the node's inputs, in constant time."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Hashable, Mapping
from enum import IntEnum

from matfuse.ir import Node
from matfuse.ops.core.arithmetic import ADD, DIVIDE, MULTIPLY, NEGATE, SQRT, SQUARE, SUBTRACT
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reduce import COL_SUMS, ROW_SUMS, SUM
from matfuse.ops.core.view import BROADCAST, TRANSPOSE, Slice
from matfuse.ops.library.diagonals import DIAG, TRACE
from matfuse.ops.library.linalg.factorisations import CHOLESKY
from matfuse.ops.library.linalg.solvers import INVERSE, SOLVE
from matfuse.values.structure import Structure

SUMS = (ADD, SUBTRACT)
POLYNOMIAL = frozenset({*SUMS, NEGATE, MULTIPLY, DIVIDE, SQUARE, TRANSPOSE})
PRODUCTS = (MATMUL, SOLVE, MULTIPLY, DIVIDE, NEGATE, TRANSPOSE)
REDUCTIONS = (SUM, ROW_SUMS, COL_SUMS, TRACE)
LONGEST_PATH = 16
MOST_SEPARATED = 6  # operators between a matrix and the vectors that it is a product of

# A path names a value whatever the order of its products. It is a chain of matrices, in which a vector stands
# for its diagonal matrix. A vector's own path is multiplied by ones on the right, and a scalar's on both
# sides. A symmetric link is an even number. Any other is odd, and its negative is its transpose.
Path = tuple[int, ...]


def mirrored(path: Path) -> Path:
    return tuple([-link if link & 1 else link for link in reversed(path)])


class Holds(IntEnum):
    """What a polynomial has among its operands, as bits. Only with one of them can taking it apart pay."""

    PRODUCT = 1
    ZEROS_OR_COPIES = 2
    INVARIANT = 4


class Traits:
    def __init__(self, structures: Mapping[str, Structure], invariant: Container[Node]) -> None:
        self._given, self._invariant = structures, invariant
        self.holds: dict[Node, int] = {}
        self.structure: dict[Node, Structure] = {}  # of the square matrices that have one
        self.divisors: dict[Node, dict[Node, None]] = {}  # a diagonal matrix is so only if none of these is 0
        self.products = defaultdict[tuple[int, Path], list[Node]](list)  # by their ranks and paths
        self.written: dict[Node, Node] = {}  # for what the search has made, the node that it stands for
        self.work: dict[Node, float] = {}  # of the products that it is a polynomial in
        self.promising_terms: dict[Node, int] = {}  # how many of a sum's terms hold anything
        self.separable: dict[Node, int] = {}  # products of a column and a row, with how many operators
        self.factorised: dict[Node, Node] = {}
        self.solvers: dict[Node, Node] = {}  # for each matrix, its latest solve or inverse as written
        self.links: set[Node] = set()  # each is only part of its reader's chain
        self.unsearched: set[Node] = set()  # the links that no search has yet opened
        self._paths: dict[Node, Path] = {}
        self.scales: set[int] = set()  # the links that are vectors
        self._numbers: dict[Hashable, int] = {}

    def note(self, node: Node) -> None:
        """Learn of a new node."""
        if not node.facts.is_matrix or node.facts.is_opaque:
            return
        rows, cols = node.shape
        if 0 < len(path := self._chain(node)) <= LONGEST_PATH:
            self._paths[node] = path
            self.products[rank_of(node), path] += [node] * (node.op is MATMUL)
        if rows == cols > 1 and (structure := self._structure(node)):
            self.structure[node] = structure
        if self.is_diagonal(node):
            divisors = self.divisors[node] = {}
            for source in node.inputs:
                divisors |= self.divisors.get(source, {})
            if node.op is DIVIDE and not node.inputs[1].value:
                divisors[node.inputs[1]] = None
        if rank_of(node) == 2 and (count := self._separable_operators(node)) <= MOST_SEPARATED:
            self.separable[node] = int(count)
        self.holds[node] = self._holds(node)
        if node.op in SUMS:
            counts = [self.promising_terms.get(term, bool(self.holds.get(term))) for term in node.inputs]
            self.promising_terms[node] = sum(counts)
        if node.op in POLYNOMIAL or node.op in (*REDUCTIONS, DIAG):
            self.work[node] = sum([self.work.get(source, 0.0) for source in set(node.inputs)])
        elif node.op in (MATMUL, SOLVE, INVERSE):
            self.work[node] = node.op.work(node.facts, *[source.facts for source in node.inputs])

    def stands_for(self, new: Node, old: Node) -> None:
        self.written.setdefault(new, old)
        self.holds[new], self.work[new] = self.holds.get(old, 0), self.work.get(old, 0.0)
        if (written := self.written[new]) in self.separable:
            self.separable[new] = self.separable[written]
        if old in self.structure:
            self.structure[new], self.divisors[new] = self.structure[old], self.divisors.get(old, {})

    def path(self, node: Node) -> Path:
        if node.op is TRANSPOSE:
            path = self.path(node.inputs[0])
            return mirrored(path) if rank_of(node) == 2 else path
        if node in self._paths:
            return self._paths[node]
        return (self.link(node, self.is_symmetric(node)) if rank_of(node) == 2 else self.scale(node),)

    def scale(self, vector: Hashable) -> int:
        self.scales.add(link := self.link(vector, True))
        return link

    def scaling(self, path: Path) -> Path:
        """The diagonal matrix of the vector with this path."""
        return path if len(path) == 1 and path[0] in self.scales else (self.scale(path),)

    def link(self, value: Hashable, is_symmetric: bool) -> int:
        return 2 * self._numbers.setdefault(value, len(self._numbers) + 1) + (not is_symmetric)

    def is_symmetric(self, node: Node) -> bool:
        return self.structure.get(node) not in (None, Structure.LOWER, Structure.UPPER)

    def is_diagonal(self, node: Node) -> bool:
        return self.structure.get(node) is Structure.DIAGONAL

    def _chain(self, node: Node) -> Path:
        """Empty unless it is a product of matrices, some of which may be diagonal."""
        op, inputs = node.op, node.inputs
        if op is MATMUL and inputs[0].shape[1] > 1 and node.facts.cells > 1:
            a, b = map(self.path, inputs)
            return a + b if node.shape[0] > 1 else mirrored(b) + a
        if isinstance(op, Slice) and rank_of(node) == 2 and self.is_symmetric(inputs[0]):
            down, across = [
                (op.steps[at], *[x.serial for x in inputs[1 + 2 * at : 3 + 2 * at]]) for at in (0, 1)
            ]
            link = self.link((inputs[0], min(down, across), max(down, across)), down == across)
            return (link if down <= across else -link,)
        if op is DIAG and rank_of(node) == 2:
            return self.scaling(self.path(inputs[0]))
        if op is MULTIPLY and sorted(map(rank_of, inputs)) == [1, 2]:
            vector, matrix = sorted(inputs, key=rank_of)
            scale, path = self.scaling(self.path(vector)), self.path(matrix)
            return scale + path if vector.shape[1] == 1 else path + scale
        return ()

    def _structure(self, node: Node) -> Structure | None:
        op, inputs = node.op, node.inputs
        if node.is_variable:
            return self._given.get(node.name)
        if op is DIAG or op is CHOLESKY:
            return Structure.DIAGONAL if op is DIAG else Structure.LOWER
        if op is TRANSPOSE or op is INVERSE:
            if self.is_diagonal(inputs[0]):
                return Structure.DIAGONAL
            is_symmetric = self.is_symmetric(inputs[0])
        elif op is MATMUL:
            a, b = map(self.path, inputs)
            is_symmetric = a == b if inputs[0].shape[1] == 1 else mirrored(a + b) == a + b
        elif isinstance(op, Cellwise):
            matrices = [source for source in inputs if source.facts.cells > 1]
            cells = [node.facts.dtype.type(0) if self.is_diagonal(x) else x.value for x in inputs]
            if any(map(self.is_diagonal, inputs)) and None not in cells and op.at(*cells) == 0:
                return Structure.DIAGONAL
            if op in (MULTIPLY, DIVIDE) and len(matrices) == 1 and self.is_diagonal(matrices[0]):
                return Structure.DIAGONAL if op is MULTIPLY or matrices[0] is inputs[0] else None
            is_mirrored = op.commutes and any(
                a.op is TRANSPOSE and a.inputs[0] is b for a, b in (inputs, inputs[::-1])
            )
            is_symmetric = is_mirrored or all(map(self.is_symmetric, matrices))
        elif isinstance(op, Slice):
            is_symmetric = node in self._paths and self._paths[node] == mirrored(self._paths[node])
        else:
            is_symmetric = op is BROADCAST and inputs[0].facts.cells == 1
        return Structure.SYMMETRIC if is_symmetric else None

    def as_outer_product(self, node: Node) -> Node:
        """The operation that makes it separable: as written, or else as the search has rewritten it."""
        written = self.written.get(node, node)
        operation = written if written in self.separable else node
        assert self._separable_operators(operation) < math.inf
        return operation

    def _separable_operators(self, node: Node) -> float:
        is_outer = node.op is MATMUL and node.inputs[0].shape[1] == 1
        if not (is_outer or node.op in (MULTIPLY, DIVIDE, TRANSPOSE, SQRT)) or node.facts.sparse:
            return math.inf
        return 1 + sum([self.separable.get(x, math.inf) for x in node.inputs if rank_of(x) == 2])

    def _holds(self, node: Node) -> int:
        op, holds = node.op, Holds.INVARIANT * (node in self._invariant)
        if op in (MATMUL, SOLVE, INVERSE):
            has_invariant = op is MATMUL and any(source in self._invariant for source in node.inputs)
            return holds | Holds.PRODUCT | Holds.INVARIANT * has_invariant
        if op in REDUCTIONS or (op is DIAG and node.shape[1] == 1):
            return holds | self.holds.get(node.inputs[0], 0) & Holds.PRODUCT
        has_zeros = self.structure.get(node) not in (None, Structure.SYMMETRIC)
        if node.facts.sparse or op is BROADCAST or has_zeros:
            holds |= Holds.ZEROS_OR_COPIES
        is_quotient = op is DIVIDE and rank_of(node.inputs[1]) == 2 and node.inputs[1] not in self.separable
        if op not in POLYNOMIAL or is_quotient:
            return holds
        full = [source for source in node.inputs if op is TRANSPOSE or source.shape == node.shape]
        if not full:
            return holds | (Holds.ZEROS_OR_COPIES if op in SUMS else Holds.PRODUCT)
        for source in full[:1] if op is DIVIDE else full:
            holds |= self.holds.get(source, 0)
        return holds


def is_link(node: Node, readers: list[Node]) -> bool:
    """Whether it is only part of its reader's chain of products, or of sums, and is searched with that."""
    if len(readers) != 1:
        return False
    op, reader = node.op, readers[0].op
    if op in PRODUCTS:
        return reader in (*PRODUCTS, *REDUCTIONS, DIAG)
    return reader in SUMS if op in SUMS else op in (*REDUCTIONS, DIAG) and reader in REDUCTIONS


def rank_of(node: Node) -> int:
    """Without its axes of size 1."""
    return sum([size > 1 for size in node.shape])
