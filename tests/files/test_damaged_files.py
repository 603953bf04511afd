"""A damaged file is an error that says where; and no mutation of a good file does anything worse.

tools/fuzz_files.py searches for longer.
"""

import gzip
import json
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from file_samples import PLAIN_TEXTS, assert_sound, frame, plain, random_frame, random_matrix, read_content
from support import dml_values

from matfuse import io
from matfuse.ops.library.frames.transforms import TRANSFORM_ENCODE
from matfuse.support.errors import ArgumentError, Error, FileError, LimitError

BANNER = "%%MatrixMarket matrix coordinate real general\n"
ROUNDS = 60
FRAME = {"data_type": "frame"}


@pytest.mark.parametrize(
    ("name", "content", "parameters", "message"),
    [
        ("f.csv", "1,2\n3\n5,6\n", {}, ", line 2, field 2: this row has 1 field, and the first has 2"),
        ("f.csv", "1,2\r\n\r\n" * 900 + "3,x\r\n", {}, ', line 1801, field 2: "x" is not a number'),
        ("f.csv", ("1,2\n" * 900 + "3,4,5\n").encode("utf-16"), {}, ", line 901, field 3: this row has 3"),
        ("f.csv", gzip.compress(b"1,2\n" * 900 + b"3,x\n"), {}, ", line 901, field 2"),
        ("f.csv", gzip.compress(b"1,2\n" * 900)[:-9], {}, ": the gzip data is damaged or cut short"),
        ("f.csv", "1,2\n3,\n", {"fill": False}, ", line 2, field 2: the field is empty"),
        ("f.csv", 'a,b\n"x\ny",1\nz\n', FRAME, ", line 4, field 2: this row has 1 field"),
        ("f.csv", "a,b,c\n1,2\n3,4\n\n", FRAME | {"header": True}, ", line 2, field 3: this row has 2"),
        ("f.csv", 'a,b\nc,"cut sho', FRAME, ", line 2: a quote is never closed"),
        ("f.csv", "a,1\nb,2.5\n", {"schema": "string,int"}, ', line 2, field 2: "2.5" is not a whole number'),
        ("f.csv", "1\n9223372036854775808\n", {"schema": "int"}, ", line 2, field 1"),
        ("f.csv", "a,1\n", {"schema": "string"}, ": the file has 2 columns, and its schema has 1"),
        ("f.csv", "Zürich\n".encode() + b"\xff\n", FRAME, ", line 2: this line is not UTF-8"),
        ("f.csv", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0", {}, ": this is not a text file"),
        ("f.csv", "", {}, ": the file is empty"),
        ("f.csv", "", {"rows": 2, "cols": 3}, ": the file has 0 rows, but"),
        ("f.csv", "1,2\n", {"skip": 2**62}, ": the file is empty"),
        ("f.csv", "1,2\n", {"cols": 3}, ": the file has 2 columns, but the call of `read` says 3"),
        ("f.csv", "1,2\n", {"rows": 10**15}, ": the file has 1 rows, but"),
        ("f.csv", BANNER + "1 1 0\n", {"format": "csv"}, ': the file is in format "mm", not "csv"'),
        ("f.ijv", "1 1 2\n\n2 9 1\n", {"rows": 2, "cols": 2}, ", line 3, field 2: cell (2, 9) is outside"),
        ("f.ijv", "0 1 2\n", {}, ", line 1, field 1: there is no cell (0, 1)"),
        ("f.ijv", "1 1 2\n1.5 1 2\n", {}, ', line 2, field 1: "1.5" is not a row'),
        ("f.ijv", "1 1 2\n0x10 1 2\n", {}, ', line 2, field 1: "0x10" is not a row'),
        ("f.ijv", "1 1 2\n2 1", {}, ", line 2, field 3: this line has 2 fields, not 3"),
        ("f.ijv", "1 1 a\n3 1 b\n", FRAME | {"rows": 2, "cols": 1}, ", line 2: cell (3, 1) is outside"),
        ("f.mtx", BANNER + "2 2 2\n1 1 1\n", {}, ": the file has 1 entries, but its size line says 2"),
        ("f.mtx", BANNER + "2 2 1\n1 1 1\n2 2 1\n", {}, ": the file has 2 entries"),
        ("f.mtx", BANNER + "9 9 999999999999999\n1 1 1\n", {}, ": the file has 1 entries"),
        ("f.mtx", BANNER + "%\n2 2 1\n1 1 1.5kg\n", {}, ', line 4, field 3: "1.5kg" is not a number'),
        ("f.mtx", BANNER + "2 2\n", {}, ", line 2: expected the numbers of rows, columns and entries"),
        ("f.mtx", BANNER.replace("real", "complex"), {}, ", line 1, field 4: expected real or"),
        (
            "f.mtx",
            BANNER.replace("coordinate", "array") + "999999 999999\n1\n",
            {},
            ": the file has 1 entries",
        ),
        ("f.svm", "1 1:2\n1 0:2\n", {"zero_based": False}, ", line 2, field 2: there is no feature 0"),
        ("f.svm", "1 1:2 4:1\n", {"cols": 3}, ", line 1, field 3: there is no feature 4"),
        ("f.svm", "1 1:2 1:3\n", {}, ", line 1, field 3: feature 1 is given twice"),
        ("f.svm", "1 0x2:3", {}, ', line 1, field 2: expected `column:value`, not "0x2:3"'),
        ("f.svm", "1 1:2 3", {}, ', line 1, field 3: expected `column:value`, not "3"'),
        ("f.xlsx", b"PK\x03\x04 and so on", {}, ": the archive is damaged"),
        ("f", "4.5", {"data_type": "scalar", "value_type": "int"}, ": expected one int"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_damage_is_placed(name, content, parameters, message, short_stretches, either_parser):
    with pytest.raises(FileError, match=re.escape(name + message)):
        read_content(content, name, **parameters)


@pytest.mark.parametrize(
    ("metadata", "parameters", "message"),
    [
        ('{"rows": 3}', {}, "the file has 2 rows, but f.csv.mtd says 3"),
        ('{"nnz": 4}', {}, "the file has 3 non-zeros, but f.csv.mtd says 4"),
        ('{"header": true}', {"header": False}, "`header` is FALSE here, but f.csv.mtd says TRUE"),
        ('{"rows": "many"}', {}, "f.csv.mtd: `rows` must be a number"),
        ('{\n"rows": }', {}, "f.csv.mtd, line 2: this is not JSON"),
        ('{"rows_in_block": 0}', {}, "f.csv.mtd: `rows_in_block` must be at least 1"),
        ('{"sep": "\\ud800"}', {}, "f.csv.mtd: `sep` must be valid Unicode"),
        ("[]", {}, "f.csv.mtd: expected a JSON object"),
    ],
)
def test_a_file_at_odds_with_its_metadata(metadata, parameters, message):
    Path("f.csv.mtd").write_text(metadata)
    with pytest.raises(FileError, match=re.escape(message)):
        read_content("1,2\n0,4\n", **parameters)


def test_a_missing_file_suggests_its_neighbour():
    Path("prices.csv").write_text("1\n")
    with pytest.raises(FileError, match=r"(?s)no such file.*did you mean `prices.csv`"):
        io.read("price.csv")


def test_a_format_that_does_not_exist():
    with pytest.raises(ArgumentError, match="the formats are binary, compressed, csv"):
        read_content("1\n", format="cvs")


def test_a_size_is_checked_before_memory_is_taken():
    with pytest.raises(LimitError, match="needs"):
        read_content(BANNER + "99999999999999 5 1\n1 1 1\n", "f.mtx")
    with open("f.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (10**7, 10**7)}
        )
    with pytest.raises(FileError, match="and the file has 0"):
        io.read("f.npy")


def test_columns_that_are_only_stated_take_no_memory():
    assert read_content("", rows=0, cols=10**12).shape == (0, 10**12)
    with pytest.raises(LimitError, match="columns needs"):
        read_content("\n", rows=0, cols=10**12, **FRAME)


def test_long_runs_of_one_character_take_linear_time():
    """A pattern that backtracked over these would take hours."""
    gap = " " * 2_000_000
    assert plain(read_content(f"1 1 a{gap}b\n", "f.ijv", **FRAME)) == plain(frame(C1=[f"a{gap}b"]))
    assert plain(read_content(f"1{gap}2\n3 4\n")) == plain(np.array([[1.0, 2], [3, 4]]))
    with pytest.raises(FileError, match="is not a number"):
        read_content("1" * 1_000_000 + "x,2\n")
    with pytest.raises(ArgumentError, match="not JSON"):
        TRANSFORM_ENCODE(frame(a=["x"]), '"\\' * 500_000)


@pytest.mark.parametrize(
    "script",
    [
        'write(text, "f")',
        "print(as.frame(text))",
        """[X, M] = transformencode(target=as.frame("a"), spec="{recode: ['" + text + "']}"); print(X)""",
    ],
)
def test_text_that_is_not_unicode(script):
    """As an argument on the command line is, if its bytes are not UTF-8."""
    with pytest.raises(Error, match="not valid Unicode"):
        dml_values(script, {"text": "\udc80"}, [])


def test_a_changed_bit_in_a_page_of_parquet():
    matrix = np.random.default_rng(0).random((1000, 1))
    io.write(matrix, "f.parquet")
    content = bytearray(Path("f.parquet").read_bytes())
    content[content.index(matrix[500].tobytes())] ^= 1
    with pytest.raises(FileError, match="checksum"):
        read_content(content, "f.parquet")


def test_pickles_are_never_loaded():
    np.save("f.npy", np.array([{}], object))
    with pytest.raises(FileError, match="Python objects"):
        io.read("f.npy")


def test_an_archive_with_an_index_outside_its_matrix():
    matrix = scipy.sparse.eye_array(3, format="csr")
    matrix.indices[1] = 10**6
    scipy.sparse.save_npz("f.npz", matrix)
    with pytest.raises(FileError, match="damaged"):
        io.read("f.npz")


@pytest.mark.parametrize(
    "value", [np.eye(1002, 2, -1000), frame(a=["x", None], b=[1.5, None])], ids=["matrix", "frame"]
)
@pytest.mark.parametrize("format", ["binary", "compressed", "parquet"])
def test_a_binary_file_cut_anywhere(format, value):
    io.write(value, "f", {"format": format})
    content = Path("f").read_bytes()
    for length in range(0, len(content), 1 + len(content) // 300):
        Path("f").write_bytes(content[:length])
        with pytest.raises(FileError):
            io.read("f")


def test_a_later_part_that_starts_in_no_encoding():
    Path("f").mkdir()
    Path("f/part-0").write_text("a,b\n1,2\n")
    Path("f/part-1").write_bytes(b"\xc8\x99,\xda\n")
    with pytest.raises(FileError, match="part-1, line 1: this line is not UTF-8"):
        io.read("f")


def test_a_missing_part():
    matrix = np.ones((2000, 1))
    target = io.plan_write("x", {"format": "binary"}, matrix.shape, nonzeros=2000)
    with io.writing_parts(target) as folder:
        io.write_part(matrix[:1000], folder, target, 0, 0)
    with pytest.raises(FileError, match="1000 non-zeros"):
        io.read("x")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", " \n\n"])
def test_counts_of_every_length(end):
    cols = [int("123456789012345678"[:digits]) for digits in range(1, 19)]
    lines = [f"{10**18 - 1} 18"] + [f"{'0' * at}1 {col} {at}.5" for at, col in enumerate(cols)]
    found = read_content(BANNER + "1 " + end.join(lines), "f.mtx")
    assert (found.indices + 1).tolist() == cols
    assert found.data.tolist() == [at + 0.5 for at in range(18)]


@pytest.mark.parametrize(
    "line",
    [
        "4294967297 1 1",
        "18446744073709551617 1 1",
        "1 -1 1",
        "1: 1 1",
        "1 1 1.5kg",
        "1 1\r1",
        "1 1 1 1",
        "0x1 1 1",
    ],
)
def test_a_damaged_cell_among_tidy_ones(line):
    with pytest.raises(FileError, match="line 4, field"):
        read_content(f"{BANNER}9 9 3\n1 2 3\n{line}\n2 2 3\n", "f.mtx")


@pytest.mark.parametrize("shape", [(2, 2), (200, 200)])
def test_repeated_cells(shape):
    lines, size = "2 1 5\n1 1 1\n2 1 7\n1 2 3\n1 2 0\n", dict(zip(("rows", "cols"), shape))
    expected = np.zeros(shape)
    expected[:2, :2] = [[1, 0], [7, 0]]
    assert plain(read_content(lines, "f.ijv", **size)) == plain(expected)
    expected[:2, :2] = [[1, 3], [12, 0]]
    assert plain(read_content(f"{BANNER}{shape[0]} {shape[1]} 5\n{lines}", "f.mtx")) == plain(expected)


INSERTS = [
    b"\n",
    b"\r",
    b",",
    b";",
    b'"',
    b" ",
    b"\t",
    b":",
    b"-",
    b"0",
    b"99999",
    b"\0",
    b"\xff",
    b"e",
    b"#",
]
INSERTS += [b"\x7f\xff\xff\xff", b"\xff\xff\xff\xff", b"\xef\xbb\xbf", b"\xc2\xb7", b"nan", b"\x1f", b"\x0c"]


def mutated(content, random):
    content = bytearray(content)
    for _ in range(random.integers(1, 4)):
        at, insert = random.integers(len(content) + 1), INSERTS[random.integers(len(INSERTS))]
        span, new = [
            (0, insert),
            (len(insert), insert),
            (1, random.bytes(1)),
            (random.integers(1, 9), b""),
            (0, content[random.integers(at + 1) : at]),
            (len(content), b""),
        ][random.integers(6)]
        content[at : at + span] = new
    return bytes(content)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "kind",
    [f"matrix {format}" for format in ("csv", "text", "mm", "libsvm", "binary", "npy", "npz", "hdf5")]
    + [f"frame {format}" for format in ("csv", "text", "binary", "jsonl")],
)
def test_mutations_give_a_sound_value_or_a_message(kind, short_stretches, monkeypatch):
    monkeypatch.setattr("matfuse.values.memory.machine_memory", lambda: 1 << 27)
    (data_type, format), refused = kind.split(), 0
    for seed in range(ROUNDS):
        random = np.random.default_rng(seed)
        value = random_matrix(random, 7) if data_type == "matrix" else random_frame(random, PLAIN_TEXTS, 6)
        io.write(value, "f", {"format": format, "header": bool(seed % 2)})
        metadata, parameters = Path("f.mtd"), {}
        victim = metadata if metadata.exists() and seed % 7 == 0 else Path("f")
        if victim != metadata and metadata.exists() and seed % 3:
            parameters = {
                key: json.loads(metadata.read_text())[key] for key in ("data_type", "format")[: seed % 3]
            }
            metadata.unlink()
        victim.write_bytes(content := mutated(victim.read_bytes(), random))
        try:
            assert_sound(io.read("f", parameters))
        except Error:
            refused += 1
        except Exception as fault:
            fault.add_note(f"seed {seed}: {victim} holds {content!r}, read with {parameters}")
            raise
    assert refused > ROUNDS / 20
