import gc
import signal
import tracemalloc

import pytest

from matfuse.backends.cpu import llvm_text
from matfuse.loops.verify import verify


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    """Each test run starts with no compiled code, and leaves none in the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MATFUSE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell's background job ignores Ctrl-C, and so would the processes that the tests start."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="session", autouse=True)
def verified_kernels():
    """Every kernel that a test compiles in this process must pass the loop IR's verifier."""
    module_text = llvm_text.module_text

    def checked(functions):
        for function in functions.values():
            verify(function)
        return module_text(functions)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(llvm_text, "module_text", checked)
        yield


@pytest.fixture(scope="module", autouse=True)
def short_collections():
    """What earlier modules left alive would take the garbage collector seconds to walk, each time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def peak_bytes():
    def measure(function):
        function()  # compiling allocates too
        tracemalloc.start()
        try:
            function()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    return measure


@pytest.fixture
def region_runs(monkeypatch):
    """The plan of each region that has run in the tensor IR, and whose results were kept."""
    from matfuse.fusing.algebra.regions import RegionPlan

    runs, run = [], RegionPlan.run
    monkeypatch.setattr(RegionPlan, "run", lambda self, *rest: run(self, *rest) and not runs.append(self))
    return runs
