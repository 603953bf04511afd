"""Contexts: their scripts, output, statistics and errors."""

import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import matfuse as mf
from matfuse.systemds import programs
from matfuse.systemds.context import SystemDSContext
from matfuse.systemds.script_building import DMLScript

FUNCTIONS = Path(__file__).with_name("functions.dml")
A = np.arange(12.0).reshape(4, 3)


def run(context, *lines):
    script = DMLScript(context)
    for line in lines:
        script.add_code(line)
    script.execute()


def test_captured_lines_are_taken_in_order(sds, capsys):
    run(sds, "x = 4", "print(x)", 'print("a\\nb")', 'warning("careful")')
    sds.combine(
        sds.scalar(1).print(), sds.source(FUNCTIONS, "f").say(), sds.full((1, 1), 2).print()
    ).compute()
    assert sds.get_stdout(2) == ["4", "a"]
    sds.close()
    assert sds.get_stdout() == ["b", "1", "n is 3", "2.000", ""]
    assert (sds.get_stdout(), sds.get_stderr()) == ([], ["careful"])
    assert capsys.readouterr() == ("", "")


def test_without_capture_output_and_warnings_are_pythons(capsys):
    with SystemDSContext() as sds, pytest.warns(UserWarning, match="careful"):
        run(sds, "print(1)", 'warning("careful")')
    assert (capsys.readouterr().out, sds.get_stdout()) == ("1\n", [])
    with warnings.catch_warnings(action="error"):
        run(SystemDSContext(logging_level=50), 'warning("careful")')


def test_verbose_shows_the_script_and_its_inputs(sds, capsys):
    node = (sds.from_numpy(A) * 2.5).sum()
    assert node.compute(verbose=True) == 165
    shown = capsys.readouterr().out
    assert node.script_str in shown and "sum(" in shown and "= 2.5" in shown and "(4, 3)" in shown


def test_verbose_shows_what_was_captured(sds, capsys):
    sds.full((1, 2), 3).sum().print().compute(verbose=True)
    assert capsys.readouterr().out.endswith("\n6.0\n") and sds.get_stdout() == []


@pytest.mark.parametrize(
    ("level", "shown"),
    [(10, ["DEBUG", "WARNING", "DEBUG", "INFO"]), (20, ["WARNING", "INFO"]), (30, ["WARNING"]), (40, [])],
)
def test_the_log_goes_to_standard_error_from_its_level_up(level, shown, tmp_path, capsys):
    (path := tmp_path / "pairs.csv").write_text("1,2\n3,4\n")
    with SystemDSContext(logging_level=level) as sds:
        sds.read(path, data_type="frame", header=False)  # nothing is guessed
        assert sds.read(path, data_type="frame").nRow().compute() == 1
    assert re.findall(r"(\w+) SystemDSContext: ", capsys.readouterr().err) == shown


def test_statistics_count_the_operators_of_captured_runs(sds):
    X = sds.from_numpy(A)
    (X - 1).compute()
    with sds.capture_stats_context():
        (X / 3 + 1).compute()
    X.exp().compute()
    rows = sds.get_stats().split("Heavy hitter instructions:\n")[1].splitlines()[1:]
    assert sorted((row.split()[1], row.split()[-1]) for row in rows) == [("+", "1"), ("/", "1")]
    assert sds.get_stats() == sds.take_stats() and sds.get_stats() == ""


def test_a_graph_is_fused_under_the_settings_of_configure():
    with SystemDSContext(capture_statistics=True) as sds, mf.configure(level=3):
        X = sds.from_numpy(A)
        assert (X * X + 1).sum().compute() == (A * A + 1).sum()
    assert re.findall(r"(?m)^ \d  (\w+)", sds.get_stats()) == ["fused"]


def test_a_loop_that_changes_only_numbers_is_translated_once(sds, monkeypatch):
    texts, parse = [], programs.parse
    monkeypatch.setattr(programs, "parse", lambda source: texts.append(source.text) or parse(source))
    X = sds.from_numpy(A)
    for at in range(4):
        assert (X[0 : at + 1] * (at / 3)).sum().compute() == pytest.approx(A[: at + 1].sum() * at / 3)
    assert len(texts) == 1


def test_an_edited_file_is_read_again(sds, tmp_path):
    outer, inner = tmp_path / "outer.dml", tmp_path / "inner.dml"
    outer.write_text(f'source("{inner}") as inner\nf = function() return (int n) {{ n = inner::g() }}')
    for number in 1, 2:
        inner.write_text(f"g = function() return (int n) {{ n = {number} }}")
        assert sds.source(outer, "outer").f().compute() == number


def test_a_file_is_imported_once_and_namesakes_are_kept_apart(sds, tmp_path):
    (tmp_path / "other.dml").write_text("next = function(int n) return (int m) { m = n + 100 }")
    steps = [sds.source(path, "f").next for path in (FUNCTIONS, FUNCTIONS, tmp_path / "other.dml")]
    node = steps[2](steps[1](steps[0](0)))
    assert node.compute() == 102
    assert node.script_str.count("source(") == 2 and f'source("{FUNCTIONS}") as f' in node.script_str.split(
        "\n"
    )


def test_a_sourced_function_takes_text_and_frames_and_gives_several_results(sds, tmp_path):
    (tmp_path / "f.dml").write_text(
        "print = function(string s, frame[unknown] F, double lambda = 1, int n) return (string t, double x) {"
        " t = s; x = nrow(F) * lambda * n }"
    )
    function, F = sds.source(tmp_path / "f.dml", "f").print, sds.from_numpy(A).to_frame()
    assert function("2024-01", F, n=2, **{"lambda": 0.5}).compute() == ["2024-01", 4.0]
    assert (function("", F, lambda_=None, n=3)[1] + 1).compute() == 13


def test_a_node_is_drawn_once_in_a_script_and_anew_in_the_next(sds):
    X = sds.rand(2, 2)
    assert (X - X).abs().sum().compute() == 0
    assert (X - sds.rand(2, 2)).abs().sum().compute() > 0
    assert not np.array_equal(X.compute(), X.compute())


def test_a_script_shares_its_nodes_until_they_are_cleared(sds):
    X, script = sds.rand(1, 1), DMLScript(sds)
    script.build_code(X + 0)
    script.build_code(X * 1)
    script.clear(X)
    script.build_code(X)
    first, second, third = script.execute().values()
    assert first == second != third


def test_a_graph_may_be_deeper_than_pythons_stack(sds):
    node, depth = sds.scalar(0), 2000
    for _ in range(depth):
        node = node + 1
    assert node.compute() == depth


def test_a_shared_node_is_written_once(sds):
    node = sds.scalar(1.0)
    for _ in range(100):
        node = node + node
    assert node.compute() == 2.0**100


def test_threads_share_a_context_and_its_nodes(sds):
    X = sds.from_numpy(A)
    gram = X.t() @ X

    def work(number):
        sds.scalar(number).print().compute()
        return (gram * number).sum().compute()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(40))) == [(A.T @ A).sum() * number for number in range(40)]
    assert sorted(map(int, sds.get_stdout())) == list(range(40))


def test_an_error_shows_the_python_that_made_the_node_and_leaves_the_context_open(sds):
    X = sds.from_numpy(A)
    square = X @ X
    with pytest.raises(RuntimeError, match=r"(?s)cannot multiply a 4 x 3.*square = X @ X") as raised:
        (square + 1).compute()
    assert isinstance(raised.value, mf.Error)
    with pytest.raises(RuntimeError, match=r"(?s)functions\.dml.*in f::first, called at .*test_running\.py"):
        sds.source(FUNCTIONS, "f").first(sds.list()).compute()
    assert X.sum().compute() == 66


def test_a_closed_context_says_so():
    with SystemDSContext() as sds:
        node = sds.seq(3)
    with pytest.raises(RuntimeError, match="closed"):
        node.compute()


@pytest.mark.parametrize(
    "attempt", [lambda sds: sds.federated([], []), lambda sds: sds.seq(3).compute(lineage=True)]
)
def test_what_matfuse_lacks_is_refused(sds, attempt):
    with pytest.raises(NotImplementedError, match="matfuse"):
        attempt(sds)
