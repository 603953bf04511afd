"""Python's values as the runtime holds them, where SystemDS has Java's blocks, and back."""

from __future__ import annotations

from typing import Any

from matfuse.ir import Kind
from matfuse.systemds.exchange import PandasExchange
from matfuse.systemds.session import Session


def numpy_to_matrix_block(sds: Session, arr: Any) -> Any:
    """A dense or sparse matrix of doubles, on the array's own memory if that can be."""
    return PandasExchange().to_dml(arr, Kind.TENSOR)


scipy_sparse_matrix_to_matrix_block = numpy_to_matrix_block


def matrix_block_to_numpy(sds: Session, mb: Any) -> Any:
    exchange = PandasExchange()
    exchange.taken.append(mb)  # so the result is a copy
    return exchange.from_dml(mb)


def pandas_to_frame_block(sds: Session, pd_df: Any) -> Any:
    return PandasExchange().to_frame(pd_df)


def frame_block_to_pandas(sds: Session, fb: Any) -> Any:
    return PandasExchange().from_frame(fb)
