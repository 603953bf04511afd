import sys

import numpy as np
import pytest
import scipy.sparse as sp

import matfuse as mf


@pytest.fixture(params=[0, 3], ids=["reference", "compiled"])
def level(request):
    with mf.configure(level=request.param):
        yield request.param


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture(scope="session")
def assert_same():
    """Compares our result with NumPy's: the containers, shapes, kinds of number and values."""

    def compare(ours, expected, tolerance=1e-12):
        if isinstance(expected, tuple | list):
            assert len(ours) == len(expected)
            for mine, theirs in zip(ours, expected):
                compare(mine, theirs, tolerance)
            return
        assert isinstance(ours, np.ndarray | np.generic | sp.csr_array | int | float), type(ours)
        ours, expected = np.asarray(ours.toarray() if sp.issparse(ours) else ours), np.asarray(expected)
        assert (ours.shape, ours.dtype.kind) == (expected.shape, expected.dtype.kind.replace("u", "i"))
        np.testing.assert_allclose(ours, expected, rtol=tolerance, atol=tolerance)

    return compare


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """IPython, with our extension loaded."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # which the shell replaces
    shell = InteractiveShell(config=Config(HistoryManager={"enabled": False}))
    shell.run_line_magic("load_ext", "matfuse")
    return shell


@pytest.fixture
def compilations(monkeypatch):
    """Grows by one for each plan that the optimiser is asked for."""
    from matfuse import transforms

    graphs, optimise_block = [], transforms.optimise_block
    monkeypatch.setattr(
        transforms, "optimise_block", lambda g, *options: graphs.append(g) or optimise_block(g, *options)
    )
    with mf.configure(level=3):
        yield graphs


@pytest.fixture
def launches(monkeypatch):
    """Grows by one each time that a fused kernel's machine code runs."""
    from matfuse.backends.cpu.fused.launch import Launcher

    seen, run = [], Launcher._run
    monkeypatch.setattr(Launcher, "_run", lambda *given: seen.append(1) or run(*given))
    return seen
