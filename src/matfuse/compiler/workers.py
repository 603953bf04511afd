"""One program's use of clusters. Nothing of `backends.distributed` is imported until a step may need it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from matfuse.plan import Fused, Step
from matfuse.support.errors import Span

if TYPE_CHECKING:
    from matfuse.backends.distributed.dispatch import Dispatcher


class Workers:
    def __init__(self) -> None:
        self.are_used = False

    def offload(self, step: Step, span: Span | None, local: Callable[..., Any]) -> Callable[..., Any]:
        """A function that decides at each run whether to call `local`, or to send the step to workers."""
        from matfuse.compiler import remote_steps

        dispatcher = partial(self._dispatcher, step, span)
        if isinstance(step, Fused):
            return remote_steps.fused(step, local, dispatcher)
        return remote_steps.operation(step, local, dispatcher)

    def drop_copies(self) -> None:
        """A run has ended, so its caller may now change the arrays of which workers have copies."""
        if self.are_used:
            from matfuse.backends.distributed import connection

            for cluster in list(connection.clusters.values()):
                cluster.sent.clear()

    def _dispatcher(self, step: Step, span: Span | None) -> Dispatcher:
        from matfuse.backends.distributed.dispatch import Dispatcher
        from matfuse.compiler.tasks import Task

        self.are_used = True
        return Dispatcher(Task, f"{step.title} at {span}" if span else step.title)
