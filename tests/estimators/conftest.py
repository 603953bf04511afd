import math

import pytest

from matfuse.runtime import hot_loops


@pytest.fixture
def interpreted_while_loops(monkeypatch):
    """Fits of many small shapes would spend most of their time compiling the solver's loop for each."""
    monkeypatch.setattr(hot_loops, "SECONDS_TO_COMPILE_A_NODE", math.inf)
