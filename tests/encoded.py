"""Tables that compress, and what a run did with encoded matrices and earlier results."""

import contextlib
from collections import Counter
from unittest import mock

import numpy as np

from matfuse.compiler import binding, blocks, compressed_copies, specialise
from matfuse.compiler.observer import Observer
from matfuse.compiler.reuse import parts, results
from matfuse.runtime import reused_calls


def table(rows=3000, seed=0):
    """Columns of every kind: a few values, indicators of one category, hundreds of values, all different."""
    rng = np.random.default_rng(seed)
    few = np.floor(rng.random((rows, 9)) ** 2 * np.arange(1, 10)) / 10
    indicators = np.eye(12)[rng.integers(12, size=rows)]
    return np.hstack([few, indicators, rng.integers(300, size=(rows, 1)) - 99.5, rng.random((rows, 1))])


class Watcher(Observer):
    times_steps = True

    def __init__(self):
        self.titles, self.reuses, self.kernels, self.rules = Counter(), Counter(), Counter(), set()
        self.largest_dense = 0  # cells, of any step's result
        self.encodings = set()

    def planned(self, before, optimised, plan):
        self.rules.update(firing.rule for firing in optimised.fired)

    def compiled(self, what, seconds):
        self.kernels[what] += 1

    def reused(self, what, seconds):
        self.reuses[what] += 1

    def ran(self, step, span, seconds, values):
        self.titles[step.title] += 1
        self.encodings.update(getattr(value, "encoding", "") for value in values)
        self.largest_dense = max([self.largest_dense, *[x.size for x in values if type(x) is np.ndarray]])


@contextlib.contextmanager
def as_if_large():
    """Small matrices are then reused, left in parts and compressed unasked, as large ones are."""
    thresholds = [
        (binding, "SHORTEST_REUSED", 0),
        (binding, "FEWEST_CELLS", 2),
        (blocks, "SECONDS_WORTH_OPTIMISING", 0),
        (blocks, "SMALLEST_COMPRESSED", 0),
        (specialise, "FEWEST_JOINED_CELLS", 2),
        (parts, "FEWEST_CHUNK_CELLS", 96),
        (parts, "ROWS_PER_COLUMN", 1),
        (parts, "SECONDS_FOR_A_PART", 0),
        (results, "SECONDS_FOR_A_BYTE_AT_FIRST_SIGHT", 1e-15),
        (results, "PATIENCE", 1e9),
        (reused_calls, "SHORTEST_CALL", 0),
        (reused_calls, "LARGE_ARGUMENT", 0),
        (compressed_copies, "SECONDS_FOR_ITS_KERNELS", 0),
    ]
    with contextlib.ExitStack() as stack:
        for threshold in thresholds:
            stack.enter_context(mock.patch.object(*threshold))
        stack.enter_context(mock.patch("matfuse.compiler.reuse.steps.SECONDS_TO_LOOK", 1e-12))
        yield
