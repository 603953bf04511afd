"""What the back ends find from an operator's definition."""

import inspect
import pkgutil

import pytest

from matfuse.backends.distributed import forms
from matfuse.backends.distributed.job import form_at
from matfuse.compiler.routines import routine_at
from matfuse.frontends.dml import catalogue  # noqa: F401  (importing it defines the operators)
from matfuse.ops.definition import _ALL

ROUTINES = sorted({op.routine.path for op in _ALL if op.routine})
FORMS = sorted({op.distributed for op in _ALL if op.distributed})


@pytest.mark.parametrize("path", ROUTINES)
def test_every_named_routine_exists(path):
    assert callable(routine_at(path))


@pytest.mark.parametrize("path", FORMS)
def test_every_named_form_exists_and_takes_a_job(path):
    assert next(iter(inspect.signature(form_at(path)).parameters.values())).annotation == "Job"


def test_every_module_of_forms_is_named_by_an_operator():
    assert {path.split(".")[0] for path in FORMS} == {
        module.name for module in pkgutil.iter_modules(forms.__path__)
    }
