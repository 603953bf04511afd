"""Random losses against finite differences, to the second order."""

import os

import pytest
from differences import assert_differentiates
from random_losses import random_loss

EXAMPLES = int(os.environ.get("MATFUSE_EXAMPLES", 30))


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_as_small_programs_run(seed):
    _, loss, point = random_loss(seed)
    assert_differentiates(loss, *point)


@pytest.mark.parametrize("seed", range(EXAMPLES, EXAMPLES + EXAMPLES // 10))
def test_rewritten_and_compiled(seed, compiled):
    _, loss, point = random_loss(seed, rows=300)
    assert_differentiates(loss, *point)
