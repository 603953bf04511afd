"""Each expression of `recorded.txt` gives the kinds, shapes, values and errors that SystemDS 3.4.0 gave."""

import pytest
from systemds_api import record

CASES = record.cases()


def assert_same(got, want):
    assert type(got) is type(want), (got, want)
    if isinstance(want, list):
        assert len(got) == len(want), (got, want)
        for pair in zip(got, want):
            assert_same(*pair)
    else:
        assert got == (pytest.approx(want, 1e-8, 1e-12, nan_ok=True) if isinstance(want, float) else want)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    record.prepare(path := tmp_path_factory.mktemp("recorded"))
    return path


@pytest.fixture
def check(sds, folder, monkeypatch):
    monkeypatch.chdir(folder)
    names = record.names("matfuse.systemds", sds)
    return lambda expression: assert_same(record.outcome(expression, names), CASES[expression])


@pytest.mark.parametrize("expression", CASES)
def test_it_gives_what_systemds_gave(expression, check):
    check(expression)


@pytest.mark.parametrize(
    "expression", [case for case in CASES if any(map(case.count, ["Affine", "ReLU", "one_hot", "alg.lm"]))]
)
def test_so_do_our_own_layers_and_library(expression, check, without_systemds):
    check(expression)
