"""Grouping a recipe's instructions into loops, and finding which values need a buffer between them."""

from __future__ import annotations

from functools import lru_cache

from matfuse.ops.core.reduce import Axis
from matfuse.plan.recipe import SCALAR_SPACE, Do, Recipe, Space

INPUTS = frozenset({Do.SCALAR, Do.TILE, Do.ROW, Do.WHOLE, Do.PATTERN, Do.STORED, Do.ZERO})


class Phases:
    """Cellwise work and its folds share a loop wherever they share a space; all else has its own."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.readers: list[list[int]] = [[] for _ in recipe]
        for at in range(len(recipe)):
            for source in self._sources(at):
                self.readers[source].append(at)
        self.loop_space = [self._loop_space(at) for at in range(len(recipe))]
        levels = self._levels()
        groups: dict[tuple[int, object], list[int]] = {}
        for at in sorted(range(len(recipe)), key=levels.__getitem__):
            if not (recipe[at].do in INPUTS or self.is_scalar_map(at)):
                groups.setdefault((levels[at], self.loop_space[at] or at), []).append(at)
        self.loops = list(groups.values())
        self.loop_of = {at: position for position, loop in enumerate(self.loops) for at in loop}
        self.outputs = [each.arguments[0] for each in recipe if each.do is Do.OUTPUT]
        self.buffered = [at for at in range(len(recipe)) if self._needs_scratch(at)]

    def is_scalar_map(self, at: int) -> bool:
        return self.recipe[at].do is Do.MAP and self.recipe[at].space == SCALAR_SPACE

    def is_total(self, at: int) -> bool:
        """Whether it is complete only after the last tile."""
        do, _, _, detail = self.recipe[at]
        return do is Do.ACCUMULATE or (do is Do.FOLD and detail.axis is not Axis.ROW)

    def is_merged(self, at: int) -> bool:
        pattern = self.recipe[at].space.pattern
        return pattern is not None and self.recipe[pattern].do is Do.MERGE

    def may_overwrite(self, tile: int, output: int) -> bool:
        """Whether an output can take an input's place: each cell is read before it is written."""
        if self.recipe[tile].space != self.recipe[output].space or self.is_total(output):
            return False
        writer = self.loop_of[output]
        last_read = max(self.loop_of[reader] for reader in self.readers[tile])
        return last_read < writer or (last_read == writer and self.recipe[output].do is Do.MAP)

    def _sources(self, at: int) -> tuple[int, ...]:
        _, space, arguments, _ = self.recipe[at]
        return arguments if space.pattern is None else (*arguments, space.pattern)

    def _loop_space(self, at: int) -> Space | None:
        do, space, arguments, detail = self.recipe[at]
        if do is Do.FOLD:
            cells = self.recipe[arguments[0]].space
            return cells if cells.pattern is None or detail.axis is Axis.ALL else None
        return space if do is Do.MAP and space != SCALAR_SPACE else None

    def _flows(self, source: int, reader: int) -> bool:
        """Whether the reader can take the value from a register."""
        return (
            self.recipe[source].do is Do.MAP
            and self.loop_space[source] == self.loop_space[reader] is not None
        )

    def _levels(self) -> list[int]:
        """Each instruction as early as it can be, but cellwise work no earlier than its first reader."""
        levels: list[int] = []
        for at, instruction in enumerate(self.recipe):
            after = [levels[source] + (not self._flows(source, at)) for source in self._sources(at)]
            is_given = instruction.do in INPUTS or self.is_scalar_map(at)
            levels.append(0 if is_given else max(after))
        for at in reversed(range(len(levels))):
            if all(self._flows(at, reader) for reader in self.readers[at]):
                levels[at] = min([levels[reader] for reader in self.readers[at]], default=levels[at])
        return levels

    def _needs_scratch(self, at: int) -> bool:
        if at not in self.loop_of or self.is_total(at) or self.recipe[at].do in (Do.OUTPUT, Do.MERGE):
            return False
        if at in self.outputs and not self.is_merged(at):
            return False  # it is written straight to the result
        return any(self.loop_of[reader] != self.loop_of[at] for reader in self.readers[at])


phases_of = lru_cache(maxsize=1024)(Phases)
