import pytest

import matfuse as mf
from matfuse.fusing.variants import Variant


@pytest.fixture
def native_runs(monkeypatch):
    """One item for each time that machine code is entered."""
    runs, run = [], Variant.run
    monkeypatch.setattr(Variant, "run", lambda self, *rest: runs.append(self) or run(self, *rest))
    return runs


@pytest.fixture
def without_regions(monkeypatch):
    """Leaves even large products to machine code."""
    monkeypatch.setattr("matfuse.fusing.engine.algebra_steps", lambda *_: frozenset())


@pytest.fixture
def compiled(native_runs):
    """Compiles everything, and fails the test unless machine code has run."""
    with mf.configure(level=3):
        yield native_runs
    assert native_runs
