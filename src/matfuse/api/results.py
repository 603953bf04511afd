"""What a function returned, or `compute` was given: arrays, in containers among other things."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from matfuse.api.buffers import fingerprint
from matfuse.api.computation import Computation, result_node
from matfuse.api.errors import TraceError, UnsupportedError
from matfuse.api.exchange import to_python
from matfuse.api.handles import Handle
from matfuse.api.masks import Selected, unknown_size
from matfuse.api.trees import leaves_of, map_tree
from matfuse.frontends.numpy.layout import Form
from matfuse.frontends.numpy.nodes import Recorded
from matfuse.values import Sparse, Value


class Slot:
    def __init__(self, position: int, form: Form, sizes: tuple[object, ...]) -> None:
        self.position, self.form = position, form
        self.sizes = sizes  # of the value that is computed for it


class Results:
    """Computes a tree of arrays, as often as asked."""

    def __init__(self, tree: Any, arguments: Sequence[Recorded] = ()) -> None:
        roots: list[Recorded] = []

        def slot(leaf: Any) -> Any:
            if isinstance(leaf, Selected):
                raise unknown_size("returning it")
            if not isinstance(leaf, Handle):
                parts = getattr(leaf, "__dict__", {}).values()
                if isinstance(leaf, Iterator) or any(isinstance(part, Handle) for part in parts):
                    message = f"cannot compute the arrays inside a {type(leaf).__name__}"
                    raise UnsupportedError(message, hint="put them in a tuple, a list or a dict")
                return leaf
            node = leaf._tensor.node
            if node.trace:
                node.trace.require_active()
            roots.append(result_node(node, leaf._form))
            return Slot(len(roots) - 1, leaf._form, roots[-1].facts.sizes)

        self.template = map_tree(slot, tree)
        self.computation = Computation(roots, arguments)

    def plain_values(self) -> list[Any]:
        """What the trace took from outside itself: the data that it reads, and what it returns as it is."""
        return [*self.computation.captured, *[x for x in leaves_of(self.template) if type(x) is not Slot]]

    def fingerprint(self) -> Hashable:
        """What two traces share if they compute the same. Scalars are text, so that a NaN equals itself."""
        lines = [line._replace(span=None) for line in self.computation.flat.lines]
        return *lines, *[
            repr(value) if np.isscalar(value) else fingerprint(value) for value in self.plain_values()
        ]

    def compute(self, arguments: Sequence[Any] = ()) -> Any:
        taken = self.computation.inputs(arguments)
        return self.filled(self.computation.run(taken), taken)

    def filled(self, values: Sequence[Value], taken: list[Value]) -> Any:
        """The tree with these values, none of which may share memory with those `taken`."""
        if type(self.template) is Slot:
            return to_python(values[0], self.template.form, taken)

        def fill(leaf: Any) -> Any:
            return to_python(values[leaf.position], leaf.form, taken) if type(leaf) is Slot else fresh(leaf)

        return map_tree(fill, self.template)


def fresh(leaf: Any) -> Any:
    """A result that the trace returned as it was. An array is copied, since the caller may edit it."""
    return leaf.copy() if isinstance(leaf, np.ndarray) or Sparse.is_scipy(leaf) else leaf


def require_untraced(leaf: Any) -> Any:
    if isinstance(leaf, Handle) and (trace := leaf._tensor.node.trace):
        trace.require_active()
        raise TraceError("a traced array has no value yet", hint="return it: `jit` computes the results")
    return leaf
