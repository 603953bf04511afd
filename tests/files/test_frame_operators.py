"""Frames in DML, where the conformance cases do not reach: nulls, extremes and mistakes."""

import re
import subprocess
import sys

import numpy as np
import pytest
from file_samples import frame, plain
from support import LEVELS, dml_values, run_dml

from matfuse.support.errors import Error

F = frame(s=["b", None, "10"], n=[2**53 + 1, None, 0], x=[0.5, np.inf, None], b=[True, None, False])


def value_of(expression, **inputs):
    return dml_values(f"R = {expression}", {"F": F} | inputs, ["R"])["R"]


def cells_of(expression, **inputs):
    return [cells for _, _, cells in plain(value_of(expression, **inputs))]


@pytest.mark.parametrize(
    ("symbol", "expected"),
    [
        ("==", [1, 0, 0]),
        ("!=", [0, 1, 1]),
        ("<", [0, 0, 1]),
        ("<=", [1, 0, 1]),
        (">", [0, 0, 0]),
        (">=", [1, 0, 0]),
    ],
)
def test_null_equals_only_null(symbol, expected):
    assert cells_of(f"A {symbol} B", A=frame(a=[None, None, 1]), B=frame(b=[None, 2.0, 1.5])) == [expected]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("rbind(F[1:2, 2], F[1, 3])", frame(n=[2.0**53, None, 0.5])),
        ("rbind(F[, 4], F[1, 1], F[1, 3])", frame(b=["true", None, "false", "b", "0.5"])),
        ("cbind(F[1, 1], F[3, 1])", frame(C1=["b"], C2=["10"])),
        ("replace(target=F[, 2], pattern=0, replacement=0.5)", frame(n=[2.0**53, None, 0.5])),
        ("replace(target=F[, 2], pattern=0, replacement=NaN)", frame(n=[2**53 + 1, None, None])),
        ('replace(target=F[, 2], pattern="0", replacement="9")', frame(n=[2**53 + 1, None, 9])),
        ("replace(target=F[, 3], pattern=NaN, replacement=0)", frame(x=[0.5, np.inf, 0.0])),
        ('replace(target=F[, 1], pattern=10, replacement="ten")', frame(s=["b", None, "ten"])),
        ("replace(target=F[, 4], pattern=1, replacement=0)", frame(b=[True, None, False])),
        (
            'removeEmpty(target=F[, 2:4], margin="rows")',
            frame(n=[2**53 + 1, None], x=[0.5, np.inf], b=[True, None]),
        ),
        ('removeEmpty(target=F[3, ], margin="cols")', frame(s=["10"])),
        ('frame(["1", "x"], rows=2, cols=2, schema=["INT64", "STRING"])', frame(C1=[1, 1], C2=["x", "x"])),
        ('frame(1.5, rows=1, cols=2, schema="int,double")', frame(C1=[1], C2=[1.5])),
        ('as.frame(matrix("0 0.1", 1, 2), list("a", "b"))', frame(a=[0.0], b=[0.1])),
        ("as.frame(list(F[1, 1]))", frame(s=["b"])),
        ('applySchema(F[, 2], as.frame("STRING"))', frame(n=["9007199254740993", None, "0"])),
        ("applySchema(F[, 2], detectSchema(F[, 2]))", frame(n=[2**53 + 1, None, 0])),
        ("typeof(F[, 3:4])", frame(C1=["FP64"], C2=["BOOLEAN"])),
    ],
)
def test_results(expression, expected):
    assert plain(value_of(expression)) == plain(expected)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["t", "FALSE"], "BOOLEAN"),
        (["1.0", "-7", None], "INT32·n"),
        (["ab", None], "STRING"),
        (["2147483648"], "INT64"),
        (["9223372036854775808"], "FP64"),
        (["0.1", "1.234567", "NaN"], "FP32"),
        (["12345.67"], "FP64"),
        (["1e40"], "FP64"),
        (["a", "é"], "CHARACTER"),
        (["00ab12cd"], "STRING"),
        (["NA", "1"], "STRING"),
        ([0.1, 0.5], "FP64"),
    ],
)
def test_detected_types_lose_nothing(cells, expected):
    assert cells_of("detectSchema(G)", G=frame(a=cells)) == [[expected]]


def test_whole_numbers_fit_a_column_of_doubles():
    cleaned = cells_of('dropInvalidType(G, as.frame("FP64"))', G=frame(a=["3", "2.5", "x", None]))
    assert cleaned == [["3", "2.5", None, None]]


def test_text_as_numbers():
    matrix = value_of("as.matrix(G)", G=frame(a=[" 2 ", "+1e3", "TRUE", "n/a", "", None, "-Inf"]))
    assert plain(matrix) == plain(np.array([[2, 1000, 1, np.nan, np.nan, np.nan, -np.inf]]).T)


@pytest.mark.parametrize("level", LEVELS)
def test_a_frame_is_a_value(level):
    script = """
        mark = function(Frame[Unknown] G, Integer i) return (Frame[Unknown] G) { G[i, 2] = i * 2.5 }
        X = matrix(1, 3, 1)
        N = as.frame(X)
        F = cbind(frame("-", rows=3, cols=1), N)
        G = F
        for (i in 1:3) {
          X[i, 1] = 0
          G = mark(G, i)
          G[i, 1] = "row " + i
          if (as.scalar(G[i, 1] != F[i, 1])) N = rbind(N, G[i, 2])
        }
        print(sum(as.matrix(F[, 2])) + " " + sum(as.matrix(N)) + " " + as.scalar(G[3, 1]) + " " + nrow(N))
    """
    assert run_dml(script, level) == "3.0 18.0 row 3 6\n"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("R = F[4, 1]", "row 4 is outside the 3 rows"),
        ('F[2, 2] = "many"; R = F', 'in row 2 of column `n`, "many" is not a whole number'),
        ("F[1:2, 1] = F[1, 1]; R = F", "cannot assign a 1 x 1 frame to a 2 x 1 range"),
        ("R = as.matrix(F)", 'in row 1 of column `s`, "b" is not a number'),
        ("R = as.scalar(F)", "needs a 1 x 1 frame, not a 3 x 4 one"),
        ("R = cbind(F, F[1, ])", "cannot `cbind` a 3 x 4 frame and a 1 x 4 frame"),
        ("R = F == F[1, ]", "cannot compare a 3 x 4 frame with a 1 x 4 frame"),
        ('R = applySchema(F[, 2], as.frame("INT32"))', "is not a whole number of 32 bits"),
        ('R = applySchema(F[, 1], as.frame("DATE"))', '"DATE" is not a column type'),
        ("R = applySchema(F, F)", "the schema must be a 1 x 4 frame"),
        ('R = frame(["a", "b", "c"], rows=2, cols=2)', "needs 1, 2 or 4 values, not 3"),
        ('R = frame("a", rows=1e12, cols=9)', "of memory"),
        ('R = removeEmpty(target=F, margin="rows", select=matrix(1, 2, 1))', "must be 3 x 1, not 2 x 1"),
        (
            'R = tokenize(target=F, spec="{algo: split, out: bag}", max_tokens=2)',
            '"bag" is not a value of `out`',
        ),
        ('write(F, "f", format="mm"); R = F', 'format "mm" cannot hold a frame'),
    ],
)
def test_mistakes(script, message):
    with pytest.raises(Error, match=re.escape(message)):
        dml_values(script, {"F": F}, ["R"])


def test_only_a_script_with_files_or_frames_loads_their_libraries():
    check = "import sys, matfuse.frontends.dml; sys.exit(bool({'pyarrow', 'matfuse.io'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


PEOPLE = frame(
    name=["cy", "al", None, "bo", "al"], age=["9", "10", "10", None, "8"], paid=["yes", "no"] * 2 + [None]
)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ('P[, 3] == "yes"', [1, 0, 1, 0, 0]),
        ('P[, 3] != "yes"', [0, 1, 0, 1, 1]),
        ('"b" > P[, 1]', [0, 1, 0, 0, 1]),
        ("P[, 2] >= 9", [1, 1, 1, 0, 0]),
        ("F[, 2] == 9007199254740992", [0, 0, 0]),
        ('F[, 2] == "9007199254740993"', [1, 0, 0]),
        ('F[, 2] < "0.5"', [0, 0, 1]),
        ('F[, 3] == "0.50"', [1, 0, 0]),
        ('F[, 3] == "yes"', [0, 0, 0]),
        ("F[, 4] == TRUE", [1, 0, 0]),
        ('F[1, ] == "b"', [1, 0, 0, 0]),
        ('frame("0.1", rows=1, cols=1, schema="FP32") == 0.1', [1]),
        ("order(target=P, by=2, index.return=TRUE)", [5, 1, 2, 3, 4]),
        ('order(target=P, by=matrix("1 2", 1, 2), index.return=TRUE)', [5, 2, 4, 1, 3]),
        ("order(target=P, decreasing=TRUE, index.return=TRUE)", [3, 1, 4, 2, 5]),
        ("order(target=P[1:2, ], by=3, index.return=TRUE)", [2, 1]),
    ],
)
def test_comparing_with_a_scalar_and_ordering(expression, expected, level):
    script = f"for (i in 1:2) R = {expression}"
    assert dml_values(script, {"P": PEOPLE, "F": F}, ["R"], level)["R"].ravel().tolist() == expected


def test_text_is_not_compared_with_a_number():
    with pytest.raises(Error, match='in row 1 of column `s`, "b" is not a number'):
        value_of("F[, 1] > 3")


def test_an_ordered_frame_keeps_its_names_and_types():
    assert plain(value_of("order(target=F[, 2:4], by=1)")) == plain(
        frame(n=[0, 2**53 + 1, None], x=[None, 0.5, np.inf], b=[False, True, None])
    )


@pytest.mark.parametrize("level", LEVELS)
def test_split_takes_the_same_rows_of_a_frame_as_of_a_matrix(level):
    script = "[A, B, a, b] = split(X=P, Y=seq(1, 5), f=0.6, cont=FALSE, seed=3)"
    parts = dml_values(script, {"P": PEOPLE}, list("ABab"), level)
    for part, rows in ((parts["A"], parts["a"]), (parts["B"], parts["b"])):
        assert part.to_arrow() == PEOPLE.to_arrow().take(rows[:, 0].astype(int) - 1)
    assert (len(parts["a"]), len(parts["b"])) == (3, 2)


@pytest.mark.parametrize(
    ("new", "words"),
    [
        ("P[, 1:2]", "it lacks `paid`"),
        ("cbind(P[, 1], P[, 3])", "it lacks `age`"),
        ("cbind(as.frame(seq(1, 5)), P)", "the fit had no `C1`"),
    ],
)
def test_applying_a_transform_to_other_columns_says_what_to_do(new, words):
    names = [name for name in value_of(new, P=PEOPLE).names if name != "C1"]
    fit = f'[X, M] = transformencode(target=P, spec="{{recode: [name, age, paid]}}"); F = {new}\n'
    with pytest.raises(Error, match=words) as caught:
        dml_values(
            fit + 'R = transformapply(target=F, spec="{recode: [name, age, paid]}", meta=M)',
            {"P": PEOPLE},
            "R",
        )
    name, change = re.search(r"say (\w+)=(.*[])])(, and take|$)", caught.value.hint).group(1, 2)
    given = {"target": "F", "meta": "M", "spec": f'"{{recode: [{", ".join(names)}]}}"', name: change}
    call = f"R = transformapply({', '.join(f'{key}={value}' for key, value in given.items())})"
    out = dml_values(fit + call, {"P": PEOPLE}, "XR")
    np.testing.assert_array_equal(out["R"], out["X"][:, [PEOPLE.names.index(name) for name in names]])
