"""What is written is read back exactly: whole, in pieces, and from parts."""

import gzip
import os
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse
from file_samples import (
    HARD_DOUBLES,
    HARD_TEXTS,
    PLAIN_TEXTS,
    assert_sound,
    frame,
    plain,
    random_frame,
    random_matrix,
    read_content,
    read_in_pieces,
)

from matfuse import io
from matfuse.io import progress
from matfuse.ops.library.frames.transforms import TRANSFORM_ENCODE
from matfuse.support import settings
from matfuse.values import Sparse, as_dense, count_nonzeros
from matfuse.values.frame import Frame, default_names
from matfuse.values.frame_cells import format_doubles
from matfuse.values.text import format_double

MATRIX_FILES = {
    "x.csv": {},
    "x.tsv": {"header": True, "sparse": True},
    "spaces.csv": {"sep": " ", "sparse": True},
    "long.csv": {"sep": "::", "header": True},
    "x.csv.gz": {"sep": ";"},
    "x.ijv": {},
    "x.ijv.gz": {},
    "x.mtx": {},
    "x.mtx.gz": {},
    "x.libsvm": {"sep": " "},
    "odd.libsvm": {"sep": ";", "indSep": "="},
    "x.bin": {"format": "binary"},
    "x.parquet": {},
    "x.npy": {},
    "x.npz": {},
    "x.cla": {"format": "compressed"},
    "x.h5": {},
    "named.h5": {"dataset": "deep/in/groups/" + "Zürich" * 500},
    "x.jsonl": {},
}
FRAME_FILES = {
    "f.csv": {"header": True},
    "bare.csv": {},
    "f.tsv.gz": {"header": True},
    "long.csv": {"header": True, "sep": "§§"},
    "f.ijv": {},
    "f.bin": {"format": "binary"},
    "f.parquet": {},
    "f.jsonl.gz": {},
}


@pytest.mark.parametrize("path", MATRIX_FILES)
def test_matrices_keep_every_bit(path, short_stretches, either_parser):
    for seed in range(6):
        matrix = random_matrix(np.random.default_rng(seed))
        io.write(matrix, path, MATRIX_FILES[path])
        back = io.read(path)
        assert plain(back) == plain(matrix)
        assert type(back) is type(matrix)
        assert isinstance(back, Sparse) or (back.flags.c_contiguous and back.flags.writeable)
        assert plain(read_in_pieces(path)) == plain(matrix)


@pytest.mark.parametrize("path", FRAME_FILES)
def test_frames_keep_their_cells_and_types(path, short_stretches, either_parser):
    for seed in range(12):
        table = random_frame(np.random.default_rng(seed), PLAIN_TEXTS if path == "f.ijv" else HARD_TEXTS)
        io.write(table, path, FRAME_FILES[path])
        expected = table.named(default_names(table.shape[1])) if path in ("bare.csv", "f.ijv") else table
        assert plain(io.read(path)) == plain(expected)
        assert plain(read_in_pieces(path)) == plain(expected)


@pytest.mark.parametrize("path", ["x.csv", "x.bin", "x.parquet", "x.npy", "x.cla", "x.h5", "x.jsonl"])
def test_a_negative_zero_keeps_its_sign(path):
    matrix = np.zeros((50, 50))
    matrix[3, 4] = -0.0
    io.write(matrix, path, MATRIX_FILES[path])
    assert plain(io.read(path)) == plain(matrix)


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (1, 1), (3, 1)])
@pytest.mark.parametrize(
    "path",
    ["x.csv", "x.tsv", "x.ijv", "x.mtx", "x.bin", "x.parquet", "x.npy", "x.npz", "x.cla", "x.h5", "x.jsonl"],
)
def test_empty_and_zero_matrices(path, shape):
    io.write(np.zeros(shape), path, MATRIX_FILES[path])
    assert plain(io.read(path)) == plain(np.zeros(shape))


@pytest.mark.parametrize("path", FRAME_FILES)
def test_a_frame_with_no_rows(path):
    io.write(frame(C1=["a"], C2=[1]).row_range(0, 0), path, FRAME_FILES[path])
    assert plain(io.read(path)) == [("C1", "STRING", []), ("C2", "INT64", [])]


@pytest.mark.parametrize("path", ["x.ijv", "x.mtx", "x.libsvm", "x.bin", "x.npz"])
def test_a_sparse_matrix_of_more_cells_than_32_bits_count(path):
    rows, cols = np.array([0, 1500, 2999]), np.array([3_000_000_000, 7, 2**33 - 1])
    io.write(Sparse.from_cells((3000, 2**33), rows, cols, np.array([1.5, -2, 3])), path, MATRIX_FILES[path])
    back = io.read(path)
    assert back.shape == (3000, 2**33)
    assert (back.row_of_each().tolist(), back.indices.tolist()) == (rows.tolist(), cols.tolist())
    assert back.data.tolist() == [1.5, -2, 3]


@pytest.mark.parametrize("path", [path for path in MATRIX_FILES if path != "x.npz"])
def test_a_matrix_written_in_parts(path):
    matrix = np.random.default_rng(0).integers(-1, 3, (2300, 3)) / 4
    target = io.plan_write(path, MATRIX_FILES[path], matrix.shape, nonzeros=count_nonzeros(matrix))
    assert 1000 % io.part_rows_multiple(target) == 0
    with io.writing_parts(target) as folder:
        for number in (2, 0, 1, 0):
            io.write_part(matrix[1000 * number :][:1000], folder, target, number, 1000 * number)
    assert os.path.isfile(path) if path.endswith(".h5") else len(os.listdir(path)) == 3
    assert plain(io.read(path)) == plain(matrix)


@pytest.mark.parametrize("path", FRAME_FILES)
def test_a_frame_written_in_parts(path):
    table = frame(C1=[f"row {n}" for n in range(1200)], C2=[n if n % 7 else None for n in range(1200)])
    target = io.plan_write(path, FRAME_FILES[path], table.shape, schema=tuple(table.types))
    with io.writing_parts(target) as folder:
        for number in (0, 1):
            io.write_part(
                table.row_range(1000 * number, 1000 * number + 1000), folder, target, number, 1000 * number
            )
    assert plain(io.read(path)) == plain(table)


@pytest.mark.parametrize("value", [0, -(2**63), 0.1, 1e-300, -np.inf, True, False, "", "a b\n", " é\r\n京"])
def test_scalars(value):
    io.write(value, "s")
    assert plain(io.read("s")) == plain(value)


def test_doubles_are_written_as_they_print():
    bits = np.random.default_rng(0).integers(0, 2**64, 5000, np.uint64)
    powers = np.array([float(f"1e{power}") for power in range(-323, 309)])
    numbers = np.concatenate(
        [bits.view(np.float64), HARD_DOUBLES, powers, np.nextafter(powers, 0), [0.0, -0.0]]
    )
    assert format_doubles(numbers).to_pylist() == list(map(format_double, numbers.tolist()))


@pytest.mark.parametrize(
    ("parameters", "text"),
    [
        ({"format": "csv"}, "1.0,0,2.5\n0,0,0\n"),
        ({"format": "csv", "header": True, "sparse": True}, "C1,C2,C3\n1.0,,2.5\n,,\n"),
        ({}, "1 1 1.0\n1 3 2.5\n"),
        ({"format": "mm"}, "%%MatrixMarket matrix coordinate real general\n2 3 2\n1 1 1.0\n1 3 2.5\n"),
        ({"format": "libsvm"}, "2.5,1:1.0\n0.0\n"),
    ],
)
def test_the_text_that_is_written(parameters, text):
    io.write(np.array([[1, 0, 2.5], [0, 0, 0]]), "x", parameters)
    assert Path("x").read_text() == text


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
@pytest.mark.parametrize("storage", [np.asarray, scipy.sparse.csc_array])
def test_matrix_market_from_scipy(storage, symmetry):
    half = np.tril(np.random.default_rng(0).integers(0, 3, (6, 6)) / 4)
    matrix = half + {"general": 0, "symmetric": 1, "skew-symmetric": -1}[symmetry] * half.T
    scipy.io.mmwrite("x.mtx", storage(matrix), symmetry=symmetry)
    assert plain(io.read("x.mtx")) == plain(matrix)


@pytest.mark.parametrize("order", ["csr", "csc", "coo"])
def test_sparse_matrix_market_in_any_order(order, short_stretches):
    random = np.random.default_rng(0)
    rows, cols = np.divmod(random.choice(90 * 40, 300, replace=False), 40)
    cells = scipy.sparse.coo_array((random.integers(0, 9, 300) / 4, (rows, cols)), (90, 40))
    scipy.io.mmwrite("x.mtx", cells.asformat(order))
    found = io.read("x.mtx")
    assert isinstance(found, Sparse)
    assert_sound(found)
    assert plain(found) == plain(cells.toarray())


def test_files_from_numpy_scipy_and_arrow_are_known_by_their_content():
    matrix = np.arange(12).reshape(3, 4) % 5
    np.save("fortran.npy", np.asfortranarray(matrix.astype(">i2")))
    np.savez_compressed("one.npz", anything=matrix)
    for layout in ("csr", "csc", "coo", "bsr", "dia"):
        scipy.sparse.save_npz(f"{layout}.npz", scipy.sparse.coo_array(matrix).asformat(layout))
    np.savetxt("numpy.txt", matrix, header="made by savetxt")
    pq.write_table(pa.table(list(matrix.T), list("abcd")), "arrow.parquet", row_group_size=2)
    Path("zipped.gz").write_bytes(gzip.compress(Path("numpy.txt").read_bytes()))
    for name in os.listdir():
        os.rename(name, "data")
        assert plain(io.read("data")) == plain(matrix.astype(float)), name


def test_numpy_scipy_and_arrow_read_ours():
    matrix = np.arange(12.0).reshape(3, 4) % 5 / 3
    for name in ("x.npy", "x.npz", "x.mtx", "x.parquet", "x.csv.gz"):
        io.write(matrix, name)
    sparse = scipy.sparse.load_npz("x.npz"), scipy.io.mmread("x.mtx")
    others = [np.load("x.npy"), np.loadtxt("x.csv.gz", delimiter=","), *(each.toarray() for each in sparse)]
    for other in [*others, np.column_stack(pq.read_table("x.parquet").columns)]:
        assert np.array_equal(other, matrix)


def test_parquet_with_text_is_a_frame_whose_other_types_convert():
    table = {"kind": pa.array(["a", None]).dictionary_encode(), "day": pa.array([0, 1], pa.date32())}
    pq.write_table(pa.table(table | {"n": pa.array([1, 2], pa.uint8())}), "t.parquet")
    assert plain(io.read("t.parquet")) == [
        ("kind", "STRING", ["a", None]),
        ("day", "STRING", ["1970-01-01", "1970-01-02"]),
        ("n", "INT32", [1, 2]),
    ]


@pytest.mark.parametrize("path", [path for path in FRAME_FILES if "jsonl" not in path])
def test_a_fitted_transform_keeps_what_it_noted(path):
    rows = frame(C1=["x", None, "y", "y"], C2=[1.0, 2.0, None, 6.0])
    spec = "{recode: [C1], impute: [{name: C1, method: global_mode}, {name: C2, method: global_mean}]}"
    io.write(TRANSFORM_ENCODE(rows, spec)[1], path, {"format": "binary"} if path == "x.bin" else {})
    assert [(c.distinct, c.imputed) for c in io.read(path).columns] == [(2, "y"), (-1, "3.0")]


def test_matrix_market_of_unsigned_integers():
    scipy.io.mmwrite("x.mtx", np.array([[1, 2**40]], np.uint64))
    assert plain(io.read("x.mtx")) == plain(np.array([[1.0, 2**40]]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("path", "save"), [("x.npy", np.save), ("x.npz", np.savez)])
def test_a_signalling_nan_is_read_quietly(path, save):
    save(path, np.array([0x7F800001], np.uint32).view(np.float32))
    assert plain(io.read(path)) == plain(np.array([[np.nan]]))


def test_a_file_with_the_longest_name():
    assert plain(read_content("1,2\n", "n" * 250)) == plain(np.array([[1.0, 2]]))


def test_a_vector_is_a_column():
    np.save("v.npy", np.arange(3))
    assert as_dense(io.read("v.npy")).tolist() == [[0], [1], [2]]


def test_a_pipe_is_read_and_written():
    reading, writing = os.pipe()
    io.write(np.eye(2), f"/dev/fd/{writing}", {"format": "csv"})
    os.close(writing)
    assert plain(io.read(f"/dev/fd/{reading}")) == plain(np.eye(2))
    os.close(reading)


def test_a_read_reports_its_progress(short_stretches, monkeypatch):
    reports = []
    monkeypatch.setattr(progress, "listener", lambda *report: reports.append(report))
    io.write(np.ones((500, 3)), "x.csv")
    io.read("x.csv")
    done = [done for _, done, _ in reports]
    assert len(set(done)) > 10
    assert done == sorted(done)
    assert reports[-1] == ("x.csv", 6000, 6000)


def test_a_pickled_slice_of_a_frame_is_small():
    table = frame(a=[f"cell {n}" for n in range(10_000)]).row_range(5, 7)
    assert len(pickle.dumps(table)) < 1000
    assert plain(Frame.from_arrow(pickle.loads(pickle.dumps(table)).to_arrow())) == plain(table)


def test_a_csv_file_of_mostly_zeros_need_not_fit_in_memory_as_dense(monkeypatch):
    matrix = Sparse.from_scipy(scipy.sparse.eye_array(1500, 1000))
    io.write(matrix, "x.csv")
    monkeypatch.setattr("matfuse.values.memory.machine_memory", lambda: 4 << 20)
    with settings.use(settings.Settings(memory=4 << 20)):
        back = io.read("x.csv")
    assert (back.shape, back.positions().tolist()) == (matrix.shape, matrix.positions().tolist())
