"""The operators that have a compiled routine, and about how long their references take."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from matfuse.compiler.payback import Account
from matfuse.ir import Facts, Operator
from matfuse.ops.core import scan
from matfuse.ops.core.concat import CBIND, RBIND
from matfuse.ops.core.contract import PRODUCTS, TRANSPOSE
from matfuse.ops.library.cleaning import REMOVE_EMPTY
from matfuse.ops.library.grouping import TABLE
from matfuse.ops.library.nn import convolution, pooling
from matfuse.ops.library.random.generators import RAND, SAMPLE
from matfuse.ops.library.rearranging import ORDER
from matfuse.ops.library.statistics import order_statistics

NANOSECOND = 1e-9
SECONDS_TO_IMPORT_SCIPY = 0.12
FEWEST_CELLS_FOR_THREADS = 1 << 22
FLIPS = {
    (False, False): "",
    (True, False): "_flipping_left",
    (False, True): "_flipping_right",
    (True, True): "_flipping_both",
}


@dataclass
class Routine:
    """`path` is `module.function` in `kernels.routines`.

    The function takes what the operator's own does, checked and converted, and returns None to decline.
    """

    path: str
    seconds: Callable[..., float]  # the reference's, from the facts of the result and inputs; 0 declines
    fewest_dense_cells: float = 1024  # smaller dense inputs go to the reference without an estimate
    account: Account = field(default_factory=Account)


def _per_cell(nanoseconds: float) -> Callable[..., float]:
    return lambda *facts: nanoseconds * NANOSECOND * max(each.stored for each in facts)


def _rand_seconds(result: Facts, *options: Facts) -> float:
    return NANOSECOND * (10 if options[4].value == 1 else 100) * max(result.stored, result.cells * 1e-5)


def _sample_seconds(result: Facts, population: Facts, *options: Facts) -> float:
    return 300 * NANOSECOND * (result.cells + float(population.value or 0))


def _order_seconds(result: Facts, target: Facts, *options: Facts) -> float:
    return NANOSECOND * (40 * target.shape[0] + 3 * result.stored)


def _transpose_seconds(result: Facts, X: Facts) -> float:
    if X.sparse:
        return 10 * NANOSECOND * X.stored + _scipy_seconds()
    return 3 * NANOSECOND * X.cells * (min(X.shape) > 1)


def _join_seconds(result: Facts, *parts: Facts) -> float:
    if result.sparse:
        return 15 * NANOSECOND * result.stored
    return 3 * NANOSECOND * result.cells * (result.cells >= FEWEST_CELLS_FOR_THREADS)


def _table_seconds(result: Facts, A: Facts, *others: Facts) -> float:
    return 20 * NANOSECOND * A.cells


def _sparse_product_seconds(op: Operator, result: Facts, a: Facts, b: Facts) -> float:
    if not (a.sparse or b.sparse):
        return 0
    each = 15 if a.sparse and b.sparse else 0.5
    return each * NANOSECOND * (op.work(result, a, b) + a.stored + b.stored) + _scipy_seconds()


def _scipy_seconds() -> float:
    return SECONDS_TO_IMPORT_SCIPY * ("scipy.sparse" not in sys.modules)


ROUTINES: dict[Operator, Routine] = {
    RAND: Routine("random.rand", _rand_seconds),
    SAMPLE: Routine("random.sample", _sample_seconds),
    order_statistics.MEDIAN: Routine("selection.median", _per_cell(5), 1 << 18),
    order_statistics.QUANTILE: Routine("selection.quantile", _per_cell(5), 1 << 18),
    order_statistics.INTER_QUARTILE_MEAN: Routine("selection.inter_quartile_mean", _per_cell(30), 1 << 15),
    scan.ROW_CUMSUM: Routine("scans.rowcumsum", _per_cell(20)),
    scan.CUMSUM: Routine("scans.cumsum", _per_cell(12)),
    scan.CUMPROD: Routine("scans.cumprod", _per_cell(5)),
    scan.CUMMIN: Routine("scans.cummin", _per_cell(5)),
    scan.CUMMAX: Routine("scans.cummax", _per_cell(5)),
    ORDER: Routine("sorting.order", _order_seconds, 1 << 15),
    TABLE: Routine("tables.table", _table_seconds),
    REMOVE_EMPTY: Routine("copying.remove_empty", _per_cell(3), 1 << 18),
    TRANSPOSE: Routine("copying.transpose", _transpose_seconds, 1 << 16),
    CBIND: Routine("copying.cbind", _join_seconds, 1 << 12),
    RBIND: Routine("copying.rbind", _join_seconds, 1 << 12),
    **{
        op: Routine(f"products.product{FLIPS[flips]}", partial(_sparse_product_seconds, op), math.inf)
        for flips, op in PRODUCTS.items()
    },
    convolution.CONV2D: Routine("convolution.forward", _per_cell(100)),
    convolution.CONV2D_BACKWARD_FILTER: Routine("convolution.backward_filter", _per_cell(50)),
    convolution.CONV2D_BACKWARD_DATA: Routine("convolution.backward_data", _per_cell(50), 0),
    pooling.MAX_POOL: Routine("pooling.max_pool", _per_cell(8)),
    pooling.AVG_POOL: Routine("pooling.avg_pool", _per_cell(8)),
    pooling.MAX_POOL_BACKWARD: Routine("pooling.max_pool_backward", _per_cell(20)),
    pooling.AVG_POOL_BACKWARD: Routine("pooling.avg_pool_backward", _per_cell(10)),
}
