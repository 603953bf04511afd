"""Every call of an operator in these tests is also held to what all operators promise."""

import numpy as np
import pytest

from matfuse.ir import Kind
from matfuse.ops.definition import Definition
from matfuse.ops.signature import facts_of
from matfuse.values import Sparse


def assert_well_formed(value):
    if isinstance(value, np.ndarray):
        assert value.ndim >= 2 and value.flags.c_contiguous
    elif isinstance(value, Sparse):
        assert len(value.indptr) == value.shape[0] + 1 and value.indptr[-1] == value.nnz
        assert (np.diff(value.positions()) > 0).all() and value.data.all()
        assert ((value.indices >= 0) & (value.indices < value.shape[1])).all()
    else:
        assert not isinstance(value, np.float64)


def assert_as_promised(promised, value):
    if isinstance(value, tuple):
        for part, member in zip(promised.parts, value, strict=True):
            assert_as_promised(part, member)
        return
    assert_well_formed(value)
    real = facts_of(value)
    assert promised.kind in (Kind.UNKNOWN, real.kind)
    assert promised.dtype == real.dtype
    assert promised.kind is Kind.UNKNOWN or promised.rank == real.rank
    for field in ("rows", "cols", "scalar_type"):
        assert getattr(promised, field) in (None, getattr(real, field)), field


def cells_of(values):
    return [x.data if isinstance(x, Sparse) else x for x in values if isinstance(x, Sparse | np.ndarray)]


@pytest.fixture(autouse=True, scope="module")
def hold_operators_to_their_promises():
    run = Definition._convert_and_run

    def run_and_check(definition, *values):
        before = [cells.tobytes() for cells in cells_of(values)]
        result = run(definition, *values)
        assert_as_promised(definition.facts(*map(facts_of, values)), result)
        assert [cells.tobytes() for cells in cells_of(values)] == before, "an input changed"
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Definition, "_convert_and_run", run_and_check)
        yield
