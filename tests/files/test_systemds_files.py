"""The real SystemDS reads what we write, we read what it writes, and both do the same to frames.

One run of SystemDS serves all of these.
"""

import contextlib
import importlib.util
import shutil
import struct
import subprocess

import numpy as np
import pytest
from file_samples import HARD_DOUBLES, frame, plain
from support import dml_values, run_dml

from matfuse import io
from matfuse.io.formats.binary import _places
from matfuse.io.formats.binary.matrix_block import EMBEDDINGS
from matfuse.values import as_dense, best_storage
from matfuse.values.frame import Column, Frame, default_names
from matfuse.values.lists import DmlList

pytestmark = pytest.mark.skipif(shutil.which("java") is None, reason="SystemDS needs Java")

FORMATS = ("csv", "text", "mm", "libsvm", "binary")
BARRIER = "while (FALSE) {}"


def matrices():
    random = np.random.default_rng(0)
    # Four binary blocks: sparse, dense, ultra-sparse and empty.
    blocks = np.zeros((1003, 1002))
    blocks[:1000, :1000] = random.normal(size=(1000, 1000)) * (random.random((1000, 1000)) < 0.01)
    blocks[:1000, 1000:], blocks[1001, 5] = random.normal(size=(1000, 2)), 7
    column = np.zeros((2500, 1))
    column[[3, 2400]] = 1.5
    hard = np.array([*HARD_DOUBLES, 0]).reshape(5, 3)
    return {"hard": hard, "blocks": best_storage(blocks), "column": column, "zeros": np.zeros((3, 2))}


def frames():
    count = 1200
    words = [None if n % 11 == 3 else ("Zürich", "京都", "otter", "🦉")[n % 4] for n in range(count)]
    full = frame(word=words, n=list(range(count)), x=[n / 7 for n in range(count)], even=[True, False] * 600)
    narrow = [Column.of("small", "INT32", [1, None, -3]), Column.of("single", "FP32", [0.1, 8, None])]
    narrow += [
        Column.of("letter", "CHARACTER", ["a", "é", "z"]),
        Column.of("flag", "BOOLEAN", [None, True, False]),
    ]
    return {"full": full, "narrow": Frame(narrow)}


MATRICES, FRAMES = matrices(), frames()
SCALARS = {"int": -42, "double": 1e-7, "boolean": True, "string": "north gate"}
# SystemDS reads a null in a typed column of a text file as 0.
CASES = [(name, format) for name in MATRICES for format in FORMATS]
CASES += [("full", "csv"), ("full", "text"), ("full", "binary"), ("narrow", "binary")]
CASES += [(name, "text") for name in SCALARS]
CASES += [("hard", "hdf5"), ("column", "hdf5"), ("column", "compressed"), ("zeros", "compressed")]
CASES += [("list", "text"), ("list", "binary"), ("list", "compressed")]
LIST = DmlList(
    [np.eye(2) + 1, DmlList([7, "a b", True]), frame(C1=["north", "south"])], ["weights", "inner", "table"]
)
VALUES = MATRICES | FRAMES | SCALARS | {"list": LIST}

SETUP = """
F = read("trips.csv", data_type="frame", format="csv", header=TRUE)
T = read("texts.csv", data_type="frame", format="csv")
spec = "{ids: true, recode: [1], hash: [2], K: 9, bin: [{id: 3, method: equi-height, numbins: 3}]}"
gaps = "{ids: true, recode: [1, 2], impute: [{id: 1, method: global_mode}, {id: 4, method: global_mean}]}"
"""
TOKENIZERS = [
    "algo: split, out: position",
    "algo: split, out: position, format_wide: true",
    "algo: split, out: position, apply_padding: true",
    "algo: split, out: count, out_params: {sort_alpha: true}, apply_padding: true",
    "algo: split, out: hash, apply_padding: true",
    "algo: split, out: hash, out_params: {num_features: 7}, format_wide: true",
    "algo: ngram, out: position, algo_params: {min_gram: 2, max_gram: 3}",
    "algo: ngram, out: position, algo_params: {ngram_type: token}",
]
EXPRESSIONS = [
    *(
        f'tokenize(target=T, spec="{{{keys}, id_cols: [1], tokenize_col: 2}}", max_tokens=7)'
        for keys in TOKENIZERS
    ),
    "detectSchema(F[, 2:4])",
    'dropInvalidType(F, frame(["STRING", "INT64", "INT32", "STRING"], rows=1, cols=4))',
    'dropInvalidLength(F, matrix("5 -1 2 3", rows=1, cols=4))',
    "freplicate(F[2:4, ], F[1, ])",
    'valueSwap(frame(["1.5", "ab", "cd", "2.5"], rows=2, cols=2), frame(["FP64", "STRING"], rows=1, cols=2))',
    "replace(target=F, pattern=35, replacement=36)",
    'removeEmpty(target=F, margin="rows", select=matrix(0, nrow(F), 1))',
    'transformmeta(transformPath="old", '
    'spec="{recode: [a], bin: [{name: b, method: equi-width, numbins: 2}]}")',
    'getCategoricalMask(F, "{ids: true, recode: [2]}")',
]
# Some of SystemDS's operators change their input, so each gets it afresh.
PRINTS = "".join(f'{SETUP}print("=====")\nprint(toString({each}))\n{BARRIER}\n' for each in EXPRESSIONS)
FITS = [(spec, format) for spec in ("spec", "gaps") for format in ("csv", "text", "binary")]
EMBEDDING = f"""
words = frame(["a", "b", "a", "c", "b"], rows=5, cols=1)
[codes, vocabulary] = transformencode(target=words, spec="{{ids: true, recode: [1]}}")
{BARRIER}
vectors = matrix(seq(1, 6), 3, 2)
embed = "{{ids: true, word_embedding: [1]}}"
E = transformapply(target=words, spec=embed, meta=vocabulary, embedding=vectors)
write(E, "theirs/embedded", format="binary")
"""
# Columns that repeat, are mostly one value, or are all distinct; and a product, whose groups overlap.
COMPRESSING = f"""
r = seq(1, 2500)
T = cbind(r %% 2, r %% 300, 7 * (r %% 400 == 0), 5 + (r < 900) * (r %% 40 == 0), sqrt(r), matrix(3, 2500, 1))
C = compress(T)
shifted = 2 * C - 3
product = C %*% matrix(seq(1, 12), 6, 2)
write(T, "theirs/table", format="compressed")
both = cbind(C, C - 1)
write(both, "theirs/both", format="compressed")
write(shifted, "theirs/shifted", format="compressed")
write(product, "theirs/product", format="compressed")
words = read("ours/full.csv", header=TRUE)
write(words, "theirs/words", format="compressed")
{BARRIER}
"""
INPUTS = {
    "trips.csv": "ferry,deck,minutes,fare\notter,upper,20,4.5\nheron,lower,35,\n,9,50,3.25\nheron,ß,180,9\n",
    "texts.csv": "1,the cat saw the unbelievable dog\n2,Zed a  b\n",
    "old/column.names": "a,b\n",
    "old/Recode/a.map": '"x",1,3\n"y",2,1\n',
    "old/Recode/a.ndistinct": "2",
    "old/Bin/b.bin": "2,0.0,10.0,5.0,2\n",
}


def their_script():
    lines = [SETUP]
    for at, (name, format) in enumerate(CASES):
        options = {"csv": ", header=TRUE", "hdf5": ', dataset="copy"'}.get(format, "")
        lines.append(f'V{at} = read("ours/{name}.{format}")')
        lines.append(f'write(V{at}, "theirs/{name}.{format}", format="{format}"{options})')
    for at, (spec, format) in enumerate(FITS):
        lines.append(f'M{at} = read("ours/{spec}.{format}")')
        lines.append(f"A{at} = transformapply(target=F, spec={spec}, meta=M{at})")
        lines.append(f"[X{at}, N{at}] = transformencode(target=F, spec={spec})")
        for variable, file in (("A", "applied"), ("X", "encoded"), ("N", "meta")):
            lines.append(f'write({variable}{at}, "theirs/{file}-{spec}.{format}", format="{format}")')
    lines += [COMPRESSING, EMBEDDING]
    return "\n".join([*lines, BARRIER, PRINTS, 'print("=====")'])


@pytest.fixture(scope="module")
def exchange(tmp_path_factory):
    """The folder in which SystemDS copied each of our files, and what it printed."""
    folder = tmp_path_factory.mktemp("systemds")
    home = importlib.util.find_spec("systemds").submodule_search_locations[0]
    for name, text in INPUTS.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    (folder / "script.dml").write_text(their_script())
    with contextlib.chdir(folder):
        for name, format in CASES:
            io.write(VALUES[name], f"ours/{name}.{format}", {"format": format, "header": format == "csv"})
        for spec, format in FITS:
            fit = f"[X, M] = transformencode(target=F, spec={spec})"
            run_dml(f'{SETUP}{fit}\nwrite(M, "ours/{spec}.{format}", format="{format}")')
    command = ["java", "-Xmx2g", "-XX:TieredStopAtLevel=1", "-Dfile.encoding=UTF-8"]
    command += ["--add-modules=jdk.incubator.vector", "-cp", f"{home}/SystemDS.jar:{home}/lib/*"]
    command += ["org.apache.sysds.api.DMLScript", "-exec", "singlenode", "-f", "script.dml"]
    run = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", timeout=600)
    printed = run.stdout.split("=====\n")[1:-1]
    assert len(printed) == len(EXPRESSIONS), run.stdout[-3000:] + run.stderr[-3000:]
    return folder, printed


@pytest.mark.parametrize(("name", "format"), CASES)
def test_a_value_survives_the_trip_there_and_back(exchange, name, format):
    expected = VALUES[name]
    if name in FRAMES and format == "text":
        expected = expected.named(default_names(expected.shape[1]))
    assert plain(io.read(str(exchange[0] / f"theirs/{name}.{format}"))) == plain(expected)


@pytest.mark.parametrize("name", ["column", "zeros"])
@pytest.mark.parametrize("format", ["csv", "text", "libsvm"])
def test_both_write_the_same_text(exchange, name, format):
    def text(path):
        parts = sorted(path.glob("[!._]*")) if path.is_dir() else [path]
        return "".join(part.read_text() for part in parts)

    assert text(exchange[0] / f"ours/{name}.{format}") == text(exchange[0] / f"theirs/{name}.{format}")


@pytest.mark.parametrize(("spec", "format"), FITS)
def test_either_can_apply_what_the_other_fitted(exchange, spec, format, monkeypatch):
    monkeypatch.chdir(exchange[0])
    script = f"""{SETUP}
        [X, M] = transformencode(target=F, spec={spec})
        Y = transformapply(target=F, spec={spec}, meta=read("theirs/meta-{spec}.{format}"))"""
    ours = dml_values(script, outputs=["X", "Y"])
    for other in (
        ours["Y"],
        io.read(f"theirs/applied-{spec}.{format}"),
        io.read(f"theirs/encoded-{spec}.{format}"),
    ):
        np.testing.assert_allclose(as_dense(other), as_dense(ours["X"]), rtol=1e-15)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_frame_operators_print_the_same(exchange, expression, monkeypatch):
    monkeypatch.chdir(exchange[0])
    assert run_dml(f"{SETUP}print(toString({expression}))") == exchange[1][EXPRESSIONS.index(expression)]


def test_what_systemds_has_compressed(exchange):
    r = np.arange(1.0, 2501)
    table = np.column_stack(
        [r % 2, r % 300, 7 * (r % 400 == 0), 5 + (r < 900) * (r % 40 == 0), r**0.5, 0 * r + 3]
    )
    expected = {"table": table, "shifted": 2 * table - 3, "product": table @ np.arange(1.0, 13).reshape(6, 2)}
    expected["both"] = np.hstack([table, table - 1])  # whose groups share dictionaries
    for name, matrix in expected.items():
        assert (exchange[0] / f"theirs/{name}.dict").exists()
        np.testing.assert_allclose(io.read(str(exchange[0] / f"theirs/{name}")), matrix, rtol=1e-14)
    words = io.read(str(exchange[0] / "theirs/words"))
    assert words.to_arrow().to_pylist() == FRAMES["full"].to_arrow().to_pylist()


def test_a_block_of_word_embeddings(exchange):
    path = exchange[0] / "theirs/embedded"
    assert struct.pack(">iib", 5, 2, EMBEDDINGS) in path.read_bytes()
    assert io.read(str(path)).tolist() == [[1, 2], [3, 4], [1, 2], [5, 6], [3, 4]]


@pytest.mark.parametrize("name", ["blocks", "column", "zeros"])
def test_both_write_every_block(exchange, name):
    def places(side):
        return sorted(_places(io.describe(str(exchange[0] / f"{side}/{name}.binary"))).tolist())

    assert places("ours") == places("theirs")
