"""Clusters for tests."""

import contextlib
import math
import pickle
from unittest import mock

import cloudpickle
import numpy as np

from matfuse.backends.distributed import choice, connection
from matfuse.backends.distributed.cluster import Cluster
from matfuse.backends.distributed.engine import Engine, take
from matfuse.backends.distributed.partitioned import distribute
from matfuse.support import settings
from matfuse.values import as_dense


class InlineEngine(Engine):
    """Runs tasks in this process, though through pickles, so that hundreds of tiny blocks cost little."""

    name, workers, is_local = "inline", 3, False

    def run(self, tasks, keep, watch):
        outcomes = [
            sent(task.work)(
                *[take(stage[index], slot, sent(cut)) for stage, index, slot, cut in task.sources]
            )
            for task in tasks
        ]
        return outcomes if keep else None, [sent(outcome.report) for outcome in outcomes]

    def share(self, outcome):
        return [sent(outcome)]

    def sees(self, path):
        return True

    def close(self):
        pass


def sent(value):
    return pickle.loads(cloudpickle.dumps(value))


@contextlib.contextmanager
def standing_in(cluster, name="dask"):
    """Make `cluster` the one that `-exec NAME` gets."""
    before = dict(connection.clusters)
    connection.clusters.clear()
    connection.clusters[name, None] = cluster
    try:
        yield cluster
    finally:
        connection.clusters.clear()
        connection.clusters.update(before)


def inline_cluster(folder=None, memory=math.inf):
    return standing_in(Cluster(InlineEngine(), folder and str(folder), memory))


@contextlib.contextmanager
def recording_collections():
    """The names of the operators that fell back on the driver with a partitioned operand."""
    names, require_room, require_room_for_fused = [], choice.require_room, choice.require_room_for_fused

    def record(op, values):
        if any(map(choice.is_remote, values)):
            names.append(op.name)
        require_room(op, values)

    def record_fused(graph):
        if any(node.facts.remote for node in graph.variables.values()):
            names.append("fused")
        require_room_for_fused(graph)

    with mock.patch.multiple(choice, require_room=record, require_room_for_fused=record_fused):
        yield names


def spread(cluster, values, **options):
    """The matrices and frames among `values`, on the workers."""
    with settings.use(settings.Settings(**options)):
        moved = {name: distribute(cluster, value) for name, value in values.items()}
    cluster.sent.clear()
    return moved


def cells_of(value):
    value = value.collect() if getattr(value, "is_remote", False) else value
    return as_dense(value)


def assert_same_cells(got, want):
    got, want = cells_of(got), cells_of(want)
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=1e-11, atol=1e-11)
