"""`map`: Java's meaning, by closures and by Arrow's kernels, and what is refused.

`java_answers.jsonl` holds what SystemDS 3.4.0 gave on Java 17 for each lambda and cell, or null if it threw.
"""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from cases import run_command
from file_samples import frame, plain
from support import dml_values

from matfuse.ops.library.frames import mapper
from matfuse.ops.library.frames.mapping import MAP
from matfuse.ops.library.frames.porter import stem
from matfuse.support.errors import Error

HEADER, *ANSWERS = map(
    json.loads, Path(__file__).with_name("java_answers.jsonl").read_text("utf-8").splitlines()
)
LONG = mapper.FEWEST_FOR_ARROW


def mapped(function, cells):
    return MAP(frame(word=cells), function).columns[0].cells.to_pylist()


def cells_of(result):
    return [cells for _, _, cells in plain(result)]


def or_null(function, cell):
    try:
        return mapped(function, [cell])[0]
    except Error as error:
        assert "the lambda of `map` fails" in error.message
        return None


@pytest.mark.parametrize(("function", "answers"), ANSWERS, ids=[function[5:45] for function, _ in ANSWERS])
def test_java_gives_the_same(function, answers):
    assert [or_null(function, cell) for cell in HEADER["cells"]] == answers
    pairs = [(None, None), *[pair for pair in zip(HEADER["cells"], answers) if pair[1] is not None]] * LONG
    assert mapped(function, [cell for cell, _ in pairs]) == [answer for _, answer in pairs]


WORDS = [f"{' ' * (n % 3)}Ab,{n}x\t,{',' * (n % 2)}" for n in range(LONG)]
NUMBERS = [str((n - 40) * 21_474_836) for n in range(LONG)]


@pytest.mark.parametrize(
    ("body", "cells"),
    [
        ("x.toLowerCase().trim() + x.toUpperCase().strip() + x.length()", WORDS),
        ('x.contains("1") && !x.startsWith(" ") || x.endsWith(",,") & x.equalsIgnoreCase("")', WORDS),
        ('x.indexOf("7") < 0 ? x.substring(1, 4) : x.equals("a") ? "b" : x.replace("x", "\\\\")', WORDS),
        ("x.length() > 8 ? x.substring(9) : x", WORDS),
        (
            'x.replaceAll("(?i)^ ?(a)|[^\\\\p{Alnum}]+$|\\\\b(\\\\d)", "$2\\\\\\\\$1") + x.matches(".*2.*")',
            WORDS,
        ),
        ('x.split(",")[1] + x.split(",").length', WORDS),
        ("Integer.parseInt(x) * 3 / -7 - x.length()", NUMBERS),
        ("Long.parseLong(x) * 99999999999L", NUMBERS),
        ('Math.sqrt(Double.parseDouble(x)) + " " + 1 / Math.floor(Double.valueOf(x) / 1e9)', NUMBERS),
    ],
)
def test_kernels_run_and_agree_with_closures(body, cells, monkeypatch):
    expected = [mapped(f"x -> {body}", [cell])[0] for cell in cells]
    monkeypatch.setattr(mapper, "PIECE", 64)
    monkeypatch.delattr(mapper, "_one_by_one")
    assert mapped(f"x -> {body}", [*cells, None]) == [*expected, None]


@pytest.mark.parametrize(
    ("body", "cells", "odd"),
    [
        ("Integer.parseInt(x)", NUMBERS, "0x1F"),
        ("Integer.parseInt(x)", NUMBERS, "2147483648"),
        ("Integer.parseInt(x) / -1", NUMBERS, "-2147483648"),
        ("Double.parseDouble(x)", NUMBERS, "inf"),
        ("Double.parseDouble(x)", NUMBERS, "5e-324"),
        ("Double.parseDouble(x)", NUMBERS, " 1f"),
        ("x.substring(2)", WORDS, "a"),
        ("x.length()", WORDS, "é😀"),
        ('x.split(",")[0]', WORDS, ",,"),
        ('x.split(",")[1]', WORDS, "a,,"),
        ('x.replaceAll(".$", "")', WORDS, "ab\n"),
    ],
)
def test_a_cell_on_which_arrow_would_differ_goes_to_the_closure(body, cells, odd):
    if (expected := or_null(f"x -> {body}", odd)) is None:
        with pytest.raises(Error, match=f"in row {LONG + 1} of column `word`"):
            mapped(f"x -> {body}", [*cells, odd])
    else:
        assert mapped(f"x -> {body}", [*cells, odd])[-1] == expected


def test_a_closure_runs_once_for_each_distinct_cell(monkeypatch):
    seen = []
    monkeypatch.setattr(mapper, "as_units", lambda cell: seen.append(cell) or cell)
    assert mapped("x -> x.charAt(0)", ["ab", "cd", None] * LONG) == ["a", "c", None] * LONG
    assert seen == ["ab", "cd"]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ('"x -> x + 1"', [["a1", None, "a1"], ["1.51", "2.01", None]]),
        (
            '"r -> new String[]{r[1], \\"\\" + (r[0] == null)}", 1',
            [["1.5", "2.0", "null"], ["false", "true", "false"]],
        ),
        ('"c -> new String[]{c[2], c[0], c[0]}", 2', [["a", "a", "a"], ["null", "1.5", "1.5"]]),
        ('"(x, y) -> x + y"', [["0.0"] * 3, ["0.0"] * 3, ["aa", "0.0", "0.0"]]),
    ],
)
def test_nulls_and_numbers_in_each_form(call, expected):
    F = frame(s=["a", None, "a"], x=[1.5, 2.0, None])
    assert cells_of(dml_values(f"R = map(F, {call})", {"F": F}, ["R"])["R"]) == expected


@pytest.mark.parametrize("margin", [0, 1, 2])
def test_a_frame_without_rows(margin):
    assert cells_of(MAP(frame(a=[], b=[]), "x -> x", margin)) == [[], []]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ('"x.trim()"', "needs a Java lambda"),
        ('"x -> x.trim("', "needs a value where it ends"),
        ('"x -> { return x; }"', "without statements"),
        ('"x -> x = 1"', "without assignment"),
        ('"x -> x + k"', "`k` is not a parameter"),
        ('"x -> x.toLowercase()"', "did you mean `toLowerCase`"),
        ('"x -> x.getClass()"', "no method `String.getClass`"),
        ('"x -> Math.random()"', "no static method `Math.random`"),
        ('"x -> System.getenv(x)"', "no Java class or function `System`"),
        ('"x -> __import__(x)"', "no Java class or function `__import__`"),
        ('"x -> x.substring(1.0)"', "no `String.substring(double)`"),
        ('"x -> x * 2"', "Double.parseDouble"),
        ('"x -> x == \\"a\\""', "a.equals(b)"),
        ('"x -> x.split(\\",\\")"', "only its address"),
        ('"x -> 2147483648"', "a `long` ends in `L`"),
        ("\"x -> x.equals('ab')\"", "not one Java `char`"),
        ('"x -> x.matches(\\"[a\\")"', "is not a Java regular expression"),
        ('"x -> x.matches(\\"(?U)a\\")"', "the flag `(?U)`"),
        ('"x -> x.matches(\\"\\\\p{IsGreek}\\")"', "IsGreek"),
        ('"x -> x.matches(\\"(?<=a+)b\\")"', "look-behind of varying length"),
        ('"x -> x.matches(\\"(a*)*\\")"', "repetition of something that can be empty"),
        ('"x -> x[0]", 1', "must be of type `String[]`"),
        ('"(x, y) -> x", 2', "takes no `margin`"),
        ('"x -> x", 3', "not 3"),
        ('"UtilFunctions.syntacticalPatternDiscovery(high)"', "takes (threshold,replacement)"),
        (f'"x -> {"(" * 3000}x{")" * 3000}"', "nested too deeply"),
    ],
    ids=lambda text: text[:30],
)
def test_a_wrong_lambda_stops_the_script_before_it_starts(arguments, words, request):
    request.addfinalizer(partial(sys.setrecursionlimit, sys.getrecursionlimit()))
    sys.setrecursionlimit(1000)  # as in a new process; scripts of deep calls in earlier tests have raised it
    script = f'print("started"); t = time(); F = frame("a", rows=1, cols=1); print(map(F, {arguments}))'
    status, out, err = run_command("-s", script)
    assert (status, out) == (1, "") and words in err, err


@pytest.mark.parametrize(
    ("function", "margin", "words"),
    [
        ("x -> x.charAt(1)", 0, 'for "c", in row 2 of column `s`.*length 1 has no index 1'),
        ("r -> new String[]{r[0].trim()}", 1, "for row 3.*NullPointerException"),
        ("c -> new String[]{c[0]}", 2, "gives 1 cells for the 3 of column 1"),
        ("(x, y) -> y.charAt(1)", 0, "for rows 1 and 2"),
        ('x -> (x + "😀").split("").length', 0, "in the middle of 😀"),
        ('x -> (x + "😀").matches(".*(?<=..)")', 0, "half of an emoji"),
        ('x -> x.replaceAll("(?=(a))b|a", "$1")', 0, "inside a look-around"),
        ('x -> String.format("%tY", x)', 0, "no `%t`"),
    ],
)
def test_a_failure_names_its_place(function, margin, words):
    with pytest.raises(Error, match=f"(?s){words}"):
        MAP(frame(s=["ab", "c", None]), function, margin)


def test_stems():
    """From the examples in Porter's paper, taken through all the steps; and SystemDS's two departures."""
    pairs = """caresses:caress ponies:poni feed:feed agreed:agre bled:bled motoring:motor conflated:conflat
        sized:size hopping:hop falling:fall filing:file happy:happi sky:sky relational:relat rational:ration
        vietnamization:vietnam hopefulness:hope triplicate:triplic electrical:electr replacement:replac
        adoption:adopt opinion:opinion rate:rate cease:ceas controll:control roll:roll is:is 12.5:12.5
        possibly:possibl backlog:backlogi"""
    expected = dict(pair.split(":") for pair in pairs.split())
    assert {word: stem(word) for word in expected} == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12", "34", "56", "7"], ["12", "34", "56", "?"]),
        (["1", "22.5", "333", None], ["1", "22.5", "333", "?"]),
        (["New York", "bonn", "Rio de la Plata", "-"], ["New York", "bonn", "Rio de la Plata", "?"]),
        (["1", "a", "-", "a1"], ["1", "a", "-", "a1"]),
    ],
)
def test_disguised_values(cells, expected):
    assert mapped("UtilFunctions.syntacticalPatternDiscovery(0.7,?)", cells) == expected


def test_smoothing_searches_for_a_weight_that_is_not_given():
    def error(trials, alpha):
        function = f"UtilFunctions.exponentialMovingAverageImputation({trials};single;0;{alpha};NaN;NaN)"
        return np.abs(np.array(mapped(function, ramp)) - ramp).max()

    ramp = [float(n) for n in range(20)]  # which is best followed with a weight of 1
    assert error(50, "NaN") < 0.1 < error(1, "NaN") and error(50, 0.5) > 0.9


def test_smoothing_with_an_odd_season_continues_it_over_a_gap():
    function = "UtilFunctions.exponentialMovingAverageImputation(1;triple;3;0.5;0.5;0.5)"
    assert mapped(function, [1.0, 5.0, 3.0] * 3 + [None] * 3) == pytest.approx([1, 5, 3] * 4)
