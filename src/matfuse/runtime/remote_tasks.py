"""The bodies of tasks: what a worker runs, with the same planner and kernels as the driver."""

from __future__ import annotations

import pickle
from functools import lru_cache

from matfuse.backends.distributed.formula import Formula
from matfuse.ir import Block, Program
from matfuse.runtime.runtime import Runtime
from matfuse.support.settings import Settings, current
from matfuse.values import Value


class Routine:
    """A formula as a function of its inputs. Each worker plans and compiles it once."""

    def __init__(self, formula: Formula) -> None:
        self.pickled = pickle.dumps(formula)

    def __call__(self, *values: Value) -> list[Value]:
        runtime, outputs = _runtime_for(self.pickled, current())
        results = runtime.run({str(at): value for at, value in enumerate(values)}, outputs)
        return [results[name] for name in outputs]


@lru_cache(maxsize=256)
def _runtime_for(pickled: bytes, settings: Settings) -> tuple[Runtime, tuple[str, ...]]:
    graph = pickle.loads(pickled).graph()
    return Runtime(Program((Block(graph),)), settings), tuple(graph.outputs)
