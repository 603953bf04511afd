"""How `fuse` knows a gradient among the functions that it calls. `api/gradients.py` makes them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from matfuse.ir.flat import FlatGraph

MAKERS = ("grad", "value_and_grad", "hvp")
BY_ITSELF = "compiled by itself, as a gradient"  # the verdict on a call that cannot join the code around it


class Input(NamedTuple):
    name: str  # in the graph
    is_flipped: bool  # whether the variable holds its transpose
    captured: Any = None  # its data, unless it is the next array or number among the arguments


class Recording(NamedTuple):
    """What a gradient computes from arguments of some kinds."""

    graph: FlatGraph
    inputs: list[Input]
    has_pins: bool  # whether it depends on the values of some numbers among them
    result: Callable[[Callable[[int, Any], Any]], Any]  # around `leaf(place among the outputs, form)`


class Gradient:
    def recording_for(self, /, *arguments: Any, **named: Any) -> Recording | None:
        """The very same for all calls that it serves. It runs none of the user's code."""
        raise NotImplementedError


def is_maker(function: Any) -> bool:
    """Whether it only makes a `Gradient`."""
    return (
        type(function) is type(is_maker)
        and function.__name__ in MAKERS
        and function.__module__ == "matfuse.api.gradients"
    )
