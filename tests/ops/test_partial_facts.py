"""A script is checked before it runs, so knowing less must never make an operator refuse, or claim more."""

import random

import pytest
from cases import case_id, cases_in, check_case

from matfuse.compiler.specialise import _Specialiser
from matfuse.ir import Facts, Kind
from matfuse.ops.calls import Choice
from matfuse.ops.core.basics import RESULT
from matfuse.ops.library.casts import DECLARED

CLAIMS = ("rows", "cols", "scalar_type", "value")


def with_less_known(facts):
    if facts.kind in (Kind.NOTHING, Kind.TUPLE):
        return [facts]
    if facts.is_scalar:
        vaguer = [Facts.scalar(facts.scalar_type), Facts.scalar()]
    else:
        sizes = [(facts.rows, None), (None, facts.cols), (None, None)]
        vaguer = [Facts(facts.kind, (rows, cols)) for rows, cols in sizes]
    return [facts] * 3 + [Facts(), *vaguer]


def assert_follows(vague, full, context):
    assert Kind.UNKNOWN in (vague.kind, full.kind) or vague.kind is full.kind, context
    for claim in CLAIMS:
        said, known = getattr(vague, claim), getattr(full, claim)
        assert said is None or known is None or repr(said) == repr(known), context


@pytest.mark.parametrize("folder", ["language", "matrix", "frames", "nn", "random"])
def test_what_is_known_in_part_agrees_with_the_whole(folder, monkeypatch, tmp_path):
    calls, add = {}, _Specialiser.add

    def record(build, op, *inputs):
        node, facts = add(build, op, *inputs), [source.facts for source in inputs]
        calls[op, *[(each.kind, each.scalar_type, each.rows == 1, each.cols == 1) for each in facts]] = facts
        return node

    monkeypatch.setattr(_Specialiser, "add", record)
    for case in cases_in(folder):
        check_case(case, [], tmp_path / case_id(case))
    assert len(calls) > 20
    choose = random.Random(0).choice
    for (op, *_), facts in calls.items():
        for _ in range(30 * (op not in (DECLARED, RESULT))):  # whose other inputs are always literals
            vaguer = [choose(with_less_known(each)) for each in facts]
            assert_follows(op.facts(*vaguer), op.facts(*facts), (op.name, vaguer, facts))


def test_a_call_is_not_refused_by_a_definition_that_may_not_be_its_own():
    column, size = Facts.matrix(3, 1), Facts.constant(3)
    assert Choice("table", 4, ()).facts(column, column, size, Facts()).is_matrix
