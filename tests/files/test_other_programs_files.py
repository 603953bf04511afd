"""Files as pandas, R, Dask, scikit-learn and public collections write them."""

import struct
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cases import run_command
from clusters import inline_cluster
from file_samples import plain, read_content
from sklearn.datasets import dump_svmlight_file

import matfuse as mf
from matfuse import io
from matfuse.io.formats import binary
from matfuse.support.errors import FileError
from matfuse.values import Sparse, as_dense

TABLE = pd.DataFrame({"a": [1.0, 2, 3, 4], "b": [5, 6, 7, 8]})


def warnings_of(script, *flags):
    status, _, complaints = run_command(*flags, "-s", script)
    assert status == 0, complaints
    return complaints.splitlines()


@pytest.mark.parametrize("text", ["a,b\n1.5,\n2,3\n", "a,b\n1.5, \nNA,3\n", 'a\n1.5\n""\n'])
def test_empty_fields_are_zeros_and_a_run_says_so_once(text):
    for name in ("x.csv", "y.csv"):
        Path(name).write_text(text)
    (warning,) = warnings_of('for (i in 1:3) print(sum(read("x.csv")) + sum(read("y.csv")))')
    assert warning.startswith("warning: x.csv: empty fields are read as 0") and "default=NaN" in warning
    for given in ("default=0", "default=NaN", "fill=TRUE", 'naStrings=["", "NA"]'):
        assert warnings_of(f'print(sum(read("x.csv", {given})))') == []
    with pytest.warns(UserWarning, match="empty fields") as caught:
        assert 0 in mf.run('X = read("x.csv")', outputs="X")["X"]
    assert [warning.filename for warning in caught] == [__file__]


def test_nan_as_the_default():
    Path("x.csv.mtd").write_text('{"default": "NaN"}')
    for given in ({}, {"default": np.nan}):
        assert plain(read_content("1,\n2,3\n", "x.csv", **given)) == plain(np.array([[1, np.nan], [2, 3]]))


def test_nothing_is_said_where_a_field_is_not_in_doubt():
    Path("x.csv").write_text("a,b,\n1.5,NA,\n2,3,\n")
    script = """
    write(matrix("1 0 0 2", 2, 2), "s.csv", sparse=TRUE)
    write(frame("NA", rows=2, cols=1), "f.csv")
    print(sum(read("s.csv")) + sum(read("x.csv")) + nrow(read("f.csv")))
    print(read("x.csv", data_type="frame", header=TRUE))"""
    assert warnings_of(script) == []


@pytest.mark.parametrize("word", ["NA", "<NA>", "NULL", "\\N", "?"])
def test_a_word_for_missing_among_text_is_a_category_and_a_run_says_so_once(word):
    Path("x.csv").write_text(f'"deck","fare"\n"upper",1\n{word},2\n"lower",NA\n')
    read = 'read("x.csv", data_type="frame", header=TRUE'
    (warning,) = warnings_of(f"print({read})); print({read}))")
    assert f'"{word}" in column `deck` is read as text' in warning and "naStrings" in warning
    assert warnings_of(f'print({read}, naStrings=[""]))') == []
    assert plain(io.read("x.csv", {"data_type": "frame", "header": True}))[0][2] == ["upper", word, "lower"]


@pytest.mark.parametrize(
    "script", ['print(sum(read("x.csv")))', 'parfor (i in 1:4) print(i + sum(read("x.csv")))']
)
def test_workers_notices_reach_the_driver(script):
    Path("x.csv").write_text("1,2\n" * 5000 + "1,\n" + "1,2\n" * 5000 + "1,\n")
    with inline_cluster():
        assert len(warnings_of(script, "-exec", "dask", "--block-size", "16KB")) == 1
    assert len(warnings_of(script, "--threads", "2")) == 1


def test_the_row_numbers_of_dask_and_pandas_are_no_column(capsys):
    dd.from_pandas(TABLE, npartitions=2).to_parquet("dask")
    TABLE.set_index([[9, 7, 5, 3], list("wxyz")]).to_parquet("levels.parquet")
    for path in ("dask", "levels.parquet"):
        assert plain(io.read(path)) == plain(TABLE.to_numpy())
        assert io.read(path, {"data_type": "frame"}).names == ["a", "b"]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("labels", [[9, 7, 5, 2], list("wxyz")])
def test_a_named_index_is_left_out_of_a_matrix_only(labels, capsys):
    TABLE.set_index(pd.Index(labels, name="id")).to_parquet("x.parquet")
    assert plain(io.read("x.parquet", {"cols": 2, "data_type": "matrix"})) == plain(TABLE.to_numpy())
    assert plain(io.read("x.parquet", {"data_type": "frame"}))[2][::2] == ("id", labels)
    assert capsys.readouterr().err == ""
    assert plain(io.read("x.parquet", {"data_type": "matrix"})) == plain(TABLE.to_numpy())
    assert "index (id) is left out" in capsys.readouterr().err
    assert io.read("x.parquet").shape == (4, 3 if labels[0] == "w" else 2)  # text makes it a frame


def test_a_stated_size_may_count_a_named_index():
    TABLE.set_index("a").to_parquet("x.parquet")
    assert plain(io.read("x.parquet", {"cols": 2})) == plain(TABLE[["b", "a"]].to_numpy())


@pytest.mark.parametrize("type", [pa.decimal128(10, 2), pa.decimal128(38, 18), pa.decimal256(50, 7)])
def test_decimals_become_the_nearest_doubles(type):
    cents = [Decimal(n).scaleb(-2) for n in range(-500, 500)]
    table = pa.table({"price": pa.array([*cents, None], type)})
    pq.write_table(table, "x.parquet")
    assert plain(io.read("x.parquet")) == plain(np.array([*map(float, cents), np.nan])[:, None])
    assert mf.run("G = F", {"F": table}, "G")["G"]["price"].to_pylist() == [*map(float, cents), None]


@pytest.mark.parametrize("name", ["graph.mtx", "graph"])
def test_matrix_market_with_one_percent_sign(name):
    text = "%MatrixMarket matrix coordinate pattern symmetric\n% a comment\n3 3 2\n2 1\n3 2\n"
    assert as_dense(read_content(text, name)).tolist() == [[0, 1, 0], [1, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize("zero_based", [True, False])
@pytest.mark.parametrize("query_id", [None, [1, 22]])
@pytest.mark.parametrize("given", [{}, {"cols": 3}])
def test_libsvm_from_scikit_learn(zero_based, query_id, given):
    dump_svmlight_file([[0, 4, 0], [2, 0, 5]], [0, 1], "data", zero_based=zero_based, query_id=query_id)
    assert as_dense(io.read("data", given)).tolist() == [[0, 4, 0, 0], [2, 0, 5, 1]]


def test_libsvm_with_no_feature_zero_counts_from_one_unless_told():
    Path("x.svm").write_text("1 2:5 10:1\n0 1:4\n")
    out = mf.run('A = read("x.svm"); B = read("x.svm", zero_based=TRUE)', outputs=["A", "B"])
    assert (out["A"].shape, out["A"][1, 0]) == ((2, 11), 4)
    np.testing.assert_array_equal(out["B"], np.column_stack([[0, 0], out["A"]]))
    with pytest.raises(FileError, match="there is no feature 10: there are 10, counted from 0"):
        io.read("x.svm", {"zero_based": True, "cols": 10})


def test_a_feature_zero_in_one_part_holds_for_all(short_stretches):
    Path("x.svm").mkdir()
    Path("x.svm/part-0").write_text("1 1:3\n" * 500)
    Path("x.svm/part-1").write_text("1 1:3\n" * 500 + "2 0:7\n")
    assert as_dense(io.read("x.svm")).sum(axis=0).tolist() == [7, 3000, 1002]


def scattered(side):
    return Sparse.from_cells((side, side + 1), np.array([0, 1500, 1501]), np.array([2500, 0, 7]), np.ones(3))


@pytest.mark.parametrize("side", [3000, 200_000])
def test_a_binary_file_has_its_empty_blocks(side):
    io.write(scattered(side), "x", {"format": "binary"})
    heights, widths = binary._places(io.describe("x"))[:, 2:].T
    assert (len(heights), heights @ widths) == (side // 1000 * (side // 1000 + 1), side * (side + 1))
    Path("x.mtd").unlink()
    back = io.read("x")
    assert (back.shape, back.positions().tolist()) == ((side, side + 1), scattered(side).positions().tolist())


def test_too_many_empty_blocks_are_left_out_with_a_warning(capsys):
    io.write(scattered(5_000_000), "x", {"format": "binary"})
    assert "empty blocks" in capsys.readouterr().err and Path("x").stat().st_size < 1000
    Path("x.mtd").unlink()
    assert (io.read("x").shape, io.read("x").nnz) == ((5_000_000, 5_000_001), 3)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (struct.pack(">6i4d", 2, 2, 0, 1, 1, 0, 1, 2, 3, 4), [[1, 2, 3, 4], [3, 4, 1, 2]]),
        (struct.pack(">6i4d", 2, 2, 0, 1, 2, 0, 1, 2, 3, 4), "names none of the block's 2 embeddings"),
        (struct.pack(">2i", 0, 0), "SystemDS loses the cells"),
    ],
)
def test_a_block_of_embeddings(body, expected):
    with open("x", "wb") as file:
        writer = binary.Writer(file, binary.Binary.blocks.classes)
        writer.append(struct.pack(">qq", 1, 1), [struct.pack(">iib", 2, 4, 4), body])
    if isinstance(expected, str):
        with pytest.raises(FileError, match=expected):
            io.read("x")
    else:
        assert io.read("x").tolist() == expected


def test_a_parquet_file_that_is_read_a_few_columns_at_a_time(monkeypatch):
    monkeypatch.setattr("matfuse.io.formats.parquet.COLUMNS_AT_A_TIME", 3)
    table = pd.DataFrame(np.arange(18.0).reshape(2, 9), index=[5, 3]).rename(columns=str).astype({"4": int})
    table.to_parquet("x.parquet", index=True)
    assert plain(io.read("x.parquet")) == plain(table.to_numpy())
    assert io.read("x.parquet", {"data_type": "frame"}).to_arrow().to_pydict() == table.to_dict("list")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps a process's data")
def test_a_million_columns_are_read_under_a_cap():
    row = np.random.default_rng(0).integers(1, 10**9, 10**6)
    Path("x.csv").write_text(",".join(map(str, row.tolist())) + "\n")
    program = (
        "import resource, matfuse.io; resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31));"
        "X = matfuse.io.read('x.csv'); print(X.shape, int(X.sum()))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", program], text=True) == f"(1, 1000000) {row.sum()}\n"
    )


EXITS_AFTER_READING = """
import ctypes, os, signal, pandas, pyarrow.parquet, matfuse.io.formats.parquet
for _ in range(30):  # it takes a race to hang
    if not (child := os.fork()):
        signal.alarm(30)
        assert matfuse.io.read("x.parquet").shape == (5, 3)
        ctypes.PyDLL(None).exit(0)  # with the interpreter's lock, as a program that embeds Python may
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_process_can_exit_right_after_it_has_read_parquet():
    pd.DataFrame(np.ones((5, 3)), columns=list("abc")).to_parquet("x.parquet")
    assert subprocess.run([sys.executable, "-c", EXITS_AFTER_READING]).returncode == 0
