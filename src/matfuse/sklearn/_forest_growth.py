"""Growing the trees of a forest, here or on the workers, and giving them the form of scikit-learn's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.tree._tree import NODE_DTYPE, TREE_LEAF, TREE_UNDEFINED, Tree

from matfuse.api import options
from matfuse.ir.facts import FLOAT64
from matfuse.plan import placement
from matfuse.sklearn._dml import collected, dml
from matfuse.support import settings
from matfuse.values import as_dense

MOST_WEIGHTS_AT_ONCE = 1 << 24
COPIES_OF_A_PART = 3  # that a worker holds: the features, their ranks, and room to work
LEVEL, _, CHILD, FEATURE, THRESHOLD, MISSING_GO_LEFT, IMPURITY, ROWS, WEIGHT, MEANS = range(10)


class Bag(NamedTuple):
    """The rows from which some trees draw their samples."""

    rows: Any  # of X, ascending
    weight: Any  # of each, or None
    draws: int | None  # None takes each row once, with its weight
    balances: bool  # whether the classes in each sample get equal weight

    def sample(self, seed: int) -> Any:
        """Places in `rows`."""
        if self.draws is None:
            return np.arange(len(self.rows))
        chances = None if self.weight is None else self.weight / self.weight.sum()
        return np.random.default_rng(seed).choice(len(self.rows), self.draws, p=chances)

    def weights(self, seed: int, Y: Any, classes: Sequence[int]) -> Any:
        if self.draws is None:
            return np.ones(len(self.rows)) if self.weight is None else self.weight
        weights = counts = np.bincount(self.sample(seed), minlength=len(self.rows))
        for members in np.split(Y, np.cumsum(classes)[:-1], axis=1) if self.balances else ():
            sizes = counts @ members
            weights = weights * (members @ (self.draws / np.count_nonzero(sizes) / np.maximum(sizes, 1)))
        return weights

    def part(self, places: Any) -> Bag:
        weight = None if self.weight is None else self.weight[places]
        return Bag(self.rows[places], weight, self.draws and min(self.draws, len(places)), self.balances)


def grown(X: Any, Y: Any, classes: Sequence[int], bag: Bag, seeds: Any, limits: dict[str, Any]) -> list[Any]:
    """The nodes of a tree for each seed, as `growth::grow` gives them. X and Y have the bag's rows."""
    features = dml("shared/growth", "ranked")(X)
    at_once, tables = max(MOST_WEIGHTS_AT_ONCE // len(Y), limits["threads"]), []
    for some in np.array_split(seeds, math.ceil(len(seeds) / at_once)):
        weights = np.array([bag.weights(seed, Y, classes) for seed in some], float)
        tables += dml("shared/growth", "forest")(*features, Y, weights, seed=some, **limits)
    return [*map(collected, tables)]


def grown_on_workers(
    X: Any, Y: Any, classes: Sequence[int], bag: Bag, seeds: Any, limits: dict[str, Any]
) -> tuple[list[Any], list[Bag]]:
    """For a Dask array. Its rows are dealt at random into bags that a worker can hold, one for each tree."""
    from matfuse.backends.distributed.blocks import Piece
    from matfuse.backends.distributed.dask_arrays import from_dask_array
    from matfuse.backends.distributed.partitioned import Partitioned

    with settings.use(options.chosen()):
        X = from_dask_array(X.astype(np.float32), FLOAT64)  # which is how the trees will read features
        if not isinstance(X, Partitioned):
            return grown(X, Y, classes, bag, seeds, limits), [bag] * len(seeds)
        X, cluster = X if X.panels() == X.grid else X.regridded(X.panels()), X.cluster
        room = min(cluster.memory / cluster.engine.workers, placement.worker_memory(settings.current()))
        used = np.flatnonzero(np.ones(len(Y)) if bag.weight is None else bag.weight)
        parts = min(math.ceil(COPIES_OF_A_PART * 8 * len(used) * X.shape[1] / room), len(used))
        dealt = np.random.default_rng(seeds[0]).permutation(used)
        bags = [bag.part(np.sort(dealt[first::parts])) for first in range(min(parts, len(seeds)))]

        tasks = min(len(bags) * math.ceil(cluster.engine.workers / len(bags)), len(seeds))
        calls = []
        for task in range(tasks):
            own = bags[task % len(bags)]
            runs = np.split(own.rows, np.searchsorted(own.rows, X.grid.rows[1:-1]))
            pieces = [
                Piece(block, partial(_rows, rows - top), 1 / parts)
                for block, rows, top in zip(X.blocks, runs, X.grid.rows)
            ]
            calls.append([pieces, Y[own.rows], tuple(classes), own, seeds[task::tasks], limits])
        found = cluster.gather("grow trees", _grown_from_pieces, calls)
    order = range(len(seeds))
    return [found[i % tasks][i // tasks] for i in order], [bags[i % len(bags)] for i in order]


def _rows(rows: Any, block: Any) -> Any:
    return as_dense(block)[rows]


def _grown_from_pieces(pieces: list[Any], *arguments: Any) -> list[Any]:
    return grown(np.concatenate(pieces), *arguments)


def as_tree(table: Any, features: int, classes: Sequence[int], impurity_unit: float) -> Tree:
    """`classes` has the number of columns that each output has among the targets."""
    is_leaf, nodes = table[:, CHILD] == 0, np.zeros(len(table), NODE_DTYPE)
    nodes["left_child"] = np.where(is_leaf, TREE_LEAF, table[:, CHILD] - 1)
    nodes["right_child"] = np.where(is_leaf, TREE_LEAF, table[:, CHILD])
    nodes["feature"] = np.where(is_leaf, TREE_UNDEFINED, table[:, FEATURE] - 1)
    nodes["threshold"] = np.where(is_leaf, TREE_UNDEFINED, table[:, THRESHOLD])
    nodes["missing_go_to_left"] = table[:, MISSING_GO_LEFT]
    nodes["impurity"] = table[:, IMPURITY] / impurity_unit
    nodes["n_node_samples"], nodes["weighted_n_node_samples"] = table[:, ROWS], table[:, WEIGHT]
    values = np.zeros((len(table), len(classes), max(classes)))
    values[:, np.arange(max(classes)) < np.array(classes)[:, None]] = table[:, MEANS:]

    tree = Tree(features, np.array(classes, np.intp), len(classes))
    depth = int(table[-1, LEVEL]) - 1
    tree.__setstate__({"max_depth": depth, "node_count": len(nodes), "nodes": nodes, "values": values})
    return tree
