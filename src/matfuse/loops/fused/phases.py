"""Grouping a program's instructions into loops, and finding which values need a buffer between them."""

from __future__ import annotations

from functools import lru_cache

from matfuse.loops.fused.tile_program import (
    COPIES_INPUT,
    READS_INPUT,
    SCALAR_SPACE,
    Opcode,
    Over,
    Space,
    TileProgram,
)

INPUTS = READS_INPUT - COPIES_INPUT | {Opcode.STORED, Opcode.ZERO}  # these need no loop


class Phases:
    """Maps and their folds share a loop wherever they share a space; all else has its own."""

    def __init__(self, program: TileProgram) -> None:
        self.program = program
        self.readers: list[list[int]] = [[] for _ in program]
        for at in range(len(program)):
            for source in self._sources(at):
                self.readers[source].append(at)
        self.loop_space = [self._loop_space(at) for at in range(len(program))]
        levels = self._levels()
        groups: dict[tuple[int, object], list[int]] = {}
        for at in sorted(range(len(program)), key=levels.__getitem__):
            if not (program[at].opcode in INPUTS or self.is_scalar_map(at)):
                groups.setdefault((levels[at], self.loop_space[at] or at), []).append(at)
        self.loops = list(groups.values())
        self.loop_of = {at: position for position, loop in enumerate(self.loops) for at in loop}
        self.outputs = [each.arguments[0] for each in program if each.opcode is Opcode.OUTPUT]
        self.buffered = [at for at in range(len(program)) if self._needs_scratch(at)]

    def is_scalar_map(self, at: int) -> bool:
        return self.program[at].opcode is Opcode.MAP and self.program[at].space == SCALAR_SPACE

    def is_total(self, at: int) -> bool:
        """Whether it is complete only after the last tile."""
        return self.program[at].opcode is Opcode.ACCUMULATE or self.program[at].over in (Over.ALL, Over.FIRST)

    def is_merged(self, at: int) -> bool:
        pattern = self.program[at].space.pattern
        return pattern is not None and self.program[pattern].opcode is Opcode.MERGE

    def may_overwrite(self, tile: int, output: int) -> bool:
        """Whether an output can take an input's place: each cell is read before it is written."""
        old, new = self.program[tile], self.program[output]
        if (old.space, old.dtype) != (new.space, new.dtype) or self.is_total(output):
            return False
        writer = self.loop_of[output]
        last_read = max(self.loop_of[reader] for reader in self.readers[tile])
        return last_read < writer or (last_read == writer and self.program[output].opcode is Opcode.MAP)

    def _sources(self, at: int) -> tuple[int, ...]:
        space, arguments = self.program[at].space, self.program[at].arguments
        return arguments if space.pattern is None else (*arguments, space.pattern)

    def _loop_space(self, at: int) -> Space | None:
        instruction = self.program[at]
        if instruction.over not in (None, Over.MIDDLE):
            cells = self.program[instruction.arguments[0]].space
            return cells if cells.pattern is None or instruction.over is Over.ALL else None
        return instruction.space if instruction.opcode is Opcode.MAP and not self.is_scalar_map(at) else None

    def _flows(self, source: int, reader: int) -> bool:
        """Whether the reader can take the value from a register."""
        return (
            self.program[source].opcode is Opcode.MAP
            and self.loop_space[source] == self.loop_space[reader] is not None
        )

    def _levels(self) -> list[int]:
        """Each instruction as early as it can be, but a map no earlier than its first reader."""
        levels: list[int] = []
        for at, instruction in enumerate(self.program):
            after = [levels[source] + (not self._flows(source, at)) for source in self._sources(at)]
            is_given = instruction.opcode in INPUTS or self.is_scalar_map(at)
            levels.append(0 if is_given else max(after, default=0))
        for at in reversed(range(len(levels))):
            if all(self._flows(at, reader) for reader in self.readers[at]):
                levels[at] = min([levels[reader] for reader in self.readers[at]], default=levels[at])
        return levels

    def _needs_scratch(self, at: int) -> bool:
        if (
            at not in self.loop_of
            or self.is_total(at)
            or self.program[at].opcode in (Opcode.OUTPUT, Opcode.MERGE)
        ):
            return False
        if at in self.outputs and not self.is_merged(at):
            return False  # it is written straight to the result
        return any(self.loop_of[reader] != self.loop_of[at] for reader in self.readers[at])


phases_of = lru_cache(maxsize=1024)(Phases)
