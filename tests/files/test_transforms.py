"""Feature transforms against plain Python, and split over runs of rows."""

import contextlib
import math
import re
from collections import Counter

import numpy as np
import pytest
from file_samples import frame, plain
from support import dml_values

from matfuse.ops.library.frames.hashing import string_hashes
from matfuse.ops.library.frames.tokenizer import tokenize
from matfuse.ops.library.frames.transform import decode, encode, fit, parse_spec, summarise
from matfuse.support.errors import ArgumentError, Error
from matfuse.values import Sparse, as_dense

NAN = np.nan
EVERYTHING = """{recode: [a], dummycode: [b, d], hash: [c], K: 5, omit: [c],
    bin: [{name: d, method: equi-height, numbins: 4}, {name: e, method: equi-width, numbins: 3}],
    impute: [{name: a, method: global_mode}, {name: f, method: global_mean}]}"""


def encoded(table, spec):
    values = dml_values("[X, M] = transformencode(target=F, spec=s)", {"F": table, "s": spec}, ["X", "M"])
    return values["X"], values["M"]


def java_hash(text):
    code = 0
    for unit in np.frombuffer(text.encode("utf-16-le"), "<u2").tolist():
        code = (31 * code + unit) % 2**32
    return code - 2**32 * (code >= 2**31)


def random_columns(seed, rows=60):
    random = np.random.default_rng(seed)

    def draw(*choices):
        return [(*choices, None)[at] for at in random.integers(len(choices) + 1, size=rows)]

    labels, numbers = ["x", "y·z", "🦉", "a longer label"], (random.integers(-40, 40, 9) / 4).tolist()
    return {name: draw(*labels) for name in "abc"} | {name: draw(*numbers) for name in "def"}


def by_hand(columns):
    present = {name: [cell for cell in cells if cell is not None] for name, cells in columns.items()}
    order = {name: list(dict.fromkeys(present[name])) for name in "ab"}
    heights = [sorted(present["d"])[math.ceil(len(present["d"]) * i / 4) - 1] for i in (1, 2, 3)]
    low, high = min(present["e"]), max(present["e"])
    for a, b, c, d, e, f in zip(*columns.values()):
        if c is not None:
            yield [
                order["a"].index(a or Counter(present["a"]).most_common(1)[0][0]) + 1,
                *(b == label for label in order["b"]),
                abs(java_hash(c)) % 5 + 1,
                *(d is not None and sum(d > edge for edge in heights) == bin for bin in range(4)),
                NAN if e is None else max(math.ceil((e - low) * 3 / (high - low)), 1),
                np.mean(present["f"]) if f is None else f,
            ]


@pytest.mark.parametrize("seed", range(10))
def test_every_transform_at_once(seed):
    columns = random_columns(seed)
    X, _ = encoded(frame(**columns), EVERYTHING)
    np.testing.assert_array_equal(as_dense(X), np.array(list(by_hand(columns)), float))


@pytest.mark.parametrize("seed", range(5))
def test_fitting_in_runs_of_rows_changes_nothing(seed):
    table = frame(**random_columns(seed))
    X, M = encoded(table, EVERYTHING)
    transforms = parse_spec(EVERYTHING, table.names)
    runs = [table.row_range(start, stop) for start, stop in ((0, 1), (1, 1), (1, 37), (37, 60))]
    meta = fit([summarise(run, transforms) for run in runs], transforms)
    assert plain(meta) == plain(M)
    assert plain(np.vstack([as_dense(encode(run, transforms, meta)) for run in runs])) == plain(X)


def test_dummy_coding_is_sparse_and_decodes():
    labels = [f"id {n * 7 % 50_000}" if n % 9 else None for n in range(200_000)]
    table, spec = frame(id=labels, x=[float(n % 3) for n in range(200_000)]), "{dummycode: [id]}"
    X, M = encoded(table, spec)
    assert isinstance(X, Sparse)
    assert X.shape == (200_000, 50_001)
    assert plain(decode(X, parse_spec(spec, M.names), M)) == plain(table)


def test_hashes_are_java_s():
    texts = ["", "the", "polygenelubricants", "Zürich 🦉", "x" * 5000, ""]
    assert string_hashes(texts).tolist() == list(map(java_hash, texts))
    assert java_hash("polygenelubricants") == -(2**31)


@pytest.mark.parametrize(
    ("cells", "spec", "expected"),
    [
        ([2.5, NAN, 1.0, 2.5], "{recode: [a]}", [1, NAN, 2, 1]),
        (["x", "", None], "{recode: [a]}", [1, NAN, NAN]),
        ([None, None], "{recode: [a]}", [NAN, NAN]),
        (["x", None], "{recode: [a], impute: [{name: a, method: constant, value: other}]}", [1, 2]),
        (["1", "NA", "3", "3"], "{impute: [{name: a, method: global_mode}]}", [1, 3, 3, 3]),
        ([None, None], "{impute: [{name: a, method: global_mean}]}", [NAN, NAN]),
        ([4.0, 4.0], "{bin: [{name: a, method: equi-width, numbins: 3}]}", [1, 1]),
        ([-1e308, 1e308, 1.0, np.inf], "{bin: [{name: a, numbins: 2}]}", [1, 2, 2, 2]),
        (
            [0.0, 9.0, None, 9.0],
            "{bin: [{name: a, numbins: 3}], impute: [{name: a, method: global_mean}]}",
            [1, 3, 2, 3],
        ),
        (["1", "?", "2"], "{omit: [a]}", [1, 2]),
        (["x", "y"], "{'ids': TRUE, \"recode\": [1.0,],}", [1, 2]),
    ],
)
def test_edges(cells, spec, expected):
    assert plain(encoded(frame(a=cells), spec)[0]) == plain(np.array([expected], float).T)


def test_a_number_is_the_same_category_in_any_type():
    _, M = encoded(frame(a=[7, 3]), "{recode: [a]}")
    assert encode(frame(a=[3.0, 7.0]), parse_spec("{recode: [a]}", ["a"]), M).tolist() == [[2], [1]]


def test_a_binned_and_dummy_coded_column_decodes_to_midpoints():
    spec = "{bin: [{name: first name, numbins: 2}], dummycode: [first name]}"
    X, M = encoded(frame(**{"first name": [0.0, 8.0, None]}), spec)
    assert plain(decode(X, parse_spec(spec, M.names), M)) == [("first name", "STRING", ["2.0", "6.0", None])]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("{recod: [a]}", '"recod" is not a key of the spec'),
        ("{recode: [fabric]}", '"fabric" is not a column'),
        ("{recode: [1]}", "`ids: true`"),
        ("{ids: true, recode: [3]}", "from 1 to 2, not 3"),
        ("{recode: [a], bin: [{name: b, method: widest, numbins: 2}]}", '"widest" is not a binning method'),
        ("{hash: [a]}", "`K`"),
        ("{hash: [a], recode: [a], K: 2}", "in both `recode` and `hash`"),
        ("{recode: [a]", "not JSON"),
        ("{}", 'in row 1 of column `a`, "x" is not a number'),
    ],
)
def test_mistakes_in_a_spec(spec, message):
    with pytest.raises(ArgumentError, match=re.escape(message)):
        encoded(frame(a=["x"], b=["1"]), spec)


def test_metadata_from_another_spec():
    table = frame(a=["1"], b=["2"])
    _, M = encoded(table, "{recode: [a]}")
    with pytest.raises(ArgumentError, match="column `b` is recoded, and the metadata does not"):
        encode(table, parse_spec("{recode: [b]}", table.names), M)


def test_a_mutated_spec_is_refused_or_works():
    random, worked = np.random.default_rng(0), 0
    tokens = re.findall(r"[-\w]+|\S", EVERYTHING)
    table = frame(**random_columns(0, 12))
    for _ in range(400):
        changed = list(tokens)
        changed[random.integers(len(tokens))] = random.choice(
            [*tokens, "", "'", '"', "null", "1e999", "-1", "[]"]
        )
        with contextlib.suppress(Error):
            transforms = parse_spec(" ".join(changed), table.names)
            encode(table, transforms, fit([summarise(table, transforms)], transforms))
            worked += 1
    assert 0 < worked < 200


@pytest.mark.parametrize(
    ("header", "spec", "hint"),
    [
        ("FALSE", "{recode: [city]}", "header=TRUE"),
        ("FALSE", "{ids: true, recode: [2]}", "header=TRUE"),
        ("TRUE", "{recode: [size]}", "under `recode`"),
    ],
)
def test_a_forgotten_header_or_text_column_gets_a_hint(header, spec, hint, tmp_path):
    (tmp_path / "flats.csv").write_text("size;city\n46,1;Bonn\n;Jena\n", "utf-8-sig", newline="\r\n")
    script = f"""F = read("{tmp_path}/flats.csv", data_type="frame", header={header})
        [X, M] = transformencode(target=F, spec="{spec}")"""
    with pytest.raises(ArgumentError) as caught:
        dml_values(script, outputs=["X"])
    assert hint in caught.value.hint


def test_columns_that_moved_after_the_fit_are_refused():
    _, meta = encoded(frame(a=["x", "y"], b=["y", "x"]), "{recode: [a, b]}")
    moved = frame(b=["y"], a=["x"])
    with pytest.raises(ArgumentError, match="`b` is column 1 here, and was column 2"):
        encode(moved, parse_spec("{recode: [a, b]}", moved.names), meta)
    assert encode(moved, parse_spec("{ids: true, recode: [1, 2]}", moved.names), meta).tolist() == [[2, 2]]


@pytest.mark.parametrize("regex", ["(", "a{99999999999}", "(?u)a", "(" * 5000], ids=lambda regex: regex[:9])
def test_a_pattern_between_words_that_does_not_compile(regex):
    spec = f"{{algo: split, out: count, id_cols: [1], tokenize_col: 1, algo_params: {{regex: '{regex}'}}}}"
    with pytest.raises(ArgumentError, match="not a regular expression"):
        tokenize(frame(a=["x"]), spec, 3)
