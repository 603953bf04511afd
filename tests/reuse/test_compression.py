"""Compressed matrices: their storage, the work that runs on codes, and each way to get one."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from encoded import Watcher, as_if_large, table
from optimising import assert_same_value, verifying
from support import dml_values

import matfuse as mf
from matfuse.backends.cpu.routines import codes, factorising
from matfuse.compiler.compressing import compressed, compressed_if_it_pays
from matfuse.ops.library.compression import encoding, on_codes
from matfuse.support.errors import FileError
from matfuse.values.compressed import Compressed

RNG = np.random.default_rng(1)
X = table()
ROWS, COLS = X.shape
INPUTS = {
    "D": X,
    "w": RNG.normal(size=(COLS, 1)),
    "W": RNG.normal(size=(COLS, 11)),
    "y": RNG.normal(size=(ROWS, 1)),
    "Y": RNG.normal(size=(ROWS, 3)),
}


def watched(text, inputs=INPUTS, level=3, threads=2):
    """It gives what -O0 does, which never compresses."""
    watcher, want = Watcher(), dml_values(text, inputs, ["R"], level=0, threads=1)
    with verifying():
        got = dml_values(text, inputs, ["R"], level=level, observer=watcher, threads=threads)
    assert_same_value(got["R"], want["R"], 1e-11)
    return watcher


def bits(cells):
    return np.ascontiguousarray(cells).view(np.int64)


def awkward_tables():
    odd = np.array(
        [0.0, -0.0, np.nan, np.inf, -np.inf, 5e-324, np.int64(0x7FF8000000000123).view(np.float64)]
    )
    rising = np.arange(40_000.0)[:, None]
    yield "odd values", odd[RNG.integers(len(odd), size=(2000, 5))]
    yield "constant", np.full((700, 40), 2.5)
    yield "one row", X[:1]
    yield "exactly 256 and 257 values", rising[:5000] % [256, 257, 1]
    yield "sorted, so that later runs bring new values", rising // [20_000, 100, 5, 1]
    yield "few values at first, and then all different", np.maximum(rising, 30_000) * np.ones(2)
    yield "column order", np.asfortranarray(X)


@pytest.mark.parametrize("hashes", [False, True], ids=["sorting", "kernel"])
@pytest.mark.parametrize("cells", [pytest.param(cells, id=name) for name, cells in awkward_tables()])
def test_every_bit_survives(cells, hashes):
    factorise = factorising.factoriser() if hashes else encoding.factorise_by_sorting
    encoder = encoding.Encoder(cells.shape[1])
    for start in range(0, len(cells), 4500):
        encoder.add(factorise(cells[start : start + 4500]))
    packed = pickle.loads(pickle.dumps(encoder.finish()))
    np.testing.assert_array_equal(bits(packed.to_dense()), bits(cells))
    np.testing.assert_array_equal(bits(codes.decode(packed)), bits(cells))


def test_columns_are_coded_together():
    rng, rows = np.random.default_rng(2), 20_000
    small, indicators = rng.integers(4, size=(rows, 12)), np.eye(60)[rng.integers(60, size=rows)]
    assert len(compressed(small.astype(float)).groups) == 3  # four columns of two bits in each byte
    assert len(compressed(indicators).groups) == 1


def test_a_matrix_that_would_not_shrink_stays_as_it_is():
    cells = RNG.random((5000, 4))
    assert compressed_if_it_pays(cells) is cells
    assert isinstance(compressed_if_it_pays(np.round(cells, 1)), Compressed)


ON_CODES = {
    "X %*% w": "%*% on codes",
    "X %*% W": "%*% on codes",
    "t(X) %*% y": "t(.) %*% . on codes",
    "t(Y) %*% X": "t(.) %*% . on codes",
    "t(X) %*% (sigmoid(X %*% w) - y)": "%*% on codes",
    "sum(X)": "colSums on codes",
    "colMins(X) + colMaxs(X) + max(X)": "colMins on codes",
    "colSds(X)": "square on codes",
    "colSums(exp(X / 100) * (X > 0.2))": "exp on codes",
    "colSums(X[1001:2900, 3:22])": "slice on codes",
    "t(cbind(X, y, X[, 1:3])) %*% y": "cbind on codes",
}


@pytest.mark.parametrize("expression", ON_CODES)
def test_work_runs_on_the_codes(expression, monkeypatch):
    for reference in ("_look_up", "_tally"):  # so that products must be compiled
        monkeypatch.delattr(on_codes, reference)
    watcher = watched(f"X = compress(D)\nR = {expression}")
    assert watcher.titles[ON_CODES[expression]]
    assert watcher.largest_dense < X.size / 2


@pytest.mark.parametrize("expression", ["rowSums(X * y)", "rowMaxs(X)", "t(X) %*% (X * y)", "sum(X * D)"])
def test_a_kernel_decodes_one_tile_at_a_time(expression):
    watcher = watched(f"X = compress(D)\nR = {expression}")
    assert watcher.kernels["fused rows"] and "decode" not in watcher.titles
    assert watcher.largest_dense < X.size / 2 or "D" in expression


def test_a_wide_gram_matrix_decodes_a_run_of_rows_at_a_time():
    wide = RNG.integers(3, size=(1500, 200)).astype(float)
    watcher = watched("X = compress(D)\nR = t(X) %*% X", {"D": wide})
    assert watcher.titles["t(.) %*% . on codes"] and watcher.largest_dense == 200 * 200


@pytest.mark.parametrize(
    "script",
    [
        "R = X",
        "R = decompress(X) + 1",
        "R = X[7, ] + as.scalar(X[9, 22])",
        "R = order(target=X, by=23)",
        "X[2, 3] = 7\nR = X",
        "R = rbind(X, X[1:2, ])",
        "R = compress(X * 2) - X",
        "R = X[, 1:4] * X[, 5:8]",
        "R = X * table(seq(1, 3000), X[, 2] * 10 + 1, 3000, 23)",
        "R = toString(list(X[1:2000, 1:2]), rows=1)",
        "R = rbind(list(X, X * 2))",
        "R = sum((X - colMeans(X)) %*% w)",
        "R = X\nparfor (i in 1:4) R[i, ] = X[i + 1, ]",
        "R = X\nparfor (i in 1:4) R += X * i",
        "R = 0\nfor (i in 1:40) R = R + as.scalar(X[i, 22])",
    ],
)
def test_all_else_sees_the_cells(script):
    assert "compressed" in watched(f"X = compress(D)\n{script}", level=2).encodings


def test_a_gradient_passes_through_it():
    loss = "f = function(matrix[double] A, matrix[double] v) return (double s) { s = sum(compress(A) %*% v) }"
    got = dml_values(f'{loss}\nR = grad(f(compress(D), w), "A")', INPUTS, ["R"])["R"]
    np.testing.assert_allclose(got, np.tile(INPUTS["w"].T, (ROWS, 1)))


def test_it_stays_compressed_through_calls_and_lists():
    script = """
        f = function(matrix[double] A, matrix[double] v) return (matrix[double] r) {
          for (i in 1:2) r = A %*% v
        }
        L = list(A=compress(D), v=w)
        while (FALSE) {}
        R = eval("f", L) + f(as.matrix(L["A"]) * 2, w)
    """
    assert watched(script, level=2).largest_dense == ROWS


def test_a_sum_keeps_what_cancelling_leaves():
    cells = np.tile([[0.1], [-0.1], [0.1], [1e-30]], (999, 2))
    cells[2::4] = -0.3
    cells[::4] = 0.4
    got = dml_values("R = colSums(compress(D))", {"D": cells}, ["R"])["R"]
    want = dml_values("R = colSums(D)", {"D": cells}, ["R"], level=0)["R"]
    np.testing.assert_allclose(got, want, rtol=1e-12)


def test_an_entry_that_no_row_has_counts_for_nothing():
    """The slice leaves out the zeros, whose logarithm stays in the dictionary."""
    cells = np.vstack([np.zeros((10, 3)), RNG.integers(1, 4, size=(2990, 3))])
    script = "X = compress(D)\nL = log(X[11:3000, ])\nR = t(L) %*% y[11:3000, ] + t(colMins(L)) + sum(L)"
    assert watched(script, INPUTS | {"D": cells}).titles["log on codes"]


LOOP = "R = w\nfor (i in 1:60) R = R - 0.001 * t(D) %*% (sigmoid(D %*% R) - y)"


def test_a_loop_that_repays_it_compresses_unasked():
    cells = RNG.integers(2, size=(20_000, 64)).astype(float)
    inputs = {"D": cells, "w": np.zeros((64, 1)), "y": cells[:, :1]}
    with as_if_large():
        assert watched(LOOP, inputs, level=2).titles["%*% on codes"] == 60
        assert not watched(LOOP.replace("60", "3"), inputs, level=2).titles["%*% on codes"]
        assert not watched(LOOP, inputs | {"D": RNG.random(cells.shape) / 9}, level=2).titles["%*% on codes"]


def test_a_copy_that_keeps_being_dropped_is_not_made_at_every_turn(monkeypatch):
    cells, made = RNG.integers(2, size=(20_000, 64)).astype(float), []
    monkeypatch.setattr("matfuse.compiler.compressing.compressed", lambda X: made.append(1) or compressed(X))
    timed = LOOP.replace("R = R -", "{ z = eval(name, 1)\nR = R -") + " }"
    script = f"clock = function(int n) return (int t) {{ t = time() }}\n{timed}"
    with as_if_large():
        watched(script, {"D": cells, "w": np.zeros((64, 1)), "y": cells[:, :1], "name": "clock"}, level=2)
    assert 1 <= len(made) <= 4


def test_a_loop_over_cells_runs_as_machine_code():
    loop = "for (i in 1:3000) { R = R + as.scalar(X[i, 22])\nif (i == 7) R = R + sum(X) }"
    assert watched(f"X = compress(D)\nR = 0\n{loop}", level=3).kernels["native loop"]


def test_a_compressed_copy_is_dropped_when_its_matrix_is_written_to():
    cells = RNG.integers(2, size=(20_000, 64)).astype(float)
    script = f"D = E + 0\nfor (turn in 1:3) {{ {LOOP}\nw = R\nD[1:9, 2] = matrix(turn * 50, 9, 1) }}"
    with as_if_large():
        watcher = watched(script, {"E": cells, "w": np.zeros((64, 1)), "y": cells[:, :1]}, level=2)
    assert watcher.titles["%*% on codes"] == 180


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, np.bool_])
def test_a_lazy_array(dtype):
    cells = np.round(X[:, :21] * 10).astype(dtype)
    packed, v = mf.matrix(cells, compress=True), INPUTS["w"][:21, 0]
    assert "on_codes" in (packed @ v).explain()
    np.testing.assert_allclose((packed @ v).compute(), cells @ v, atol=1e-12)
    np.testing.assert_allclose(mf.jit(lambda A: A.T @ (A @ v))(packed), cells.T @ (cells @ v), rtol=1e-11)
    for level in (0, 2):
        with mf.configure(level=level):
            for f in (
                lambda A: A,
                lambda A: A[::-2, [3, 0, 3]] * 3 // 2,
                lambda A: A[[5, -1]].sum(0),
                np.max,
            ):
                np.testing.assert_array_equal(
                    mf.compute(f(packed)), mf.compute(f(mf.matrix(cells))), strict=True
                )
    for given, same in ((packed, cells), (packed.T, cells.T)):
        assert mf.run("s = sum(A[2, ])", inputs={"A": given}, outputs=["s"])["s"] == same[1].sum()


def test_a_lazy_array_keeps_large_ints_exact():
    cells = np.tile(np.array([[2**53 + 1, 1]]), (2000, 1))
    np.testing.assert_array_equal(mf.matrix(cells, compress=True).compute(), cells)


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_a_file_ten_times_the_budget_is_read_straight_into_codes(
    tmp_path, extension, monkeypatch, peak_bytes
):
    cells, path = np.random.default_rng(3).integers(3, size=(120_000, 40), dtype=np.int8), tmp_path / "table"
    columns = pa.table(list(cells.T), [f"c{at}" for at in range(40)])
    if extension == "csv":
        from pyarrow import csv

        csv.write_csv(columns, path)
    else:
        pq.write_table(columns, path)
    script = f'D = read("{path}", format="{extension}")\nD = compress(D)\nR = t(D[, 2:40]) %*% D[, 1]'
    budget, watcher = cells.size * 8 // 10, Watcher()
    monkeypatch.setattr("matfuse.backends.distributed.connection.connect", pytest.fail)
    buffers = ["io.lines.STRETCH_BYTES", "io.formats.parquet.CELLS_AT_A_TIME"]
    for buffer in [
        *buffers,
        "compiler.compressed_reads.FEWEST_CELLS_IN_A_RUN",
    ]:  # to be small beside this table
        monkeypatch.setattr(f"matfuse.{buffer}", 1 << 16)
    monkeypatch.setattr("matfuse.io.formats.parquet.FEWEST_ROWS_AT_A_TIME", 1)
    got = {}
    peak = peak_bytes(
        lambda: got.update(dml_values(script, outputs=["R"], observer=watcher, memory=budget, threads=1))
    )
    np.testing.assert_array_equal(got["R"], cells[:, 1:].T.astype(float) @ cells[:, :1])
    assert watcher.largest_dense == len(cells) and peak < 8 * cells.size / 3


def test_only_the_file_that_compress_asks_for_is_read_into_codes(tmp_path):
    np.savetxt(path := tmp_path / "table.csv", np.round(X[:, :9]) + 1, delimiter=",")
    for first, is_compressed in [(f'compress(read("{path}"))', True), (f'read("{path}")', False)]:
        watcher = Watcher()
        dml_values(f"D = {first}\nwhile (FALSE) {{}}\nR = colSums(D)", outputs=["R"], observer=watcher)
        assert ("compressed" in watcher.encodings) == is_compressed


def test_a_file_of_few_non_zeros_is_read_as_sparse(tmp_path):
    np.savetxt(path := tmp_path / "table.csv", np.eye(300, 200), delimiter=",", fmt="%d")
    watcher = Watcher()
    got = dml_values(f'R = compress(read("{path}"))', outputs=["R"], observer=watcher)["R"]
    assert got.nnz == 200 and "compressed" not in watcher.encodings


def test_a_file_that_is_cut_short_is_refused(tmp_path):
    np.savetxt(path := tmp_path / "table.csv", X[:, :9], delimiter=",")
    with pytest.raises(FileError, match="3000 rows"):
        dml_values(f'R = sum(compress(read("{path}", rows=3001)))', outputs=["R"])
