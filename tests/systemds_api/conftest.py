import pytest

from matfuse.systemds import search
from matfuse.systemds.context import SystemDSContext


@pytest.fixture(autouse=True)
def no_paths_from_outside(monkeypatch):
    monkeypatch.delenv("MATFUSE_PATH", raising=False)
    monkeypatch.delenv("SYSTEMDS_ROOT", raising=False)


@pytest.fixture
def sds():
    with SystemDSContext(capture_stdout=True) as context:
        yield context


@pytest.fixture
def without_systemds(monkeypatch):
    monkeypatch.setattr(search, "_first_jar", lambda folders: None)
