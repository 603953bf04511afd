"""HDF5 as h5py and pandas write it, and ours as h5py reads it."""

import gzip
import pickle
import re
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from file_samples import plain, read_in_pieces
from support import dml_values

from matfuse import io
from matfuse.support.errors import ArgumentError, FileError, LimitError

X = np.arange(600.0).reshape(100, 6) % 97
TABLE = np.array([[1.5, 1, 4, 7, 1], [np.nan, 2, 5, 8, 0], [3, 3, 6, 9, 1]])  # doubles, ints, singles, flags


def store(path="f.h5", **datasets):
    with h5py.File(path, "w") as file:
        for name, data in datasets.items():
            file[name] = data


@pytest.fixture
def from_pandas():
    Path("f.h5").write_bytes(gzip.decompress((Path(__file__).parent / "data" / "pandas.h5.gz").read_bytes()))


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "f4"},
        {"dtype": ">i2", "chunks": (7, 2)},
        {"dtype": "u8", "compression": "gzip", "shuffle": True, "fletcher32": True},
        {"dtype": "f2", "compression": "lzf", "chunks": (100, 1), "maxshape": (None, 6)},
    ],
)
def test_types_chunks_and_filters(options, short_stretches):
    with h5py.File("unnamed", "w", libver="latest") as file:
        file.create_dataset("in/a/group", data=X, **options).attrs["unit"] = "m"
    assert plain(io.read("unnamed")) == plain(read_in_pieces("unnamed", 500)) == plain(X)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (X[:, 0], X[:, :1]),
        (X.reshape(100, 2, 3), X),
        (X > 50, 1.0 * (X > 50)),
        (7, np.array([[7.0]])),
        (np.array([(1, (2.5, 3))], [("n", "i1"), ("pair", "f8", 2)]), np.array([[1, 2.5, 3]])),
        (np.empty(0), np.empty((0, 1))),
    ],
    ids=["vector", "tensor", "booleans", "scalar", "records", "empty"],
)
def test_a_row_is_all_the_cells_with_one_first_index(data, expected):
    store(d=data)
    assert plain(io.read("f.h5")) == plain(expected)


def test_a_dataset_is_chosen_by_name():
    store(**{"train/X": X, "train/y": X[:, 1]})
    found = dml_values(
        'X = read("f.h5", dataset="train/X"); y = read("f.h5", dataset="/train/y")', {}, ["X", "y"]
    )
    assert (plain(found["X"]), plain(found["y"])) == (plain(X), plain(X[:, 1:2]))


@pytest.mark.parametrize(
    ("datasets", "parameters", "message"),
    [
        ({"a": X, "g/b": X}, {}, 'holds 2 datasets: a, g/b\nhint: say dataset="a"'),
        ({"weights": X}, {"dataset": "weigths"}, "did you mean `weights`"),
        ({"g/b": X}, {"dataset": "g"}, "the file holds g/b"),
        ({}, {}, "holds no dataset"),
        ({"a": ["one", "two"]}, {}, "holds text or objects, not real numbers"),
        ({"a": X * 1j}, {}, "holds complex128, not real numbers"),
        ({"a": h5py.Empty("f8")}, {}, "has no cells in this file"),
        ({"a": X}, {"rows": 99}, "has 100 rows, but the call of `read` says 99"),
        ({"a": X}, {"data_type": "frame"}, "holds matrices, not frames"),
    ],
)
def test_mistakes(datasets, parameters, message):
    store(**datasets)
    with pytest.raises(FileError, match=re.escape(message)):
        io.read("f.h5", parameters)


def test_cells_in_another_file_are_refused_since_hdf5_gives_zeros_if_that_is_gone():
    layout = h5py.VirtualLayout(X.shape, "f8")
    layout[:] = h5py.VirtualSource("gone.h5", "d", X.shape)
    with h5py.File("f.h5", "w") as file:
        file.create_virtual_dataset("d", layout)
    with pytest.raises(FileError, match="has no cells in this file"):
        io.read("f.h5")


def test_a_file_that_is_cut_short_or_has_a_damaged_chunk():
    with h5py.File("f.h5", "w") as file:
        start = file.create_dataset("d", data=X, compression="gzip").id.get_chunk_info(0).byte_offset
    content = Path("f.h5").read_bytes()
    for damaged in (
        content[:-1],
        content[:500],
        b"",
        content[: start + 9] + bytes(9) + content[start + 18 :],
    ):
        Path("f.h5").write_bytes(damaged)
        with pytest.raises(FileError, match="cannot read it as HDF5"):
            io.read("f.h5")


def test_a_small_file_with_a_vast_dataset():
    with h5py.File("f.h5", "w") as file:
        file.create_dataset("d", (10**9, 10**4), "f8", chunks=(10, 10**4), fillvalue=1)
    assert io.memory_for("f.h5", {}, room=1e12) == 2 * 8e13
    with pytest.raises(LimitError, match="needs"):
        io.read("f.h5")


@pytest.mark.parametrize(
    ("key", "columns"),
    [("fixed", range(5)), ("zipped", range(5)), ("table", range(5)), ("series", [0]), ("indexed", [0, 2, 4])],
)
def test_a_table_from_pandas_keeps_the_order_of_its_columns(from_pandas, key, columns):
    assert plain(io.read("f.h5", {"dataset": key})) == plain(TABLE[:, columns])


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (None, "9 datasets: blosc, categories, dates, empty, fixed, indexed"),
        ("dates", "holds more than numbers"),
        ("categories", "column `s` of /categories is not of numbers"),
        ("blosc", "packed with blosc"),
        ("empty", "is empty"),
    ],
)
def test_tables_from_pandas_that_are_no_matrix(from_pandas, key, message):
    with pytest.raises(FileError, match=message):
        io.read("f.h5", {"dataset": key})


def test_a_pickle_calls_nothing(from_pandas):
    class Call:
        def __reduce__(self):
            return open, ("made", "w")

    with h5py.File("f.h5", "a") as file:
        file["table"].attrs["non_index_axes"] = np.bytes_(pickle.dumps(Call(), 0))
    with pytest.raises(FileError, match="never loaded"):
        io.read("f.h5", {"dataset": "table"})
    assert not Path("made").exists()


def test_h5py_reads_and_extends_what_we_write():
    dml_values('write(X, "f.h5", dataset="fit/X")', {"X": X})
    with h5py.File("f.h5", "a") as file:
        file["fit/more"] = X + 1
    with h5py.File("f.h5") as file:
        assert (plain(file["fit/X"][()]), plain(file["fit/more"][()])) == (plain(X), plain(X + 1))
    with pytest.raises(ArgumentError, match="the name of a dataset"):
        io.write(X, "f.h5", {"dataset": "/"})


def test_without_h5py(monkeypatch):
    store(d=X)
    monkeypatch.setitem(sys.modules, "h5py", None)
    for attempt in (lambda: io.read("f.h5"), lambda: io.write(X, "f.h5")):
        with pytest.raises(FileError, match=re.escape("pip install 'matfuse[hdf5]'")):
            attempt()
