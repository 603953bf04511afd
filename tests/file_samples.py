"""Seeded values for the tests of files, and plain forms to compare them in."""

import pickle
from pathlib import Path

import numpy as np

from matfuse import io
from matfuse.io.assembly import assemble
from matfuse.values import Scalar, Sparse, as_dense, best_storage
from matfuse.values.frame import Column, Frame
from matfuse.values.lists import DmlList

HARD_DOUBLES = [0.1, 1 / 3, 1e-3, 1e7, 9999999.999, 5e-324, 2.2250738585072014e-308, 1.7976931348623157e308]
HARD_DOUBLES += [-1.0, 1e23, 123456789012345680.0, np.inf, -np.inf, np.nan]
PLAIN_TEXTS = ["heron", "Zürich", "two words", "NA", "007", "1.50", "京都", "🦉"]
HARD_TEXTS = [*PLAIN_TEXTS, "a,b", "x;y|z", 'say "hi"', '"', "one\ntwo", "cr\r\nlf", " padded ", "\t", "#1"]


def random_matrix(random, most=40):
    shape = random.integers(1, most, 2)
    cells = random.integers(0, 2**64, shape, np.uint64).view(np.float64)
    cells = np.where(
        np.isnan(cells) | (random.random(shape) < 0.3), random.choice(HARD_DOUBLES, shape), cells
    )
    cells = np.where(random.random(shape) < 0.3, random.integers(1, 99, shape) / 4, cells)
    return best_storage(np.where(random.random(shape) < random.choice([0, 0.02, 0.2, 1]), cells, 0))


def random_frame(random, texts=HARD_TEXTS, most=30):
    rows = random.integers(1, most)
    choices = {
        "STRING": texts,
        "FP64": [*HARD_DOUBLES[:-1], 0.0],
        "FP32": [0.1, 8.0, 3.4e38, 1e-40, 16777216.0],
        "INT64": [0, -7, 2**63 - 1, -(2**63), 2**53 + 1],
        "INT32": [0, 12, 2**31 - 1, -(2**31)],
        "BOOLEAN": [True, False],
        "CHARACTER": ["a", "é", "7"],
    }

    def column(number):
        type = str(random.choice([*choices, "STRING", "STRING"]))
        cells = [*choices[type], None]
        name = f"{texts[random.integers(len(texts))].strip()}{number}"
        return Column.of(name, type, [cells[at] for at in random.integers(len(cells), size=rows)])

    return Frame(map(column, range(random.integers(1, 6))))


def frame(**columns):
    """From lists, each typed by its first cell that is not None."""
    types = {str: "STRING", float: "FP64", int: "INT64", bool: "BOOLEAN"}
    return Frame(
        Column.of(name, types[next((type(cell) for cell in cells if cell is not None), str)], cells)
        for name, cells in columns.items()
    )


def plain(value):
    """What `==` can compare exactly: a frame's names, types and cells, or a matrix's shape and bits."""
    if isinstance(value, DmlList):
        return value.names or None, list(map(plain, value))
    if isinstance(value, Frame):
        return [(column.name, column.type, column.cells.to_pylist()) for column in value.columns]
    if isinstance(value, Sparse | np.ndarray):
        cells = as_dense(value)
        return cells.shape, np.where(np.isnan(cells), np.nan, cells).astype(np.float64).tobytes()
    return type(value), value


def assert_sound(value):
    if isinstance(value, Frame):
        value.to_arrow().validate(full=True)
    elif isinstance(value, DmlList):
        for item in value:
            assert_sound(item)
    elif isinstance(value, Sparse):
        assert (np.diff(value.indptr) >= 0).all()
        assert ((np.diff(value.indices) > 0) | (np.diff(value.row_of_each()) > 0)).all()
        assert value.data.all()
        assert ((value.indices >= 0) & (value.indices < value.shape[1])).all()
    elif not isinstance(value, Scalar):
        assert (value.ndim, value.dtype, value.flags.c_contiguous) == (2, np.float64, True)


def read_content(content, name="f.csv", **parameters):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return io.read(name, parameters)


def read_in_pieces(path, size=None):
    """As workers would, with everything pickled on the way."""
    source = pickle.loads(pickle.dumps(io.describe(path)))
    pieces = io.pieces(source, size or 100 + source.rows * source.cols)
    assert size is None or len(pieces) > 1 or source.format == "hdf5"  # whose chunks may span all rows
    parts = [part for piece in pieces for part in io.read_piece(source, piece)]
    value, nonzeros, entries = assemble(source, pickle.loads(pickle.dumps(parts)))
    io.check_totals(source, value.shape[0], nonzeros, entries)
    return value
