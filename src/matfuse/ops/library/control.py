"""Stopping a program, and timing it."""

import time

from matfuse.ir import Node, NodeBuilder
from matfuse.ops.definition import operator
from matfuse.support.errors import Stopped
from matfuse.values import Scalar
from matfuse.values.text import format_scalar


@operator("stop", effect=True, only_tells=True)
def STOP(message: Scalar = "stopped") -> None:
    """Ends the program with an error."""
    raise Stopped(format_scalar(message))


def _unless_false(build: NodeBuilder, condition: Node, message: Node) -> Node | None:
    return None if condition.value is None or condition.value else build.literal(None)


@operator(effect=True, only_tells=True, expand=_unless_false)
def STOP_IF(condition: Scalar, message: Scalar) -> None:
    if condition:
        STOP(message)


@operator("assert", effect=True, only_tells=True)
def ASSERT(condition: bool) -> None:
    """Ends the program with an error unless the condition holds."""
    if not condition:
        raise Stopped("assertion failed")


@operator("time", effect=True, is_barrier=True)
def TIME() -> int:
    """Nanoseconds since an arbitrary moment. No work moves from one side of a call to the other."""
    return time.perf_counter_ns()
