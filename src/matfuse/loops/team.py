"""A team of threads for parallel loops, whose steps are too short to wake a thread for.

Helpers run `help_out` and watch for work. The thread that reaches a parallel loop runs `share`. Each part is
claimed with one atomic addition, and the caller takes all that nobody else has. So it never waits for a
helper to arrive.

The helpers of a `standing` team sleep when they are idle, and no Python is needed to wake them. Any thread
may use it. One that finds it taken does all the work itself.
"""

from __future__ import annotations

import os

from matfuse.loops.builder import Kernel
from matfuse.loops.ir import I64
from matfuse.loops.values import LINE, Pointer, Value

# The team's words. Those that change often have a line of the cache for each direction.
SHARE, MUST_STOP = 0, 1  # the address of `share`; and whether the helpers should leave
UNCLAIMED, CLOSURE, LENGTH, PARTS = range(LINE, LINE + 4)
FINISHED = 2 * LINE
IS_TAKEN, ASLEEP = 3 * LINE, 3 * LINE + 1
SEMAPHORE = 4 * LINE
WORDS = 5 * LINE

LOOKS_PER_YIELD = 1 << 13  # a few microseconds, after which another thread may need this core


def share(k: Kernel) -> None:
    """`share(length, parts, _, _, team, closure)`."""
    _share(k, k.array(I64), k.array(I64))


def standing(k: Kernel) -> None:
    """As `share`; or with no parts, as a `help_out` that sleeps when it is idle, and never returns."""
    team, closure = k.array(I64), k.array(I64)
    with k.when(k.stop == 0), k.loop():
        _help_out(k, team)
        k.atomic("add", team + ASLEEP, 1)
        k.do("call", (team + SEMAPHORE).address, attribute="sem_wait")
    with k.when(k.atomic("store", team + IS_TAKEN, 1) == 0) as otherwise:
        with k.when(k.atomic("load", team + ASLEEP) > 0), k.range(0, k.atomic("store", team + ASLEEP, 0)):
            k.do("call", (team + SEMAPHORE).address, attribute="sem_post")
        _share(k, team, closure)
        k.atomic("store", team + IS_TAKEN, 0)
        otherwise()
        k.call_address(closure.pointer(0), closure, k.constant(0), k.start)


def _share(k: Kernel, team: Pointer, closure: Pointer) -> None:
    length, parts = k.start, k.stop
    team[CLOSURE], team[LENGTH], team[PARTS], team[FINISHED] = closure.address.to(I64), length, parts, 0
    k.atomic("store", team + UNCLAIMED, parts - 1)
    _run_part(k, team, k.constant(0))
    looks = k.variable(0)
    with k.loop() as go_on_while:
        go_on_while(k.atomic("load", team + FINISHED) < parts - 1)
        looks.value += 1
        with k.when(~_took_a_part(k, team)):
            _yield_now_and_then(k, looks.value)


def help_out(k: Kernel) -> None:
    """`help_out(patience, _, _, _, team)`: leaves once it has looked for work that often in vain."""
    _help_out(k, k.array(I64))


def _help_out(k: Kernel, team: Pointer) -> None:
    looks = k.variable(0)
    with k.loop() as go_on_while:
        go_on_while((k.atomic("load", team + MUST_STOP) == 0) & (looks.value < k.start))
        looks.value = k.where(_took_a_part(k, team), 1, looks.value + 1)
        _yield_now_and_then(k, looks.value)


def _took_a_part(k: Kernel, team: Pointer) -> Value:
    """The loop's words are read only after the claim, since until then they may be another loop's."""
    part = k.variable(0)
    with k.when(k.atomic("load", team + UNCLAIMED) > 0):
        part.value = k.atomic("add", team + UNCLAIMED, -1)
        with k.when(part.value > 0):
            _run_part(k, team, part.value)
            k.atomic("add", team + FINISHED, 1)
    return part.value > 0


def _run_part(k: Kernel, team: Pointer, part: Value) -> None:
    closure, length, parts = team.pointer(CLOSURE, I64), team[LENGTH], team[PARTS]
    k.call_address(closure.pointer(0), closure, length * part // parts, length * (part + 1) // parts)


def _yield_now_and_then(k: Kernel, looks: Value) -> None:
    if hasattr(os, "sched_yield"):
        with k.when(looks % LOOKS_PER_YIELD == 0):
            k.do("call", attribute="sched_yield")
