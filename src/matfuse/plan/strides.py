"""Which views are never copied: those that all their readers take through strides."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

from matfuse.ir import Graph, Node
from matfuse.ops.core.concat import CBIND
from matfuse.ops.core.update import Update
from matfuse.ops.core.view import SLICE, Transpose, View


def uncopied_views(
    graph: Graph,
    sources: Mapping[Node, Sequence[Node]],
    fused: Container[Node] = (),
    stored: Container[Node] = (),
) -> dict[Node, bool]:
    """Each such view, and whether it is in C order even so. `sources` says what each needed node reads."""
    needed = [node for node in graph.nodes if node in sources]
    views = [node for node in needed if isinstance(node.op, View) and node not in fused]
    if not views:
        return {}
    readers: defaultdict[Node, set[Node]] = defaultdict(set)
    last_read: dict[Node, int] = {}  # the serial number of the last step that reads it, through views too
    for node in reversed(needed):
        is_deferred = isinstance(node.op, View) or (node in fused and node not in stored)
        step = last_read.get(node, node.serial) if is_deferred else node.serial
        for source in sources[node]:
            readers[source].add(node)
            last_read[source] = max(last_read.get(source, step), step)
    roots, found = set(graph.roots), dict[Node, bool]()
    for view in views:
        X = view.inputs[0]
        assert isinstance(view.op, View)
        if view in roots or view.facts.sparse is not False or X.facts.sparse or view.facts.is_opaque:
            continue
        # While a view lives, its tensor cannot be written in place.
        outlives_write = any(
            isinstance(reader.op, Update) and reader.inputs[0] is X and reader.serial <= last_read[view]
            for reader in readers[X]
        )
        is_crossed_twice = isinstance(view.op, Transpose) and len(readers[view]) > 1
        if not (outlives_write or is_crossed_twice) and all(
            r in fused or _takes_strides(r, view)
            if view.op.gives_strides
            else r in fused and r.op.is_cellwise
            for r in readers[view]
        ):
            found[view] = view.op.keeps_order(view.facts, X.facts) and found.get(X, True)
    return found


def _takes_strides(reader: Node, view: Node) -> bool:
    """Most routines do not, and sparse products need theirs. `cbind` copies each row's part in any case."""
    takes = reader.op.reads_strides or (reader.op is CBIND and view.op is SLICE and view.shape[0] > 1)
    return takes and not any(n.facts.is_tensor and n.facts.sparse for n in reader.inputs)
