"""Random programs give the same results at -O3 as at -O0. `MATFUSE_EXAMPLES=3000` makes it a long run."""

import os
from unittest import mock

from guarded import guard_pages
from hypothesis import HealthCheck, given, note, seed, settings
from hypothesis import strategies as st
from optimising import same_at_both_levels
from random_programs import Program

from matfuse.compiler import stages
from matfuse.plan import make_plan
from matfuse.transforms.estimate import Estimator, Saving

EXAMPLES = int(os.environ.get("MATFUSE_EXAMPLES", "40"))
SEED = int(os.environ.get("MATFUSE_SEED", "1"))
UNHURRIED = settings(
    max_examples=EXAMPLES, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


@seed(SEED)
@UNHURRIED
@given(st.randoms(use_true_random=False))
def test_optimised_program_agrees_with_the_reference(chooser):
    program = Program(chooser)
    note(program.text)
    with guard_pages():
        same_at_both_levels(program.text, program.inputs, program.outputs, tolerance=1e-7)


@seed(SEED)
@UNHURRIED
@given(st.randoms(use_true_random=True))
def test_rules_are_right_whatever_the_cost_model_says(chooser):
    """Many rules pay only at sizes too large to test, so here chance decides which are taken."""
    program = Program(chooser)
    note(program.text)
    with (
        mock.patch.object(Estimator, "saving", lambda *_: Saving(chooser.random() - 0.4, 0.0, (), 5)),
        mock.patch.object(stages, "make_plan", lambda graph, fuse=True: make_plan(graph, fuse=False)),
    ):
        same_at_both_levels(program.text, program.inputs, program.outputs, tolerance=1e-7)
