"""What the back ends find from an operator's definition."""

import inspect
import pkgutil

import numpy as np
import pytest

from matfuse.backends.distributed import forms
from matfuse.backends.distributed.job import form_for
from matfuse.compiler import routines
from matfuse.compiler.observer import Observer
from matfuse.compiler.payback import Ledger
from matfuse.compiler.routines import routine_at
from matfuse.frontends.dml import catalogue  # noqa: F401  (importing it defines the operators)
from matfuse.ir import Builder, Facts, Kind
from matfuse.ir.facts import FLOAT64
from matfuse.ops.core.iota import Iota
from matfuse.ops.core.scan import CUMSUM
from matfuse.ops.definition import _ALL, Definition
from matfuse.ops.signature import facts_of, kind_of
from matfuse.plan import Operation
from matfuse.support import settings

Iota(FLOAT64)  # a primitive that has no name in DML is made at its first use
ROUTINES = sorted({op.routine.path for op in _ALL if op.routine})
FORMS = {op.distributed: op for op in _ALL if op.distributed}


@pytest.mark.parametrize("path", ROUTINES)
def test_every_named_routine_exists(path):
    assert callable(routine_at(path))


@pytest.mark.parametrize("path", sorted(FORMS))
def test_every_named_form_exists_and_takes_a_job(path):
    form = form_for(FORMS[path], Facts.matrix(4, 4), [])
    assert next(iter(inspect.signature(form.run).parameters.values())).annotation == "Job"


def test_every_module_of_forms_is_named_by_an_operator():
    assert {path.split(".")[0] for path in FORMS} == {
        module.name for module in pkgutil.iter_modules(forms.__path__)
    }


@pytest.mark.parametrize(
    ("X", "is_compiled"),
    [
        (np.ones((64, 64)), True),
        (np.ones((64, 64), np.int64), False),
        (np.ones((64, 64), np.float32), False),
        (np.ones((16, 16, 16)), False),
        (np.arange(8192.0).reshape(64, 128)[:, ::2], False),
    ],
)
def test_a_routine_is_given_only_compact_matrices_of_doubles(X, is_compiled, monkeypatch):
    ran, run = [], routines._run
    monkeypatch.setattr(routines, "_run", lambda *given: ran.append(given) or run(*given))
    build = Builder()
    step = Operation(build.add(CUMSUM, build.variable("X", facts_of(X))))
    with settings.use(settings.Settings(level=3)):
        result = routines.accelerated(step, CUMSUM.reference, Observer(), Ledger().shared_account)(X)
    np.testing.assert_array_equal(result, np.cumsum(X, axis=0), strict=True)
    assert bool(ran) == is_compiled


def test_every_annotation_names_types_that_a_program_can_have():
    for op in _ALL:
        if isinstance(op, Definition):
            assert all(
                p.takes_anything or Kind.UNKNOWN not in map(kind_of, p.types) for p in op.parameters
            ), op
            assert isinstance(op.promised, Facts)
