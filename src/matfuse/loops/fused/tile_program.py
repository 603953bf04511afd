"""What a fused kernel does to each tile of rows: a short list of typed instructions, with no size in it.

A value lies in one of three spaces. It is a scalar; or dense, with a cell for every index of every row of
the tile; or it has one cell for each entry of a pattern, which lists some columns for each row.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from matfuse.ir.facts import FLOAT64, Dtype
from matfuse.ops.core.arithmetic import ADD
from matfuse.ops.core.map import Cellwise


class Opcode(Enum):
    # Inputs. `place` is a position among the kernel's inputs.
    SCALAR = auto()
    TILE = auto()  # the tile's rows of a dense tensor
    PACK = auto()  # the same of a view with any strides, copied into C order; `flipped` if a transpose
    PAD = auto()  # the same of a view that lies in a margin of zeros
    DECODE = auto()  # the same of a compressed matrix
    ROW = auto()  # a tensor of one row, the same for every row
    WHOLE = auto()  # all of a dense matrix, or if `flipped` of its transpose
    PATTERN = auto()  # where a sparse matrix's stored cells are, in the tile's rows
    STORED = auto()  # (pattern): their values
    ZERO = auto()
    # Arithmetic, in any space.
    # (operands...): `op`, which gives 0 for a zero at a position in `absorbing`, even beside NaN
    MAP = auto()
    FOLD = auto()  # (cells [, the scalar in the cells outside their pattern]), by `op`, over axis `place`
    MULTIPLY = auto()  # (A, whole B): A %*% B
    ACCUMULATE = auto()  # (A, B): adds t(A) %*% B to a total, or if `upper` only its upper triangle
    VIEW = auto()  # (dense): each row under the offset and strides that start at `place` among the kernel's
    # From one space to another.
    MERGE = auto()  # (pattern, pattern): their union
    PLACE = auto()  # (cells of side `place` of a merge), and zero elsewhere in the union
    LOOK_UP = auto()  # (cells of another pattern), zero where they have none
    SAMPLE = auto()  # (dense, or a row) at a pattern
    DOTS = auto()  # (dense U, whole V): U %*% t(V) at a pattern
    SPREAD = auto()  # (cells of a pattern), as dense
    OUTPUT = auto()  # (value)


class Over(Enum):
    """Which axis a fold takes. The first is the one that is tiled, and vectors run along the last."""

    ALL = auto()
    FIRST = auto()
    MIDDLE = auto()
    LAST = auto()


class Space(NamedTuple):
    """Sizes are positions among the kernel's distinct widths, of which the first is always 1."""

    axes: tuple[int, ...] = ()  # the size of each axis but the first; none for a scalar
    width: int = 0  # their product: the cells in a row
    pattern: int | None = None  # the instruction that gives the pattern


SCALAR_SPACE = Space()


class Instruction(NamedTuple):
    opcode: Opcode
    space: Space
    dtype: Dtype = FLOAT64
    arguments: tuple[int, ...] = ()  # earlier instructions
    # Attributes, which the opcodes explain.
    place: int = 0
    op: Cellwise = ADD
    absorbing: tuple[int, ...] = ()
    over: Over | None = None
    flipped: bool = False
    upper: bool = False


TileProgram = tuple[Instruction, ...]

COPIES_INPUT = frozenset({Opcode.PACK, Opcode.PAD, Opcode.DECODE})
READS_INPUT = COPIES_INPUT | {Opcode.SCALAR, Opcode.TILE, Opcode.ROW, Opcode.WHOLE, Opcode.PATTERN}


def program_text(program: TileProgram, input_names: list[str]) -> str:
    """A line for each instruction, with the dtype and the space of its value."""
    lines = []
    for at, each in enumerate(program):
        words = [each.opcode.name.lower(), *[each.op.name] * (each.opcode in (Opcode.MAP, Opcode.FOLD))]
        words += [each.over.name.lower()] if each.over else []
        words += [input_names[each.place] + "'" * each.flipped] if each.opcode in READS_INPUT else []
        text = " ".join(words + [f"%{argument}" for argument in each.arguments])
        widths = ", ".join(f"w{axis}" if axis else "1" for axis in each.space.axes)
        space = (
            f" at %{each.space.pattern}" if each.space.pattern is not None else f" [{widths}]" * bool(widths)
        )
        lines.append(text if each.opcode is Opcode.OUTPUT else f"%{at} = {text} : {each.dtype}{space}")
    return "\n".join(lines)
