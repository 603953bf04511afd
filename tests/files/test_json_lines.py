"""JSON lines as people and other programs save them."""

import gzip
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from file_samples import HARD_TEXTS, frame, plain, read_content, read_in_pieces

from matfuse import io
from matfuse.ops.library.frames.transforms import TRANSFORM_ENCODE
from matfuse.support.errors import FileError

CLEAN = '{"ferry":"Zürich","fare":4.5,"seats":20,"full":true}\n'
CLEAN += '{"ferry":null,"fare":3,"seats":null,"full":false}\n'
TRIPS = frame(ferry=["Zürich", None], fare=[4.5, 3.0], seats=[20, None], full=[True, False])
FRAME = {"data_type": "frame"}


def read(content, **parameters):
    return plain(read_content(content, "f.jsonl", **parameters))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", " \n\n\t").replace(":", " : "),
        CLEAN.replace('"ferry":null,', "").replace('"seats":null,', ""),
        CLEAN.replace("ü", "\\u00fc").replace("\n{", "\n\ufeff{"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("latin-1"),
        gzip.compress(CLEAN.encode()),
    ],
    ids=range(10),
)
def test_variants_of_one_file(content):
    assert read(content) == plain(read_content(content, "unnamed")) == plain(TRIPS)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "2.5", "NaN", '"-Infinity"'], [1, 2.5, np.nan, -np.inf]),
        (["9007199254740993", "null"], [2**53 + 1, None]),
        (["18446744073709551615", "1"], ["18446744073709551615", "1"]),
        (["1", '"one"', "true", "2.5"], ["1", "one", "true", "2.5"]),
        (['"2026-01-31T09:15:00"', '""'], ["2026-01-31T09:15:00", ""]),
        (['[1, "é"]', "[]"], ['[1,"é"]', "[]"]),
    ],
)
def test_a_column_takes_the_narrowest_type_that_holds_its_values(cells, expected):
    wanted = frame(a=[float(cell) for cell in expected] if 2.5 in expected else expected)
    assert repr(read("".join(f'{{"a": {cell}}}\n' for cell in cells), **FRAME)) == repr(plain(wanted))


def test_nested_objects_become_columns():
    found = read('{"at": {"x": 1, "y": {"z": "a"}}, "n": 2}\n{"at": null, "n": 3}\n{"at": {"x": 4}, "n": 5}')
    assert found == plain(frame(**{"at/x": [1, None, 4], "at/y/z": ["a", None, None], "n": [2, 3, 5]}))


def test_keys_and_types_that_first_appear_late(short_stretches, monkeypatch):
    monkeypatch.setattr("matfuse.io.lines.SAMPLE_BYTES", 100)
    rows = [{"n": n, "code": n, "unset": None, "at": None} for n in range(200)]
    rows[120]["n"], rows[150]["code"], rows[160]["unset"], rows[170]["at"] = 0.5, "x", True, {"x": 1}
    rows[199]["rare"] = "yes"
    expected = {
        "n": [float(row["n"]) for row in rows],
        "code": [str(row["code"]) for row in rows],
        "unset": [row["unset"] for row in rows],
        "at/x": [row["at"] and row["at"]["x"] for row in rows],
        "rare": [row.get("rare") for row in rows],
    }
    assert read("\n".join(map(json.dumps, rows))) == plain(frame(**expected))
    assert plain(read_in_pieces("f.jsonl", 1000)) == plain(frame(**expected))


def test_a_table_of_numbers_is_a_matrix():
    assert read('{"a": 1, "b": true}\n{"b": null, "c": 2.5}') == plain(
        np.array([[1, 1, np.nan], [np.nan, np.nan, 2.5]])
    )


def test_systemds_quotes_its_numbers():
    content = '{"b":"true","n":{"x":"1.0E20","i":"3"}}\n{"b":"false","n":{"x":"1.5","i":"-1"}}\n'
    typed = frame(**{"b": [True, False], "n/x": [1e20, 1.5], "n/i": [3, -1]})
    assert read(content, schema="boolean,double,int") == plain(typed)
    assert read(content, data_type="matrix") == plain(np.array([[1, 1e20, 3], [0, 1.5, -1]]))


def test_to_pandas_and_back():
    table = frame(**{'the "text"\n': [*HARD_TEXTS, "\\", "\0"], "x": [n / 4 for n in range(19)]})
    io.write(table, "ours.jsonl")
    pd.read_json("ours.jsonl", lines=True, dtype=False).to_json("theirs.jsonl", orient="records", lines=True)
    assert plain(io.read("theirs.jsonl")) == plain(table)


def test_what_we_write_is_strict_json():
    io.write(frame(x=[np.nan, np.inf, None]), "f.jsonl")
    assert Path("f.jsonl").read_text() == '{"x":"NaN"}\n{"x":"Infinity"}\n{"x":null}\n'
    assert repr(plain(io.read("f.jsonl"))) == repr([("x", "FP64", [np.nan, np.inf, None])])


@pytest.mark.parametrize(
    ("content", "parameters", "message"),
    [
        ('{"a": 1}\n' * 90 + '{"a": ', {}, ", line 91: this is not JSON at character 6"),
        (
            '{"a": 1}\r\n\r\n{"a": 1} {"a": 2}\r\n',
            {},
            ", line 3: this is not JSON at character 10: Extra data",
        ),
        ('[{"a": 1}, {"a": 2}]', {}, ", line 1: expected an object"),
        ('{"a": 1}\nnull\n', {}, ", line 2: expected an object"),
        ('{\n  "a": 1\n}\n', {}, "pandas writes that with lines=True"),
        ('{"a": 1, "b": 2, "a": 3}', {}, ", line 1: the key `a` is there twice"),
        ('{"a": "\\ud800"}', {}, ", line 1: a string holds half of a surrogate pair"),
        ('{"a":' * 100_000, {}, "nested too deeply"),
        ('{"a": 1}\n\n{"a": "x"}', {"data_type": "matrix"}, ', line 3: under `a`, "x" is not a number'),
        ('{"a": 1}\n{"a": 1.5}', {"schema": "int"}, ', line 2: under `a`, "1.5" is not a whole number'),
        ('{"a": 1}', {"schema": "int,int"}, "the file has 1 columns, and its schema has 2"),
        ('{"a": 1}', {"rows": 2}, "the file has 1 rows, but the call of `read` says 2"),
        ("\n", {}, "the file is empty"),
    ],
    ids=range(13),
)
def test_damage(content, parameters, message, short_stretches):
    with pytest.raises(FileError, match=re.escape(message)):
        read(content, **parameters)


@pytest.mark.parametrize(("added", "message"), [('{"a":3,"b":4}', "no key `b`"), ('{"a":3}', "has 3 rows")])
def test_our_own_file_after_an_edit(added, message):
    io.write(frame(a=[1, 2]), "f.jsonl")
    with pytest.raises(FileError, match=message):
        read(Path("f.jsonl").read_text() + added)


def test_a_whole_document_is_not_taken_for_a_row():
    with pytest.raises(FileError, match="may be a JSON document"):
        read_content(pd.DataFrame(np.eye(2)).to_json(), "f.json")


def test_frames_that_json_cannot_hold():
    with pytest.raises(FileError, match="two columns are named `a`"):
        io.write(frame(a=[1], b=[2]).named(["a", "a"]), "f.jsonl")
    with pytest.raises(FileError, match="what a transform has fitted"):
        io.write(TRANSFORM_ENCODE(frame(a=["x"]), "{recode: [a]}")[1], "f.jsonl")
