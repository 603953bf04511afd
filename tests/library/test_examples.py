import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from matfuse.cli import main

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    def run(name):
        monkeypatch.chdir(ROOT)
        assert main([f"examples/{name}.dml", "-nvargs", f"out={tmp_path}"]) == 0
        printed, warned = capsys.readouterr()
        assert warned == ""
        return printed

    return run


def numbers(pattern, printed):
    return [float(number) for number in re.findall(pattern, printed)]


def test_every_example_has_a_test():
    examples = sorted([*ROOT.glob("examples/*.dml"), *ROOT.glob("examples/*.py")])
    assert examples
    assert [path.stem for path in examples if f"test_{path.stem}" not in globals()] == []


def test_factorise_digits(run_example, tmp_path):
    losses = numbers(r"loss +(\S+)", run_example("factorise_digits"))
    assert len(losses) == 11 and losses == sorted(losses, reverse=True)
    assert losses[-1] < losses[0] / 3
    X = np.loadtxt(ROOT / "examples/data/digits.csv", delimiter=",")[:, :64]
    U, V = (np.loadtxt(tmp_path / f"digit_{part}.csv", delimiter=",") for part in ["weights", "strokes"])
    assert special.kl_div(X, U @ V.T).sum() == pytest.approx(losses[-1], abs=0.1)


def test_classify_digits(capsys):
    runpy.run_path(str(ROOT / "examples/classify_digits.py"), run_name="__main__")
    printed = capsys.readouterr().out
    table = np.loadtxt(ROOT / "examples/data/digits.csv", delimiter=",")[:1400]
    X, y = table[:, :-1] / 16, table[:, -1]
    peer = LogisticRegression(C=1 / 1.4, solver="newton-cg", tol=1e-10).fit(X, y)
    least = log_loss(y, peer.predict_proba(X)) + 5e-4 * (peer.coef_**2).sum()
    assert numbers(r"loss (\S+)", printed) == [pytest.approx(least, abs=1e-7)]
    assert numbers(r"([\d.]+)%", printed)[0] > 90


def test_classify_penguins(run_example, tmp_path):
    assert numbers(r"([\d.]+)%", run_example("classify_penguins"))[0] > 95
    assert np.loadtxt(tmp_path / "penguin_model.csv", delimiter=",").shape == (11, 2)


def test_recommend(run_example):
    printed = run_example("recommend")
    error, baseline = numbers(r": (\S+) stars", printed)
    assert error < 0.6 * baseline
    rated = pd.read_csv(ROOT / "examples/data/ratings.csv").set_index(["user", "item"]).index
    advice = re.findall(r"user (\d+) should try item (\d+)", printed)
    assert len(advice) == 5
    assert not any((int(user), int(item)) in rated for user, item in advice)


def test_rank_characters(run_example, tmp_path):
    assert "1. Valjean" in run_example("rank_characters")
    ranks = pd.read_csv(tmp_path / "character_ranks.csv", header=None, index_col=0)[1]
    # As NetworkX's pagerank gives them.
    expected = {"Valjean": 0.09955811, "Marius": 0.05166811, "Myriel": 0.03923158}
    assert ranks.head(3).to_dict() == pytest.approx(expected)
    assert ranks.sum() == pytest.approx(1)
