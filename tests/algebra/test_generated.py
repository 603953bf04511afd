"""Random formulas, in whatever form the search might choose, against NumPy and against long doubles."""

import os
import random

import numpy as np
import pytest
from optimising import through_jit, verifying
from precise import error_of
from random_formulas import Formulas, HardFormulas, arbitrary_choices, dense, in_long_doubles

FORMULAS_IN_A_BATCH = 90
BATCHES = range(int(os.environ.get("MATFUSE_EXAMPLES", 4)))


def batch(kind, sizes, number):
    for seed in range(number * FORMULAS_IN_A_BATCH, (number + 1) * FORMULAS_IN_A_BATCH):
        chance = random.Random(seed)
        formulas = kind(chance, chance.choice(sizes))
        function, text = formulas.formula(chance.choice([2, 3, 3]))
        if formulas.operands:
            yield chance, function, text, formulas.operands


@pytest.mark.parametrize("number", BATCHES)
def test_every_form_has_numpys_value(number):
    said = set()
    for chance, function, text, operands in batch(
        Formulas, [(1, 3, 12, 12), (5, 5, 1), (1, 2, 40), (9,)], number
    ):
        with verifying(), arbitrary_choices(chance):
            got, rules = through_jit(function, operands)
        want = function(**dense(operands))
        np.testing.assert_allclose(got, want, atol=1e-9 * max(abs(want).max(), 1), err_msg=text, strict=True)
        said |= rules
    assert {"distribute over a sum", "take out a common factor", "factorise once"} <= said


@pytest.mark.parametrize("number", BATCHES)
def test_error_is_at_most_100_times_that_of_the_written_form(number):
    said = set()
    for chance, function, text, operands in batch(HardFormulas, [(1, 3, 40, 40), (1, 30)], number):
        try:
            written, _ = through_jit(function, operands, level=0)
        except np.linalg.LinAlgError:
            continue
        with arbitrary_choices(chance):
            got, rules = through_jit(function, operands)
        if (exact := in_long_doubles(text, operands)).any():
            allowed = max(error_of(written, exact), error_of(function(**dense(operands)), exact))
            assert error_of(got, exact) <= 100 * allowed, text
        said |= rules
    assert "check the accuracy at run time" in said
