"""Files that workers read and write, and frames in partitions."""

import json

import numpy as np
import pytest
from clusters import assert_same_cells, inline_cluster, recording_collections, spread
from support import dml_values

from matfuse import io
from matfuse.support.errors import FileError
from matfuse.values import Sparse

RANDOM = np.random.default_rng(1)
MATRICES = {
    "dense": RANDOM.normal(size=(2300, 6)),
    "sparse": Sparse.from_dense(RANDOM.random((2300, 1100)) * (RANDOM.random((2300, 1100)) < 0.004)),
}
SMALL = {"memory": 100_000, "block_size": 16384}
SPEC = {
    "recode": ["colour"],
    "dummycode": ["colour"],
    "bin": [{"name": "size", "method": "equi-height", "numbins": 4}],
    "impute": [{"name": "weight", "method": "global_mean"}],
    "omit": ["code"],
}


@pytest.mark.parametrize("storage", MATRICES)
@pytest.mark.parametrize("format", ["csv", "text", "mm", "binary", "parquet", "libsvm"])
def test_workers_write_and_read_without_the_driver(format, storage, tmp_path):
    X, path = MATRICES[storage], str(tmp_path / "X")
    if storage == "sparse" and format in ("csv", "parquet"):
        X = Sparse.from_scipy(X.scipy()[:, :200])
    with inline_cluster() as cluster, recording_collections() as collected:
        given = spread(cluster, {"X": X}, **SMALL) | {"path": path}
        sent = cluster.metrics.sent
        read = dml_values(f'write(X, path, format="{format}"); R = read(path)', given, ["R"], **SMALL)["R"]
        assert (collected, cluster.metrics.sent) == ([], sent)
        assert cluster.metrics.returned < 20_000
        assert len(list((tmp_path / "X").glob("part-*"))) > 1
        assert read.is_sparse == (storage == "sparse")
        assert max(block.summary.size for block in read.blocks) <= 2 * SMALL["block_size"]
        assert_same_cells(read, X)
    assert_same_cells(io.read(path), X)


@pytest.mark.parametrize("format", ["hdf5", "compressed", "jsonl"])
def test_a_list_of_partitioned_matrices(format, tmp_path):
    X, path = MATRICES["dense"], str(tmp_path / "L")
    script = f'write(list(X, list(7)), path, format="{format}"); L = read(path); R = as.matrix(L[1])'
    with inline_cluster() as cluster, recording_collections() as collected:
        read = dml_values(script, spread(cluster, {"X": X}, **SMALL) | {"path": path}, ["R"], **SMALL)["R"]
        assert collected == [] and len(read.blocks) > 1
        assert_same_cells(read, X)
    assert (tmp_path / "L" / "0_null").is_file() == (format == "hdf5")  # which other programs open only whole
    whole, inner = io.read(path)
    assert_same_cells(whole, X)
    assert inner.items == (7,)


def test_a_damaged_line_is_named_with_the_line_of_the_script(tmp_path):
    path = tmp_path / "X.csv"
    path.write_text("1,2\n" * 9000 + "1,oops\n" + "1,2\n" * 999)
    with inline_cluster(), pytest.raises(FileError, match="line 9001") as raised:
        dml_values("\nX = read(path)", {"path": str(path)}, ["X"], **SMALL)
    assert raised.value.span.line == 2


@pytest.fixture
def table(tmp_path):
    colours = ["red"] * 3000 + list(RANDOM.choice(["red", "green", "blue"], 2000))
    lines = [
        f"{colour},{RANDOM.integers(100)},{'' if i % 7 == 0 else i / 8},{'' if i % 11 == 0 else i}"
        for i, colour in enumerate(colours)
    ]
    (tmp_path / "F.csv").write_text("\n".join(["colour,size,weight,code", *lines]))
    return {"path": str(tmp_path / "F.csv"), "spec": json.dumps(SPEC), "copy": str(tmp_path / "copy")}


def test_transforms_run_on_a_partitioned_frame(table, capsys):
    script = """
    F = read(path, data_type="frame", header=TRUE)
    [X, M] = transformencode(target=F, spec=spec)
    Y = transformapply(target=F[1001:5000,], spec=spec, meta=M)
    Z = as.matrix(F[, 2:4])
    print(toString(M) + toString(F, rows=3) + toString(colnames(F)) + nrow(F))
    """
    want = dml_values(script, table, list("XYZ"), mode="singlenode")
    printed = capsys.readouterr().out
    with inline_cluster(), recording_collections() as collected:
        got = dml_values(script, table, list("FXYZ"), **SMALL)
        assert collected == []
        assert all(len(value.blocks) > 1 for value in got.values())
        for name in "XYZ":
            assert_same_cells(got[name], want[name])
    assert capsys.readouterr().out == printed


@pytest.mark.parametrize("options", [{"mode": "singlenode"}, SMALL], ids=["local", "partitioned"])
def test_metadata_that_has_lost_its_imputed_values_warns_once(table, capsys, options):
    script = """
    F = read(path, data_type="frame", header=TRUE)
    [X, M] = transformencode(target=F, spec=spec)
    Y = transformapply(target=F, spec=spec, meta=map(M, "x -> x"))
    """
    with inline_cluster():
        Y = dml_values(script, table, ["Y"], **options)["Y"]
    assert hasattr(Y, "blocks") == (options is SMALL)
    assert capsys.readouterr().err.count("missing cells of `weight` stay missing") == 1


@pytest.mark.parametrize("format", ["csv", "text", "binary", "parquet", "jsonl"])
def test_a_partitioned_frame_is_written_and_read_again(table, format):
    script = f"""
    F = read(path, data_type="frame", header=TRUE)
    write(F, copy, format="{format}")
    G = read(copy)
    """
    want = dml_values(script, table, ["G"], mode="singlenode")["G"]
    with inline_cluster(), recording_collections() as collected:
        got = dml_values(script, table, ["G"], **SMALL)["G"]
        assert collected == []
        assert got.collect().to_arrow().equals(want.to_arrow())
