"""What a worker runs for a distributed step: its part of the step, through the same stages as the driver."""

from __future__ import annotations

import pickle
from functools import lru_cache

from matfuse.backends.cpu.blas import blas_budget
from matfuse.backends.distributed.formula import Formula
from matfuse.backends.reference.variables import Runner
from matfuse.compiler.blocks import block_runner
from matfuse.compiler.context import Context
from matfuse.compiler.observer import Observer
from matfuse.compiler.payback import Ledger
from matfuse.support.settings import Settings, current
from matfuse.values import Value

# Tasks reach a worker one by one, with nothing that could carry a ledger from one to the next.
WORKER_LEDGER = Ledger()


class Task:
    """A formula as a function of its inputs. Each worker compiles it once."""

    def __init__(self, formula: Formula) -> None:
        self.pickled = pickle.dumps(formula)

    def __call__(self, *values: Value) -> list[Value]:
        run, outputs = _compiled(self.pickled, current())
        variables = {str(at): value for at, value in enumerate(values)}
        with blas_budget(current().threads):
            run(variables)
        return [variables[name] for name in outputs]


@lru_cache(maxsize=256)
def _compiled(pickled: bytes, settings: Settings) -> tuple[Runner, tuple[str, ...]]:
    graph = pickle.loads(pickled).graph()
    context = Context(settings, Observer(), WORKER_LEDGER)
    return block_runner(context, graph, frozenset(graph.variables)), tuple(graph.outputs)
