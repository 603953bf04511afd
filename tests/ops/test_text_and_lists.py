"""Printing, formats, casts and lists."""

import numpy as np
import pytest
from ops.harness import check, column, matrix, value_of, vast
from support import run_dml

from matfuse.ops.library.casts import DECLARED
from matfuse.support import errors


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ('"%08.2f|%-8.2f|%+.1f|% d", -3.14159, 2.5, 0.05, 7', "-0003.14|2.50    |+0.1| 7"),
        ('"%,.2f %,d %(d %(.1f", 1234567.005, -1234567, -5, -0.25', "1,234,567.01 -1,234,567 (5) (0.3)"),
        ('"%e %.0e %.3E", 0.0, 25.0, 0.00012345', "0.000000e+00 3e+01 1.235E-04"),
        ('"%g %g %.3g %g", 0.0001, 1234567.0, 999.5, 1.5', "0.000100000 1.23457e+06 1.00e+03 1.50000"),
        ('"%x %X %#x %o %x", 255, 255, 255, 8, -1', "ff FF 0xff 10 ffffffffffffffff"),
        ('"%s %S %b %c", 1e10, "ab", 0, 65', "1.0E10 AB true A"),
        ('"%d %<d %d %1$d", 1, 2', "1 1 2 1"),
        ('"%.2f %.20f", 1e22, 0.1', "10000000000000000000000.00 0.10000000000000000000"),
        ('"%6.1f|%+f|%5%", NaN, Inf', "   NaN|+Infinity|    %"),
        ('"%s", matrix(1, 1, 2)', "1.000 1.000\n"),
        ("", ""),
    ],
)
def test_formats(arguments, text):
    assert run_dml(f"print({arguments})") == text + "\n"


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("toString(matrix(-1/3, 1, 1), decimal=20)", "-0.33333333333333330000\n"),
        ("toString(matrix(1e23, 1, 1))", "100000000000000000000000.000\n"),
        ('toString(matrix("-0.0001 -0 0.0005", 1, 3))', "-0.000 0.000 0.001\n"),
        ('toString(matrix("1 20 0.12345", 1, 3), decimal=-1)', "1 20 0.123\n"),
        ('toString(seq(1, 102), rows=-1, decimal=0, linesep="")', "".join(map(str, range(1, 103)))),
        ("toString(matrix(0, 0, 3))", ""),
        ('toString(diag(seq(1, 500)), sparse=TRUE, rows=2, sep=",")', "1,1,1.000\n2,2,2.000\n"),
        (
            "toString(list(1, matrix(2, 1, 1), list()))",
            "List containing:\n[1, \nMatrix:\n2.000\n, List containing:\n[]]",
        ),
    ],
)
def test_to_string(expression, text):
    assert value_of(expression) == text


def test_only_the_corner_of_a_vast_matrix_is_read():
    assert value_of("toString(X, rows=1, cols=2)", X=vast()) == "0.000 0.000\n"


def test_a_warning_goes_to_standard_error_and_the_script_goes_on(capsys):
    assert run_dml('warning("mind " + 1); print("on")') == "on\n"
    assert capsys.readouterr().err == "warning: mind 1\n"


def test_time_is_in_nanoseconds_and_never_merged():
    import time

    before = time.perf_counter_ns()
    first, second = map(int, run_dml("a = time(); b = time(); print(a); print(b)").split())
    assert before < first < second < time.perf_counter_ns()


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("as.integer(NaN)", 0),
        ("as.integer(1e30)", 2**63 - 1),
        ("as.integer(-Inf)", -(2**63)),
        ('as.integer("9007199254740993")', 2**53 + 1),
        ('as.integer(" -1e2 ")', -100),
        ('as.double("-Infinity")', -np.inf),
        ("as.double(matrix(2, 1, 1))", 2.0),
        ("as.logical(NaN)", True),
        ('as.logical("yes")', False),
        ('as.logical("tRue")', True),
        ("as.scalar(3)", 3),
        ("as.scalar(list(list(TRUE)))", True),
        ("as.scalar(list(matrix(4, 1, 1)))", 4.0),
        ("min(3, 2, 7)", 2.0),
        ("bitwAnd(6, 3)", 2),
        ("bitwAnd(6.5, 3)", 2.0),
        ("bitwShiftL(1, 33)", 2),
        ("bitwOr(1e12, 0)", 2.0**31 - 1),
        ("nrow(list(1, 2))", 2),
        ("length(rbind(list(1), 2))", 2),
    ],
)
@pytest.mark.parametrize("level", [0, 2])
def test_scalars_have_their_value_and_type(expression, value, level):
    got = value_of(expression, level)
    assert (type(got), got) == (type(value), value)


def test_a_declaration_converts_scalars_and_passes_matrices_on():
    X = matrix([1, 2])
    assert DECLARED.reference(X, "matrix", "X") is X
    assert DECLARED.reference(X, "unknown", "X") is X
    converted = [DECLARED.reference(4.9, name, "x") for name in ("int", "double", "boolean", "string")]
    assert list(map(repr, converted)) == ["4", "4.9", "True", "'4.9'"]
    with pytest.raises(errors.ArgumentError, match="`X` of `f` must be a double, not a matrix"):
        DECLARED.reference(X, "double", "`X` of `f`")


def test_names_follow_their_elements():
    script = """
        L = list(a=1, b=2, c=3)
        [rest, taken] = remove(L, "a")
        rest["c"] = 30
        part = L["b":"c"]
        print(as.scalar(rest["b"]) + " " + as.scalar(rest[2]) + " " + as.scalar(taken["a"]))
        print(as.scalar(part["c"]) + " " + length(L))
    """
    assert run_dml(script) == "2 30 1\n3 3\n"


def test_appending_a_list_of_one_adds_what_it_holds():
    script = (
        'L = append(list(a=1), list(b=2)); print(L); print(as.scalar(L["b"])); print(length(append(L, L)))'
    )
    assert run_dml(script) == "List containing:\n[1, 2]\n2\n3\n"


def test_a_write_to_a_matrix_never_shows_in_a_list():
    script = "X = matrix(1, 2, 2); L = list(X); for (i in 1:2) X[i, 1] = 5; print(sum(as.matrix(L)))"
    assert run_dml(script) == "4.0\n"


def test_lists_of_matrices_and_numbers_become_matrices():
    X = matrix([[1, 0], [0, 2]])
    check("cbind(list(X, X * 2))", np.hstack([X, X * 2]), X=X)
    check("rbind(list(X))", X, X=X)
    check("as.matrix(list(1, TRUE, 2.5))", column([1, 1, 2.5]))
    check("matrix(list(1, 0, 0, 2), 2, 2)", X)
