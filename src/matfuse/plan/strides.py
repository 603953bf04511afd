"""Which views are never copied: those that all their readers take through strides."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

from matfuse.ir import Graph, Node
from matfuse.ops.core.update import Update
from matfuse.ops.core.view import Transpose, View


def uncopied_views(
    graph: Graph, sources: Mapping[Node, Sequence[Node]], fused: Container[Node] = ()
) -> dict[Node, bool]:
    """Each such view, and whether it is in C order even so. `sources` says what each needed node reads."""
    views = [
        node for node in graph.nodes if isinstance(node.op, View) and node in sources and node not in fused
    ]
    if not views:
        return {}
    readers: defaultdict[Node, set[Node]] = defaultdict(set)
    for node, read in sources.items():
        for source in read:
            readers[source].add(node)
    roots, found = set(graph.roots), dict[Node, bool]()
    for view in views:
        X = view.inputs[0]
        assert isinstance(view.op, View)
        if view in roots or view.facts.sparse is not False or X.facts.sparse or view.facts.is_opaque:
            continue
        # While a view lives, its tensor cannot be written in place.
        is_written = any(isinstance(reader.op, Update) and reader.inputs[0] is X for reader in readers[X])
        is_crossed_twice = isinstance(view.op, Transpose) and len(readers[view]) > 1
        if not (is_written or is_crossed_twice) and all(
            r in fused or _takes_strides(r) for r in readers[view]
        ):
            found[view] = view.op.keeps_order(view.facts, X.facts) and found.get(X, True)
    return found


def _takes_strides(reader: Node) -> bool:
    """A routine does not, and sparse products need theirs."""
    return reader.op.reads_strides and not any(source.facts.sparse for source in reader.inputs)
