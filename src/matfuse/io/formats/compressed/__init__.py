"""SystemDS's compressed format: its binary format, with blocks whose columns are coded in groups.

The groups' dictionaries are the same for all blocks above one another, so a tall matrix keeps them apart,
in `PATH.dict`. Blocks are decoded as they are read, and written plain, which the format also allows.
A compressed frame is a binary one.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from matfuse.io.description import Description
from matfuse.io.formats.binary import Binary, Entry, dictionaries_of, filled_blocks, matrix_block
from matfuse.io.formats.compressed import column_groups
from matfuse.values import Matrix

BLOCK_CLASS = "org.apache.sysds.runtime.compress.io.CompressedWriteBlock"
DICTIONARY_CLASS = "org.apache.sysds.runtime.compress.io.DictWritable"


class Compressed(Binary):
    signature = rb"SEQ\x06.[\w.]+MatrixIndexes.[\w.]+CompressedWriteBlock"
    also_opens = ("binary",)
    most_growth = float("inf")
    blocks = matrix_block.Wrapping(BLOCK_CLASS, b"\x01")

    def most_nonzeros(self, source: Description) -> float:
        """A few bytes may stand for a full block."""
        blocks = (block for piece in self.whole(source) for block in filled_blocks(source, piece))
        return sum(block.rows * block.cols for block in blocks) if source.nnz is None else source.nnz

    def matrix_decoder(self, source: Description) -> Callable[[Entry], Matrix | None]:
        records = dictionaries_of(source, (f"{DICTIONARY_CLASS}$K", DICTIONARY_CLASS))

        @cache
        def shared(block_col: int) -> list[column_groups.Dictionary]:
            return column_groups.dictionary_list(records(block_col))

        def decode(block: Entry) -> Matrix | None:
            if block.body.buffer[:1] == self.blocks.mark:
                return matrix_block.decode(block.body, block.rows, block.cols)
            block_col = block.col // source.block_size
            return column_groups.decode(block.body, block.rows, block.cols, lambda: shared(block_col))

        return decode


FORMAT = Compressed()
