"""Hoisting out of several loops: how often the work runs, and that the results are those of -O0."""

import random
from collections import Counter

import numpy as np
import pytest
from optimising import assert_same_value, gram, rewritten, same_at_both_levels
from support import dml_values

from matfuse.compiler.observer import Observer
from matfuse.ir.text import node_text
from matfuse.ops.library.linalg.factored import INVERSE_OF
from matfuse.runtime.hot_loops import HotLoop
from matfuse.support.errors import Error
from matfuse.transforms import Loop

SIDE = 24
CHANCE = np.random.default_rng(0)
INPUTS = {name: CHANCE.random((SIDE, SIDE)) + SIDE * np.eye(SIDE) for name in "ABC"}
INPUTS["R"] = CHANCE.random((SIDE, SIDE))
STEP = "R = tanh(R * inv(A))"


class Runs(Observer):
    """The operator of every step that ran."""

    times_steps = True

    def __init__(self):
        self.names = []

    def ran(self, step, span, seconds, results):
        self.names += ["inv" if node.op is INVERSE_OF else node.op.name for node in step.outputs]

    def ran_natively(self, title, span, runs, seconds):
        self.names += [title.partition(",")[0]] * runs


@pytest.fixture(autouse=True, params=["native", "interpreted"])
def loops(request, monkeypatch):
    if request.param == "interpreted":
        monkeypatch.setattr(HotLoop, "offer", lambda hot, variables, trips, values, done=0: done)


def runs_of(text, inputs=INPUTS, level=3, **settings):
    runs = Runs()
    got = dml_values(text, inputs, ["R"], level=level, observer=runs, **settings)
    assert_same_value(got["R"], dml_values(text, inputs, ["R"], level=0)["R"])
    return Counter(runs.names)


@pytest.mark.parametrize(
    ("text", "inverses"),
    [
        (f"for (i in 1:4) for (j in 1:5) {STEP}", 1),
        (f"for (i in 1:3) for (j in 1:4) for (k in 1:5) {STEP}", 1),
        (f"for (i in 1:3) {{ A = A + 1; for (j in 1:4) for (k in 1:5) {STEP} }}", 3),
        (f"for (i in 1:3) for (j in 1:4) {{ A = A + 1; for (k in 1:5) {STEP} }}", 12),
        (f"for (i in 1:6) for (j in 1:ncol(R[, 1])) {STEP}", 1),
        (f"i = 0; while (i < 4) {{ i = i + 1; j = 0; while (j < 3) {{ j = j + 1; {STEP} }} }}", 1),
        (f"for (i in 1:4) if (i > 2) for (j in 1:5) if (j > 1) {STEP}", 1),
        (f"for (i in 1:4) {{ R = R + 1; while (sum(R) < 0) {STEP} }}", 0),
        ("for (i in 1:4) for (j in 1:5) R = tanh(R * inv(A) + i)", 1),
        ("for (i in 1:4) for (j in 1:5) R = tanh(R * inv(inv(A) + i * B))", 1 + 4),
        (f"for (i in 1:4) {{ start = time(); for (j in 1:5) {STEP}; print(time() > start) }}", 4),
        (
            "now = function() return (int t) { for (i in 1:2) t = time() }\n"
            f"for (i in 1:4) {{ start = now(); for (j in 1:5) {STEP}; print(start > 0) }}",
            4,
        ),
    ],
)
def test_work_runs_once_for_all_the_loops_that_leave_it_unchanged(text, inverses):
    assert runs_of(text)["inv"] == inverses


def test_heavy_work_leaves_a_nest_at_the_default_level():
    inputs = {"A": CHANCE.random((600, 600)) + 600 * np.eye(600), "R": np.ones((600, 600))}
    assert runs_of(f"for (i in 1:3) for (j in 1:3) {STEP}", inputs, level=2)["inv"] == 1


def test_sizes_that_change_in_the_outer_loop_do_not_repeat_the_work():
    text = """
        for (k in 1:9) {
            W = R[, 1:k]
            for (j in 1:5) W = tanh(inv(A) %*% W * j)
            R[, 1:k] = W
        }"""
    assert runs_of(text)["inv"] == 1


def test_a_cut_block_keeps_its_temporaries_for_the_loop_that_leaves_them_unchanged():
    text = """
        for (i in 1:4) {
            A[i, ] = matrix(0, 1, ncol(A))
            A[i + 1, 1] = i
            for (j in 1:5) {
                K = removeEmpty(target=A, margin="rows")
                R = tanh(R + max(inv(K %*% t(K))) * 500)
            }
        }"""
    assert runs_of(text)["inv"] == 4


@pytest.mark.parametrize("threads", [1, 2])
def test_work_leaves_a_parfor_and_the_loop_around_it(threads):
    inputs = {"A": CHANCE.random((400, 400)) + 400 * np.eye(400), "R": np.ones((400, 6))}
    text = """
        for (i in 1:4) parfor (j in 1:6) {
            x = R[, j]
            for (k in 1:3) x = x + max(inv(A))
            R[, j] = x
        }"""
    assert 1 <= runs_of(text, inputs, threads=threads)["inv"] <= threads


def test_each_recursive_call_has_its_own_values():
    text = f"""
        f = function(matrix[double] A, matrix[double] R, int depth) return (matrix[double] R) {{
            for (i in 1:2) {{
                for (j in 1:3) {STEP}
                if (depth > 0) R = R + f(A + i, R, depth - 1)
            }}
        }}
        R = f(A, R, 2)"""
    assert runs_of(text)["inv"] == 1 + 2 + 4


def test_a_nest_keeps_no_more_than_its_share_of_memory():
    loops = "\n".join(f"for (j in 1:3) R = tanh(R * inv({name}))" for name in "ABC")
    text, room_for_two = f"for (i in 1:4) {{ {loops} }}", int(2.5 * INPUTS["A"].nbytes / 0.4)
    assert runs_of(text)["inv"] == 3
    assert runs_of(text, memory=room_for_two, mode="singlenode")["inv"] == 2 + 4


@pytest.mark.parametrize("level", [0, 3])
def test_work_that_leaves_two_loops_fails_in_its_turn(level, capsys):
    text = f"for (i in 1:3) for (j in 1:3) if (i == 2) {{ print(10 * i + j); {STEP} }} else print(j)"
    with pytest.raises(Error, match="singular"):
        dml_values(text, {**INPUTS, "A": np.zeros((SIDE, SIDE))}, ["R"], level=level)
    assert capsys.readouterr().out.split() == ["1", "2", "3", "21"]


@pytest.mark.parametrize(
    ("outer", "hoisted"),
    [
        (None, []),
        (Loop(frozenset("T"), 50), gram("t(T) %*% T", "T")),
        (Loop(frozenset(), 50), []),
    ],
    ids=["alone", "unchanged", "changed"],
)
def test_a_rewrite_is_repaid_by_the_trips_of_all_the_loops(outer, hoisted):
    optimised = rewritten("R = t(T) %*% (T %*% p)", Loop(frozenset("T"), 2, outer))[1]
    assert list(map(node_text, optimised.hoisted)) == hoisted


def random_matrix(chance, counters, depth=2):
    if depth == 0:
        return chance.choice("AABBCCR")
    a, b = (random_matrix(chance, counters, chance.randrange(depth)) for _ in range(2))
    i = chance.choice(counters)
    return chance.choice(
        [
            f"tanh({a} %*% {b} / 500)",
            f"sin({a} + t({b}))",
            f"({a} * {i} / 3)",
            f"({a} - colMeans({b}))",
            f"cos({a} + sum({chance.choice('ABC')}[1:{i}, ]) / 100)",
            f"({a} + mean(removeEmpty(target={b}, margin='rows', select=seq(1, {SIDE}) > {i})))",
            f"({a} + cumsum({b}) / 50)",
        ]
    )


def random_nest(chance, counters=()):
    i = f"i{len(counters)}"
    counters, statements = (*counters, i), []
    for _ in range(chance.randint(1, 2)):
        if len(counters) < 3 and chance.random() < 0.8:
            statements.append(random_nest(chance, counters))
        else:
            condition = chance.choice(["", "", f"if ({chance.choice(counters)} != 2) "])
            statements.append(f"{condition}R = (R + sin({random_matrix(chance, counters)})) / 2")
        if chance.random() < 0.3:
            name = chance.choice("ABC")
            change = chance.choice([f"{name} = {name} + 0.25", f"{name}[{i}, ] = R[1, ]"])
            statements.insert(chance.randint(0, len(statements)), change)
    body, trips = "\n".join(statements), chance.choice([1, 2, 3, 3, *counters[:-1]])
    if chance.random() < 0.3:
        return f"{i} = 0; while ({i} < {trips}) {{\n{i} = {i} + 1\n{body}\n}}"
    return f"for ({i} in 1:{trips}) {{\n{body}\n}}"


@pytest.mark.parametrize("seed", range(25))
def test_random_nests_agree_with_the_reference(seed):
    same_at_both_levels(random_nest(random.Random(seed)), INPUTS, outputs=tuple("RABC"))
