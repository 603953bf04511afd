"""What a traced function does to its arguments. NumPy would show it to the caller, and `jit` does not."""

from __future__ import annotations

from typing import Any

from matfuse.api.errors import TraceError
from matfuse.api.handles import Handle
from matfuse.api.places import warn
from matfuse.api.trees import leaves_of
from matfuse.frontends.numpy.nodes import Recorded, unordered


class Updates:
    def __init__(self) -> None:
        self._arguments: list[tuple[str, Any, list[tuple[Handle, Recorded]]]] = []

    def watch(self, name: str, argument: Any) -> None:
        """Note an array, or a container of them, before the function runs."""
        self._arguments.append((name, argument, [(array, array._tensor.node) for array in _arrays(argument)]))

    def refuse_writes(self) -> None:
        """For a function that returns nothing, and so can have been called only for them."""
        for name, _, given in self._arguments:
            if any(array._tensor.node is not node for array, node in given):
                raise TraceError(
                    f"the function changes `{name}` and returns nothing, but `jit` never changes its inputs",
                    hint=f"return `{name}`, and assign it outside `jit`",
                )

    def warn_if_lost(self, result: Any) -> None:
        """Of each argument that now holds a value which the caller neither had nor gets back."""
        returned = {unordered(array._tensor.node) for array in _arrays(result)}
        for name, argument, given in self._arguments:
            known = returned | {unordered(node) for _, node in given}
            if any(unordered(array._tensor.node) not in known for array in _arrays(argument)):
                warn(
                    f"`{name}` is changed in place and not returned, but `jit` never changes its inputs: "
                    "return it and assign it outside, or work on a copy if the change is not wanted"
                )


def _arrays(tree: Any) -> list[Handle]:
    return [leaf for leaf in leaves_of(tree) if isinstance(leaf, Handle)]
