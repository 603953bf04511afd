"""Whatever an operator is given, it answers or explains, and storage makes no difference to which."""

import random

import numpy as np
import pytest
from ops.harness import INF, NAN, column, matrix, scattered

from matfuse.frontends.dml.catalogue import BUILTINS
from matfuse.ops.definition import Definition
from matfuse.ops.signature import REQUIRED
from matfuse.support import errors
from matfuse.values import Sparse, as_dense, as_sparse
from matfuse.values.lists import DmlList

CALLS = 150
MATRICES = [
    *[np.zeros(shape) for shape in [(0, 0), (0, 1), (0, 4), (4, 0), (1, 0), (4, 1), (4, 4)]],
    *[matrix(cell) for cell in (0, 1, 2, -1, NAN)],
    *[
        column(cells)
        for cells in ([1, 2, 2, 3], [0.1, 0.5, 0, 1], [1, NAN, INF, 2], [1e300, -1e300, 1e-300, 1])
    ],
    *[matrix([1, 2, 0, 1]), np.eye(4), np.full((4, 4), 1e200), scattered(4, 4, 0.8), scattered(4, 2, 0.8)],
]
NUMBERS = [0, 1, 2, 3, 4, -1, 0.5, -2.5, NAN, INF, -INF, 1e300, 2**50, -(2**63), True, False]
STRINGS = [
    "",
    "1 2",
    "rows",
    "cols",
    "r",
    "c",
    "==",
    "<",
    "*",
    "sum",
    "variance",
    "max",
    "centralmoment",
    "t",
    "f",
]
STRINGS += ["normal", "poisson", "train", "ij->i", "ij,jk->ik", "i,i->", "ii->", "%d %s", "%"]
LISTS = [
    DmlList(items) for items in ([], [1, 1], [0, 0], [2, 2], [4, 1, 2, 2], [4, 1, 2, 2], [INF, 1], ["a"])
]
LISTS += [DmlList([np.eye(4)]), DmlList([1, np.eye(2)], "ab")]
POOLS = {
    np.ndarray: MATRICES,
    **dict.fromkeys([int, float], NUMBERS),
    bool: [True, False],
    str: STRINGS,
    DmlList: LISTS,
    type(None): [None],
}
DEFINITIONS = {
    definition: definition.function.__name__ + " " + definition.name
    for definitions in BUILTINS.values()
    for definition in definitions
    if isinstance(definition, Definition)
    and not definition.key[0].startswith(("matfuse.ops.library.files", "matfuse.ops.library.frames"))
    and definition.name not in ("time", "named list")
}


def arguments(definition, choose):
    for parameter in definition.parameters:
        for _ in range(choose.randrange(3) if parameter.repeats else 1):
            if parameter.default is not REQUIRED and choose.random() < 0.6:
                yield parameter.default
            else:
                pools = [pool for member, pool in POOLS.items() if member in parameter.types]
                if parameter.takes_anything:
                    pools = [NUMBERS + STRINGS + MATRICES + LISTS]
                if parameter.takes_cell:
                    pools = [[*pool, matrix(-3)] if pool is NUMBERS else pool for pool in pools]
                yield choose.choice(choose.choice(pools))


def outcome(definition, values):
    try:
        return definition.reference(*values)
    except errors.Error as error:
        return type(error)


def is_comparable(result):
    """Where infinities arise, a zero that is not stored may absorb them."""
    is_small = isinstance(result, np.ndarray | Sparse) and max(result.shape) < 1000
    return (is_small or isinstance(result, float)) and np.isfinite(as_dense(result)).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("definition", DEFINITIONS, ids=DEFINITIONS.values())
def test_an_answer_or_an_explanation(definition):
    choose = random.Random(DEFINITIONS[definition])
    for _ in range(CALLS):
        values = list(arguments(definition, choose))
        dense = outcome(definition, values)
        if any(isinstance(value, np.ndarray) for value in values) and definition.name not in (
            "rand",
            "sample",
        ):
            sparse = outcome(definition, [as_sparse(x) if isinstance(x, np.ndarray) else x for x in values])
            if isinstance(dense, type):
                assert sparse is dense, values
            elif is_comparable(dense):
                np.testing.assert_allclose(as_dense(sparse), as_dense(dense), atol=1e-12, err_msg=str(values))
