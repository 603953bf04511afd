"""Which values must be stored, and which edges of a graph a kernel may run through."""

from __future__ import annotations

from collections.abc import Container
from operator import attrgetter

from matfuse.ir import Graph, Node
from matfuse.ops.core.contract import MATMUL
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reshape import RESHAPE
from matfuse.ops.core.view import TRANSPOSE, View
from matfuse.plan.cost import CELLS_IN_CACHE
from matfuse.plan.tiled_forms import TiledForm, absorbing_transposes, is_sparse, tiled_form
from matfuse.support import settings

MOST_NODES = 48  # in one kernel, which bounds its compile time
MOST_NODES_TO_AVOID_A_PRODUCT = 150
DENSEST_SAMPLE = 0.15  # above it, forming a tile of a product costs less than a dot product for each cell
HIGHEST_TILED_RANK = 96  # above it, BLAS's speed is worth storing the product for
THINNEST_FOR_BLAS = 16
SHARE_OF_MEMORY = 1 / 4  # the most that an intermediate may take where it could be avoided


class Fusion:
    """The analysis of one graph, from its results back to its variables."""

    def __init__(self, graph: Graph) -> None:
        self.forms: dict[Node, TiledForm] = {}  # for the nodes that kernels will compute
        self.sources: dict[Node, list[Node]] = {}  # what each needed node reads
        self.inline: dict[Node, list[Node]] = {}  # those that can be computed in the same kernel
        self.stored: set[Node] = set(graph.roots)
        self.share = dict.fromkeys(graph.roots, 1.0)  # of a node's cells, how many are read
        self.largest_intermediate = SHARE_OF_MEMORY * settings.current().memory
        for node in reversed(graph.nodes):
            if node in self.share and not node.is_leaf:
                self._visit(node)
        self.order = [node for node in graph.nodes if node in self.sources]
        self._find_inline_edges()

    def _visit(self, node: Node) -> None:
        form = tiled_form(node)
        if form is None or self._belongs_to_blas(node, form) or self._is_stored_for_free(node):
            self.sources[node] = list(absorbing_transposes(node)[1])
            self.stored.add(node)
        else:
            self.forms[node] = form
            self.sources[node] = [operand.node for operand in form.operands]
        samples = node in self.forms and node.op.is_cellwise
        share = node.facts.density if is_sparse(node) else 1.0 if node in self.stored else self.share[node]
        for source in self.sources[node]:
            wanted = share if samples and source.shape == node.shape else 1.0
            self.share[source] = max(self.share.get(source, 0.0), wanted)
            if not samples and node not in self.forms:
                self.stored.add(source)

    def _is_stored_for_free(self, node: Node) -> bool:
        """Whether it is a view that is needed outside any kernel, and that copying tiles would not help.

        A kernel's result of a higher rank is stored as the matrix that it becomes, which workers can hold.
        """
        if not isinstance(node.op, View) or node not in self.stored:
            return False
        X = node.inputs[0]
        flattens = node.facts.is_matrix and X.facts.rank > 2 and X not in self.stored and tiled_form(X)
        return X.is_leaf or (node.op is RESHAPE and not flattens)

    def _belongs_to_blas(self, node: Node, form: TiledForm) -> bool:
        """Whether it is a large dense product that nothing is gained by tiling or sampling."""
        if node.op is not MATMUL or form.fold or is_sparse(node.inputs[0]):
            return False
        left, right = node.inputs
        if node not in self.stored and self.share[node] < DENSEST_SAMPLE:
            return False
        if left.op is TRANSPOSE and left.facts.cells > node.facts.cells:
            return True  # tiling would store the transpose
        if right.facts.cells <= CELLS_IN_CACHE or node.shape[1] < THINNEST_FOR_BLAS:
            return False
        too_large = node.facts.bytes > self.largest_intermediate
        return node in self.stored or (left.shape[1] > HIGHEST_TILED_RANK and not too_large)

    def _find_inline_edges(self) -> None:
        cones: dict[Node, set[Node]] = {}  # what each unstored node brings into a kernel
        for node in self.order:
            if node not in self.forms:
                continue
            self.inline[node] = []
            for position, (source, tiled, _) in enumerate(self.forms[node].operands):
                streams = source in self.forms and self.forms[source].fold is None
                if tiled and streams and not self._must_be_checked(node, position):
                    self.inline[node].append(source)
                else:
                    self.stored.add(source)
            unstored = [source for source in self.inline[node] if source not in self.stored]
            cones[node] = {node}.union(*[cones[source] for source in unstored])
            if len(cones[node]) > MOST_NODES:
                cones[node] = self._shortened_cone(node)

    def _shortened_cone(self, node: Node) -> set[Node]:
        """Store values on the way to the node until its kernel is short: small ones that end long work."""
        while True:
            cones: dict[Node, set[Node]] = {}
            for part in sorted(self.cone(node, self.stored), key=attrgetter("serial")):
                cones[part] = {part}.union(*[cones.get(source, ()) for source in self.inline[part]])
            cone = cones.pop(node)
            if len(cone) <= MOST_NODES:
                return cone
            cut = min(cones, key=lambda part: part.facts.bytes / len(cones[part]))
            is_ruinous = self.share[cut] < 1 and not is_sparse(cut)
            if is_ruinous and len(cone) <= MOST_NODES_TO_AVOID_A_PRODUCT:
                return cone
            self.stored.add(cut)

    def cone(self, node: Node, given: Container[Node]) -> set[Node]:
        """The node, with all that a kernel would compute on the way to it from the values in `given`."""
        cone, pending = {node}, [node]
        while pending:
            for source in self.inline[pending.pop()]:
                if source not in cone and source not in given:
                    cone.add(source)
                    pending.append(source)
        return cone

    def _must_be_checked(self, node: Node, position: int) -> bool:
        """A sparse matrix keeps its zeros only under a divisor with no zero or NaN, which must be seen first.

        The exception is an expression of a product that is never formed.
        """
        if not (isinstance(node.op, Cellwise) and position == node.op.divisor and is_sparse(node)):
            return False
        divisor = node.inputs[position]
        if divisor not in self.forms or divisor in self.stored:
            return True
        return not any(
            part.op is MATMUL and part.shape == node.shape for part in self.cone(divisor, self.stored)
        )
