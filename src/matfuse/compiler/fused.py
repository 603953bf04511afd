"""A fused step: unfused until compiling it pays, and whenever its kernel does not apply.

Most steps never repay a kernel, so they are not lowered, and nothing that makes one is imported, until then.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from matfuse.backends.reference.codegen import Bound, Redirect
from matfuse.backends.reference.unfused import Unfused
from matfuse.compiler.context import Context
from matfuse.compiler.payback import Account, has_loaded_llvm
from matfuse.plan import Fused, cost
from matfuse.support import settings
from matfuse.values import as_dense

if TYPE_CHECKING:
    from matfuse.backends.cpu.fused.launch import Launcher
    from matfuse.loops.fused.lowering import Condition, Lowered
    from matfuse.loops.ir import Target

SECONDS_TO_COMPILE = 0.008
SECONDS_PER_NODE = 0.002
SECONDS_TO_PREPARE = 0.0002  # a launch of a kernel that exists
SMALLEST_REUSED_BYTES = 1 << 16


class FusedStep:
    def __init__(
        self, step: Fused, unfused: Callable[[], Unfused], context: Context, expected_runs: float
    ) -> None:
        self.step, self.unfused = step, cache(unfused)
        self.observer, self.ledger = context.observer, context.ledger
        self.runs_ahead = expected_runs
        self.launcher: Launcher | None = None
        self.unrolled: Callable[..., tuple[Any, ...]] | None = None
        self.callers: list[Redirect] = []
        self.conditions = self._lowered.conditions if any(node.facts.sparse for node in step.nodes) else []
        # If a result cannot fit, the reference may find it sparse, or else says so.
        fits = max(node.facts.bytes for node in step.outputs) <= settings.machine_memory()
        self.can_compile = fits and all(node.facts.dtype.kind != "c" for node in (*step.inputs, *step.nodes))

    def bound(self, dying: Sequence[bool]) -> Bound:
        reuse = self._reusable(dying)
        if reuse is None:
            return Bound(self.run, callers=self.callers)
        return Bound(self.run, lambda *values: self.run(*values, reuse=reuse), reuse[0], callers=self.callers)

    def run(self, *values: Any, reuse: tuple[int, int] | None = None) -> tuple[Any, ...]:
        keeps_zeros = not self.conditions or all(_holds(each, values) for each in self.conditions)
        launcher = keeps_zeros and (self.launcher or self._compile_if_it_pays())
        if self.unrolled and not reuse:
            return self.unrolled(*values)
        if launcher and (outputs := launcher(values, reuse)):
            return tuple(outputs)
        return self.unfused().run(values, keeps_zeros)

    def _compile_if_it_pays(self) -> Launcher | None:
        if not self.can_compile:
            return None
        if not (self._account.repays(self._saving * self.runs_ahead) and _can_run_kernels()):
            self._account.lose(self._saving)
            self.runs_ahead = max(self.runs_ahead - 1, 1)
            return None
        from matfuse.backends.cpu.fused.launch import Launcher

        compiled = partial(self.observer.compiled, self.step.title)
        launcher = self.launcher = Launcher(self.step, self._lowered, _target(), compiled)
        if not self.conditions and (unrolled := launcher.unrolled()):
            self.unrolled = unrolled
            for redirect in self.callers:
                redirect(unrolled)
        return launcher

    @cached_property
    def _lowered(self) -> Lowered:
        from matfuse.loops.fused.lowering import lower

        return lower(self.step)

    @cached_property
    def _account(self) -> Account:
        if settings.current().level >= 3:
            return self.ledger.account(0)
        if has_loaded_llvm():
            from matfuse.backends.cpu.fused.compiled import is_compiled

            if is_compiled(self._lowered.program, self._lowered.widths, _target()):
                return self.ledger.account(SECONDS_TO_PREPARE)
        # One kernel takes any number of rows, so plans for other numbers share the bill.
        nodes = self.step.nodes
        work = [(node.op.name, node.facts.dtype, node.facts.sparse, node.shape[1:]) for node in nodes]
        widths = [node.shape[1:] for node in self.step.inputs]
        return self.ledger.shared_account(
            (*work, *widths), SECONDS_TO_COMPILE + SECONDS_PER_NODE * len(nodes)
        )

    @cached_property
    def _saving(self) -> float:
        return max(cost.unfused_seconds(self.step.nodes, self.step.outputs) - self.step.seconds, 0)

    def _reusable(self, dying: Sequence[bool]) -> tuple[int, int] | None:
        """The largest dead input whose memory an output can take, and that output."""
        sizes = [node.facts.bytes * is_dying for node, is_dying in zip(self.step.inputs, dying)]
        if max(sizes) < SMALLEST_REUSED_BYTES:
            return None
        from matfuse.loops.fused.phases import phases_of
        from matfuse.loops.fused.tile_program import Opcode

        phases = phases_of(self._lowered.program)
        pairs = [
            (instruction.place, position)
            for at, instruction in enumerate(phases.program)
            if instruction.opcode is Opcode.TILE and dying[instruction.place]
            for position, output in enumerate(phases.outputs)
            if phases.may_overwrite(at, output)
        ]
        return max(pairs, key=lambda pair: sizes[pair[0]], default=None)


def _can_run_kernels() -> bool:
    from matfuse.backends.cpu import jit

    return jit.is_available()


def _target() -> Target:
    from matfuse.backends.cpu import jit

    return jit.target_named(settings.current().target)


def _holds(condition: Condition, values: Sequence[Any]) -> bool:
    cells = [condition.dtype.type(0) if at is None else as_dense(values[at]) for at in condition.operands]
    return not np.any(condition.op.on_arrays(*condition.op.converted(cells)))
