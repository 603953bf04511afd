"""`paramserv` with its steps as tasks."""

import numpy as np
import pytest
from clusters import inline_cluster, spread
from training import COUNTING, X, Y, by_hand, counts, trained

from matfuse.support.errors import Error
from matfuse.values import as_sparse

SCHEMES = ["DISJOINT_CONTIGUOUS", "DISJOINT_ROUND_ROBIN", "DISJOINT_RANDOM", "OVERLAP_RESHUFFLE"]


def test_rounds_give_the_same_model_on_an_engine(cluster):
    given, before = {"freq": "NBATCHES", "nbatches": 3, "epochs": 1}, cluster.metrics.stages
    np.testing.assert_allclose(trained(given, mode=cluster.engine.name), by_hand(**given), rtol=1e-12)
    assert cluster.metrics.stages - before == 1 + 2  # the partitions, and each round


def test_asynchronous_steps_print_and_fail_from_an_engine(cluster, capsys):
    lines = '  print(min(features))\n  if (sum(as.matrix(model[1])) > 0) stop("second step")\n  G ='
    given = {"utype": "ASP", "k": 2, "freq": "EPOCH"}
    with pytest.raises(Error, match=r"(?s):6:\d+: error: second step.*in slopes, called at"):
        counts(4, given, COUNTING.replace("  G =", lines), mode=cluster.engine.name)
    printed = capsys.readouterr().out.split()
    assert len(printed) >= 2 and set(printed) <= {"1.0", "3.0"}


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(("freq", "storage"), [("NBATCHES", np.array), ("EPOCH", as_sparse)])
def test_partitioned_data_in_small_blocks(scheme, freq, storage, tmp_path):
    given = {"scheme": scheme, "freq": freq, "nbatches": 3, "seed": 1, "modelAvg": freq == "EPOCH"}
    with inline_cluster(tmp_path, memory=0 if freq == "EPOCH" else np.inf) as cluster:
        data = spread(cluster, {"X": storage(X), "Y": Y}, block_size=300)
        assert len(data["X"].blocks) > len(data["Y"].blocks) > 1
        model = trained(given, inputs=data, mode="dask", block_size=400)
    np.testing.assert_allclose(model, trained(given), rtol=1e-12)


@pytest.mark.parametrize(("utype", "applied"), [("ASP", 24), ("SBP", 16)])
def test_steps_that_start_one_by_one(utype, applied):
    with inline_cluster() as cluster:
        assert sum(counts(12, {"utype": utype}, mode="dask")) == applied
        assert cluster.metrics.tasks == 3 + 6


def test_the_data_is_sent_once_however_long_the_training():
    def sent(epochs):
        with inline_cluster() as cluster:
            inputs = {"X": np.tile(X, (2000, 1)) / 1000, "Y": np.tile(Y, (2000, 1))}
            trained({"epochs": epochs, "batchsize": 20_000}, inputs=inputs, mode="dask", threads=1)
            return cluster.metrics.sent

    assert sent(1) > 2000 * X.nbytes > 5 * (sent(3) - sent(1))


@pytest.mark.parametrize(
    ("mode", "settings", "has_tasks"),
    [
        (None, {}, False),
        ("REMOTE_SPARK", {}, True),
        ("REMOTE_SPARK", {"mode": "singlenode"}, False),
        ("LOCAL", {"mode": "dask"}, False),
    ],
)
def test_the_mode_and_the_settings_choose_the_place(mode, settings, has_tasks):
    with inline_cluster() as cluster:
        np.testing.assert_allclose(trained({"mode": mode}, **settings), by_hand(), rtol=1e-12)
        assert bool(cluster.metrics.tasks) == has_tasks


def test_data_that_does_not_fit_the_driver_is_never_collected():
    with inline_cluster() as cluster:
        data = spread(cluster, {"X": np.tile(X, (200, 1)) / 100, "Y": np.tile(Y, (200, 1))})
        trained({"mode": "LOCAL", "batchsize": 1000}, inputs=data, memory=200_000)
        assert 0 < cluster.metrics.returned < 10_000
