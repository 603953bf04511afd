"""What the planner fuses, stores and shares, read from the plans themselves."""

import pickle

import numpy as np
import pytest

from matfuse.compiler.specialise import specialise
from matfuse.frontends.dml import translate
from matfuse.ir import Block, Facts, Program
from matfuse.ir.liveness import mark_last_uses
from matfuse.plan import Fused, make_plan
from matfuse.runtime import Runtime

FACTS = {
    "X": Facts.matrix(1_000_000, 50),
    "Y": Facts.matrix(1_000_000, 50),
    "y": Facts.matrix(1_000_000, 1),
    "w": Facts.matrix(50, 1),
    "C": Facts.matrix(20, 50),
    "A": Facts.matrix(3000, 3000),
    "S": Facts.matrix(100_000, 20_000, True, 0.001),
    "T": Facts.matrix(100_000, 20_000, True, 0.001),
    "U": Facts.matrix(100_000, 30),
    "V": Facts.matrix(20_000, 30),
}


def plan_of(script, facts=FACTS):
    [block] = mark_last_uses(translate(script, inputs=facts).body, ["R", "Q"])
    return make_plan(specialise(block.graph, facts))


def scans(plan, name):
    return [step for step in plan.steps if any(node.name == name for node in step.inputs)]


def largest_stored(plan):
    return max(node.facts.bytes for step in plan.steps for node in step.outputs)


@pytest.mark.parametrize(
    "script",
    [
        "R = t(X) %*% (y * (X %*% w))",
        "R = sum(X * Y); k = 2 * sum(w); Q = max(X * k)",
        "D = X %*% t(C); P = D <= rowMins(D); P = P / rowSums(P); R = (t(P) %*% X) / t(colSums(P))",
        "R = t(y) %*% (X * Y); Q = colMaxs(X)",
    ],
)
def test_one_read_of_the_data_and_nothing_large_stored(script):
    plan = plan_of(script)
    assert len(scans(plan, "X")) == 1 and largest_stored(plan) < 1e5


def test_a_group_gains_the_readers_of_tiles_that_joined_it():
    assert len(scans(plan_of("R = sum(X) + sum(Y); Q = max(X - Y)"), "Y")) == 1


@pytest.mark.parametrize(
    ("script", "template"),
    [
        ("R = sum(exp(X))", "rows"),
        ("R = sum((U %*% t(V)) ^ 2)", "rows"),
        ("R = (S * tanh(U %*% t(V))) %*% V", "non-zeros"),
        ("R = sum(S + 1)", "non-zeros"),
        ("R = rowSums((S * 2 + T - S * T) ^ 2)", "merge"),
        ("R = t(U) %*% (S * (U %*% t(V) - T))", "merge"),
    ],
)
def test_the_template_follows_from_the_operands(script, template):
    [step] = plan_of(script).steps
    assert step.template == template


def test_a_cheap_intermediate_is_computed_again_and_a_dear_one_stored():
    assert largest_stored(plan_of("Z = X * 2; R = max(Z / sum(Z))")) == 8
    assert largest_stored(plan_of("Z = sin(X) * Y; R = max(Z / sum(Z))")) == FACTS["X"].bytes


def test_large_products_go_to_blas_without_a_stored_transpose():
    [step] = plan_of("R = t(A) %*% A").steps
    assert not isinstance(step, Fused) and step.is_symmetric_product


def test_a_long_chain_is_cut_but_never_at_a_sampled_product():
    steps = "".join(f"U = U * 0.5 + ((S * (U %*% t(V))) %*% V) / {n};" for n in range(2, 40))
    plan = plan_of(steps + "R = U")
    assert len(plan.steps) > 3 and largest_stored(plan) < 1e8


def test_a_fused_step_travels_and_runs_on_part_of_its_rows():
    facts = {"G": Facts.matrix(6, 6), "p": Facts.matrix(6, 1)}
    [step] = plan_of("R = G %*% p + p", facts).steps
    G, p = np.arange(36.0).reshape(6, 6), np.arange(6.0).reshape(6, 1)
    values = [
        {"G": G, "p": p}[node.name][: 2 if tiled else 6] for node, tiled in zip(step.inputs, step.tiled)
    ]
    graph = pickle.loads(pickle.dumps(step.as_graph()))
    part = Runtime(Program((Block(graph),))).run({str(at): value for at, value in enumerate(values)}, ["0"])
    np.testing.assert_array_equal(part["0"], (G @ p + p)[:2])


def copied_slices(plan):
    operations = [step for step in plan.steps if not isinstance(step, Fused)]
    return [step for step in operations if step.op.name == "slice" and not step.is_strided]


def test_a_stencil_reads_its_windows_in_place_before_it_writes():
    plan = plan_of("A[2:2999, 2:2999] = A[1:2998, 2:2999] + A[3:3000, 2:2999] - A[2:2999, 1:2998]; R = A")
    assert copied_slices(plan) == [] and largest_stored(plan) <= FACTS["A"].bytes


def test_a_window_that_outlives_a_write_is_copied():
    plan = plan_of("W = A[2:9, 2:9]; A[1, 1] = 0; R = A; Q = exp(W * sum(A))")
    assert [step.outputs[0].shape for step in copied_slices(plan)] == [(8, 8)]
