"""A graph that is ready to run under some settings."""

from __future__ import annotations

from matfuse.api import options
from matfuse.backends.cpu.blas import blas_threads
from matfuse.backends.reference.variables import Runner, Variables
from matfuse.compiler.blocks import MISSES_THAT_MEAN_CHANGE, BlockRunner
from matfuse.compiler.context import Context
from matfuse.compiler.observer import Observer
from matfuse.compiler.workers import Workers
from matfuse.ir import Graph
from matfuse.ir.flat import FlatGraph
from matfuse.support.settings import IN_FORCE, Settings, machine_cores


class Executable:
    """It keeps what it compiles, and several threads may use it at once."""

    def __init__(self, flat: FlatGraph, settings: Settings) -> None:
        self.settings, self.outputs, self.workers = settings, list(dict(flat.outputs)), Workers()
        context = Context(settings, Observer(), options.LEDGER, self.workers.offload)
        self._block = BlockRunner(context, Graph.of(flat), frozenset(), None)  # callers keep their inputs
        self.guarded: Runner = self._block.run if settings.level else self._block.run_as_written
        self._limits_blas = settings.threads != machine_cores()

    def run(self, runner: Runner, variables: Variables, is_tiny: bool) -> None:
        """`is_tiny` work needs no limit on BLAS, which takes 30 microseconds to set."""
        token = IN_FORCE.set(self.settings)
        try:
            if self._limits_blas and not is_tiny:
                with blas_threads(self.settings.threads):
                    runner(variables)
            else:
                runner(variables)
        finally:
            IN_FORCE.reset(token)
            if self.workers.are_used:
                self.workers.drop_copies()

    def unguarded(self, variables: Variables) -> Runner:
        """What runs any dense tensors and scalars of these shapes and types, with no check if that can be."""
        cache = self._block.cache
        if cache is None or cache.constants:
            return self.guarded
        return cache.runners.get(cache.guards(variables), self.guarded)

    @property
    def has_stopped_specialising(self) -> bool:
        """Whether it has met so many shapes that it runs cheap ones as written."""
        cache = self._block.cache
        return bool(self._block.cheap_with and cache and cache.misses >= MISSES_THAT_MEAN_CHANGE)
