"""Compiling a nest for the types that its variables have had so far, when that pays."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping
from functools import cached_property, partial
from itertools import takewhile

from matfuse.backends.cpu import jit
from matfuse.backends.cpu.nest_state import State, tag_within, type_of
from matfuse.backends.reference.variables import Variables
from matfuse.compiler.context import Context
from matfuse.compiler.loop_scopes import LoopScope
from matfuse.compiler.nest import shaping
from matfuse.compiler.nest.inference import Inference, Observed, changed, used_by
from matfuse.compiler.nest.versions import Enclosing
from matfuse.ir import For, Function, Statement, While
from matfuse.ir.program import all_writes, count_nodes, mentions, walk, writes
from matfuse.loops import ir
from matfuse.loops.nest.control import LoweredNest
from matfuse.loops.nest.program import NUMBERS, Tag, Type, TypedNest, Types, all_joined
from matfuse.values import Sparse

SECONDS_PER_EXIT = 20e-6  # to hand a statement's variables to the interpreter and take them back
SECONDS_PER_STATEMENT = 30e-6  # of the loop IR, in LLVM
LARGEST_NEST = 4000  # nodes


class CompiledNest:
    def __init__(self, nest: TypedNest, lowered: LoweredNest, scope: LoopScope) -> None:
        self.nest, self.layout = nest, lowered.layout
        self.kernel, self._written = jit.compile_kernel(lowered.trusting), lowered.k
        self.assigned, self.used = lowered.assigned.top, used_by(nest.before)
        hoisted = [each for each in lowered.hoisted if self.layout.slots.keys() >= each.code.results.keys()]
        self.temporaries = [name for each in hoisted for name in each.code.results]
        # Those that no loop of the nest changes outlive a run, as in a `parfor`, which runs a task at a time.
        self.kept: dict[str, Type] = {}
        for code, loop, _ in hoisted:
            if loop is nest.loop or isinstance(loop, int):
                self.kept |= code.results
                scope.keep_temporaries(code.results, 1 + (loop if isinstance(loop, int) else 0))
        self.changed_variables = sorted(changed((nest.loop,)).union(self.kept))
        self._idle: list[State] = []

    @cached_property
    def checking_kernel(self) -> jit.Compiled:
        """Checks every tag. It goes on from where the other stopped, once a value has not fitted its type."""
        return jit.compile_kernel(self._written)

    def enter(self, variables: Variables, types: Types) -> State:
        try:
            state = self._idle.pop()
        except IndexError:
            state = State(self.layout, frozenset([*self.changed_variables, *self.temporaries]))
        state.load(self.nest.names, variables, types)
        state.load(self.kept, variables, self.kept)
        return state

    def leave(self, state: State, variables: Variables) -> None:
        for name in set(self.temporaries).difference(self.kept):
            variables.pop(name, None)
        state.unload(self.changed_variables, variables)
        state.clear()
        self._idle.append(state)


class NestCompiler:
    """Several threads may use it at once."""

    def __init__(
        self, context: Context, loop: For | While, functions: Mapping[str, Function], scope: LoopScope
    ) -> None:
        self.context, self.functions, self.scope = context, functions, scope
        self.loop = shaping.with_calls_inlined(loop, functions)
        self.names = sorted(mentions((loop,)) - writes(loop))
        self.is_eager = context.settings.level >= 3
        self.exit_seconds = 0 if self.is_eager else SECONDS_PER_EXIT
        self.compiled: CompiledNest | None = None
        self.price = 0.0  # of the last compilation, as estimated
        self.trips_to_repay: float | None = None  # if too few were the reason for the last refusal
        self._entry: Types = {}
        self._seen: dict[Statement, Types] = {}
        self._densities: dict[str, float] = {}
        self._is_cut = self._has_news = False
        self._lock = threading.Lock()

    def for_entry(self, variables: Variables, trips: float) -> CompiledNest | None:
        """Code that expects these variables, unless so many iterations would not repay it."""
        types = {name: found for name in self.names if (found := type_of(variables.get(name)))}
        with self._lock:
            self.trips_to_repay = None
            if (compiled := self.compiled) and all(
                tag_within(compiled.nest.top.get(name, {}), found) is not Tag.OTHER
                for name, found in types.items()
                if name in compiled.used
            ):
                return compiled
            if not trips:
                return None
            self._densities |= {
                name: x.density for name in self.names if isinstance(x := variables.get(name), Sparse)
            }
            types |= {
                name: _any_value(found) for name, found in types.items() if self.scope.will_change(name)
            }
            self._entry = all_joined(self._entry, types)
            return self._compile(trips)

    def observe(self, statement: Statement, types: Types) -> None:
        """What a statement gave when the interpreter ran it."""
        old = self._seen.get(statement, {})
        new = all_joined(old, {name: _any_value(found) for name, found in types.items() if found})
        if new != old:
            self._seen[statement], self._has_news = new, True

    def recompiled(self, lost: float) -> CompiledNest | None:
        """The latest code, which is new if failures have lost that much and more is known of the types."""
        with self._lock:
            if self._has_news and (self.is_eager or lost >= self.price):
                self._compile(None)
            return self.compiled

    def _compile(self, trips: float | None) -> CompiledNest | None:
        """With no `trips`, in the middle of a run, whatever it costs."""
        start, context, self._has_news = time.perf_counter(), self.context, False
        if count_nodes((self.loop,)) > LARGEST_NEST or not jit.is_available():
            return None
        inference = self._infer(trips)
        if not self._is_cut and self._cut(inference):
            inference = self._infer(trips)
        general = {name: _any_size(found) for name, found in self._entry.items()}
        if not inference.has_vectors and general != self._entry:
            self._entry = general
            inference = self._infer(trips)
        if self.compiled and trips is None and inference.after == self.compiled.nest.after:
            return None
        nest = inference.nest(context, self.scope.set_at_start)
        target = jit.target_named(context.settings.target)
        lowered = LoweredNest(nest, target, self.exit_seconds, context.observer.times_steps)
        self.price = SECONDS_PER_STATEMENT * sum(1 for _ in ir.walk(lowered.trusting.function.body))
        if not lowered.is_worthwhile(lowered.gain):
            return None
        if not self.is_eager and trips is not None and trips * lowered.gain.seconds < self.price:
            self.trips_to_repay = self.price / lowered.gain.seconds
            return None
        self.compiled = CompiledNest(nest, lowered, self.scope)
        context.observer.compiled("native loop", time.perf_counter() - start)
        context.observer.nested(lowered)
        return self.compiled

    def _cut(self, inference: Inference) -> bool:
        """Whether any block was. It is done only once, since a run may go on at its place in later code."""
        before, self._is_cut = self.loop, True
        after = shaping.replacing(before, partial(inference.cut, exit_seconds=self.exit_seconds))
        is_cut = len(list(walk((after,)))) > len(list(walk((before,))))
        self.loop = after if is_cut else before
        for scope in (self.scope, *self.scope.around):
            scope.assigned |= all_writes((self.loop,))  # temporaries, and the variables of inlined functions
        return is_cut

    def _infer(self, trips: float | None) -> Inference:
        inside = changed((self.loop,))
        untimed = enumerate(takewhile(lambda scope: not scope.is_timed, self.scope.around), 1)
        around = [Enclosing(depth, inside | scope.assigned, scope.trips) for depth, scope in untimed]
        known = Observed(self._entry, dict(self._seen), self._densities)
        return Inference(self.loop, known, self.functions, around[::-1], trips or self.scope.trips)


def _any_value(found: Type) -> Type:
    return {tag: (None,) if tag in NUMBERS else known for tag, known in found.items()}


def _any_size(found: Type) -> Type:
    """A side of 1 stays, since it lets an index be left out."""
    return _any_value(
        {tag: tuple([1 if size == 1 else None for size in known]) for tag, known in found.items()}
    )
