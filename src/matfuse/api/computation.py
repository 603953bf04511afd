"""From recorded nodes to a program that runs."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from matfuse.api import options
from matfuse.api.exchange import to_value
from matfuse.api.executable import Executable
from matfuse.frontends.numpy.layout import Form
from matfuse.frontends.numpy.nodes import Recorded, cast, flatten, in_order
from matfuse.frontends.numpy.speculation import TO_FLOAT, speculate
from matfuse.ir.flat import FlatGraph
from matfuse.ops.core.view import TRANSPOSE
from matfuse.support.settings import Settings
from matfuse.values import Value

MOST_PROGRAMS_KEPT = 256
MOST_CELLS_ON_ONE_THREAD = 1024  # BLAS starts no threads for tensors this small
RANGE_USED = ".int_range_used"


# Equal graphs share one program, with all that was compiled for it.
shared_executable = lru_cache(maxsize=MOST_PROGRAMS_KEPT)(Executable)


class Computation:
    """Computes some nodes, from the data at their leaves and the arguments of a traced function."""

    def __init__(self, roots: Sequence[Recorded], arguments: Sequence[Recorded] = ()) -> None:
        self.names = [leaf.name for leaf in arguments]  # then those of `captured`
        self.captured: list[Any] = []
        self.stored = [leaf.facts for leaf in arguments]
        names: dict[Hashable, str] = {}

        def name_of(leaf: Recorded) -> str:
            if leaf.trace:
                return leaf.name
            identity = _identity(leaf.data), leaf.facts.sizes, leaf.facts.dtype
            if identity not in names:
                names[identity] = f"{'.' * bool(arguments)}x{len(names) + 1}"
                self.names.append(names[identity])
                self.captured.append(leaf.data)
                self.stored.append(leaf.facts)
            return names[identity]

        results = [f"result{n + 1 if len(roots) > 1 else ''}" for n in range(len(roots))]
        self.flat = flatten(dict(zip(results, roots)), name_of)
        self._speculative: FlatGraph | None = None
        if any(line.op is TO_FLOAT for line in self.flat.lines) and (guess := speculate(roots)):
            outputs = dict(zip(results, guess.roots)) | {RANGE_USED: guess.range_used}
            self._speculative = flatten(outputs, name_of)
        self._executable: Executable | None = None
        tensors = [node.facts for node in in_order(list(roots)) if node.facts.sizes]
        self.is_tiny = all(facts.cells <= MOST_CELLS_ON_ONE_THREAD and facts.is_sized for facts in tensors)

    def graph(self, settings: Settings) -> FlatGraph:
        """What a run starts with."""
        return self._speculative if self._speculative and settings.level else self.flat

    def inputs(self, arguments: Sequence[Any] = ()) -> list[Value]:
        return list(map(to_value, (*arguments, *self.captured), self.stored))

    @property
    def speculates(self) -> bool:
        return self._speculative is not None

    def executable(self) -> Executable:
        settings, known = options.chosen(), self._executable
        if known is None or known.settings is not settings:
            known = self._executable = shared_executable(self.graph(settings), settings)
        return known

    def specialising_executable(self) -> Executable:
        """For a computation that runs often: one of its own, if the shared one has met too many shapes."""
        known = self.executable()
        if known.has_stopped_specialising:
            known = self._executable = Executable(self.graph(known.settings), known.settings)
        return known

    def run(self, inputs: list[Value]) -> list[Value]:
        executable = self.executable()
        variables: dict[str, Any] = dict(zip(self.names, inputs))
        executable.run(executable.guarded, variables, self.is_tiny)
        if variables.get(RANGE_USED, 0) < 1:
            return [variables[name] for name in executable.outputs if name != RANGE_USED]
        self._speculative = self._executable = None
        return self.run(inputs)


def result_node(node: Recorded, form: Form) -> Recorded:
    """What must be computed for `to_python`, which lays out a vector and converts what is small."""
    node = node.inputs[0] if len(form.shape) == 1 and node.op is TRANSPOSE else node
    return cast(node, form.dtype) if form.shape and not form.sparse else node


def _identity(data: Any) -> Hashable:
    """Equal for data that is surely the same, so that the optimiser can see that it is."""
    if type(data) is np.ndarray:
        return data.__array_interface__["data"][0], data.shape, data.strides, data.dtype
    return repr(data) if isinstance(data, float | np.generic) else id(data)
