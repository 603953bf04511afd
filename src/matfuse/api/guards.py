"""Guards on globals: the variables outside a function that its trace may have read."""

from __future__ import annotations

import pickle
import random
from collections import Counter
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import numpy as np

from matfuse.api.buffers import Buffers
from matfuse.api.contents import Contents, has_contents
from matfuse.api.errors import TraceError
from matfuse.api.handles import Handle
from matfuse.api.mentions import GENERATORS, nested_codes
from matfuse.api.places import warn
from matfuse.api.reach import Reach
from matfuse.api.trees import leaves_of
from matfuse.frontends.numpy.nodes import Recorded
from matfuse.values import Sparse

SAME_DRAWS = "the function draws random numbers, which would be the same at every call"
DRAW_OUTSIDE = "draw them outside `jit`, and pass them in"
# Names that promise an effect, or a new generator, whose seed may be None.
EFFECTS = frozenset({"print", "input", "open", "Generator", "Random", "SystemRandom", *GENERATORS})


class GlobalGuards:
    """Tells when a global, an enclosing variable, or an attribute or item of one is assigned or edited."""

    def __init__(
        self, function: Callable[..., Any], arguments: Iterable[Any], is_thorough: bool = False
    ) -> None:
        reach = Reach(function, arguments, is_thorough)
        self.watched, self.names, found = reach.variables, reach.names, reach.found.values()
        self._contents = [Contents(value) for value in found if has_contents(value)]
        self._uses = reach.uses() if any(each.is_sampled for each in self._contents) else Counter[int]()
        generators = [value for value in found if type(value).__module__.startswith("numpy.random")]
        # SciPy's `rvs` and pandas's `sample` draw from NumPy's own generator without naming it.
        self._generators = [*generators, np.random] if is_thorough or "random" in self.names else generators
        self._random_states = _states(self._generators)
        self._python_random_state = random.getstate()
        self.may_draw = any(each.makes_unseeded_generator for each in reach.mentions.values())
        self.has_handlers = any(
            code.co_exceptiontable for text in reach.mentions for code in nested_codes(text)
        )
        self._is_complete = reach.is_complete and self.names.keys().isdisjoint(EFFECTS)

    def can_vouch(self) -> bool:
        """After tracing: whether a call does nothing that the trace and these guards do not account for."""
        has_drawn = (
            _states(self._generators) != self._random_states or random.getstate() != self._python_random_state
        )
        return self._is_complete and not has_drawn and self.hold()

    def finish(self, buffers: Buffers) -> None:
        """After tracing: refuse a draw or an update that calls could not repeat; forget what it assigned."""
        if _states(self._generators) != self._random_states:
            raise TraceError(SAME_DRAWS, hint=DRAW_OUTSIDE)
        # These are only signs of a draw: another thread may have drawn, or the generator may go unused.
        self.may_draw |= random.getstate() != self._python_random_state
        if self.may_draw:
            warn(f"{SAME_DRAWS}: {DRAW_OUTSIDE}")
        if any(read() is not value and _is_lost_update(value, read()) for read, value in self.watched):
            message = "the function updates an attribute or an outer variable, which calls would not do"
            raise TraceError(message, hint="return the new value, and assign it outside `jit`")
        self.watched = [(read, value) for read, value in self.watched if read() is value]
        self._contents = [contents for contents in self._contents if contents.are_unchanged()]
        for contents in self._contents:
            contents.watch(self._uses[id(contents.value)], buffers.count_reads(contents.value))

    def __bool__(self) -> bool:
        """Whether there is anything to check."""
        return bool(self.watched or self._contents)

    def hold(self) -> bool:
        for read, value in self.watched:
            if read() is not value:
                return False
        return not self._contents or all(contents.are_unchanged() for contents in self._contents)


def _is_lost_update(before: Any, after: Any) -> bool:
    """Whether data gave way to a traced value. A place that held none, like a layer's cache, is scratch."""
    return any(map(_is_traced, leaves_of(after))) and any(
        (isinstance(leaf, np.ndarray | np.number | int | float | Handle | Recorded) and not _is_traced(leaf))
        or Sparse.is_scipy(leaf)
        for leaf in leaves_of(before)
    )


def _is_traced(value: Any) -> bool:
    node = value._tensor.node if isinstance(value, Handle) else value
    return isinstance(node, Recorded) and node.trace is not None


def _states(generators: list[Any]) -> bytes:
    return pickle.dumps([each.get_state() if isinstance(each, ModuleType) else each for each in generators])
