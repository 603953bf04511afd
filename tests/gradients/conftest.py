import numpy as np
import pytest

import matfuse as mf
from matfuse.api.gradients import Derivative
from matfuse.backends.cpu.fused.launch import Launcher


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def launches(monkeypatch):
    """The step of each fused kernel that has run as machine code."""
    seen, run = [], Launcher._run
    monkeypatch.setattr(Launcher, "_run", lambda self, *rest: seen.append(self.step) or run(self, *rest))
    return seen


@pytest.fixture
def compiled(launches):
    """Compiles everything, and fails the test unless machine code has run."""
    with mf.configure(level=3):
        yield launches
    assert launches


@pytest.fixture(params=[0, 3], ids=["reference", "compiled"])
def level(request):
    with mf.configure(level=request.param):
        yield request.param


@pytest.fixture
def traces(monkeypatch):
    """Grows by one each time that a function is traced for its gradient."""
    seen, trace = [], Derivative._trace
    monkeypatch.setattr(Derivative, "_trace", lambda *given: seen.append(1) or trace(*given))
    return seen
