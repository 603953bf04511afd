"""Values in the forms that SystemDS takes and gives: every matrix dense, and frames in pandas."""

from __future__ import annotations

from typing import Any

from matfuse.api.exchange import is_dask, is_labelled
from matfuse.api.scripts import Exchange, series_as_text
from matfuse.values.frame import Column, Frame

# NumPy has no missing int or boolean, and a double would round the large ints beside one.
NULLABLE_DTYPES = {"INT32": "Int32", "INT64": "Int64", "BOOLEAN": "boolean"}
FITTED = "matfuse.fitted"  # in a DataFrame's `attrs`: by name, what a transform has noted of each column


class PandasExchange(Exchange):
    def to_frame(self, table: Any) -> Frame:
        if not is_labelled(table):
            return super().to_frame(table)
        frame, fitted = super().to_frame(_objects_as_text(table)), table.attrs.get(FITTED, {})
        return Frame([column._replace(**fitted.get(column.name, {})) for column in frame.columns], len(table))

    def from_dml(self, value: Any) -> Any:
        result = super().from_dml(value)
        return result.compute() if is_dask(result) else result

    def from_frame(self, frame: Frame) -> Any:
        import pandas as pd

        columns = dict(enumerate(map(_series, frame.columns)))
        table = pd.DataFrame(columns, index=pd.RangeIndex(frame.shape[0]), copy=True)
        table.columns = frame.names
        for column in frame.columns:
            if column.is_fitted and frame.names.count(column.name) == 1:
                noted = {"distinct": column.distinct, "imputed": column.imputed}
                table.attrs.setdefault(FITTED, {})[column.name] = noted
        return table

    def stays_sparse(self, matrix: Any) -> bool:
        return False


def _objects_as_text(table: Any) -> Any:
    from pandas.api.types import infer_dtype

    table = table.to_frame() if table.ndim == 1 else table.copy(deep=False)
    for place, dtype in enumerate(table.dtypes):
        # Categories count as objects, and a duration's text names its unit.
        if dtype.kind in "Om" and infer_dtype(column := table.iloc[:, place]) != "string":
            table.isetitem(place, series_as_text(column))
    return table


def _series(column: Column) -> Any:
    from pandas.api.types import pandas_dtype

    if column.cells.null_count and column.type in NULLABLE_DTYPES:
        return pandas_dtype(NULLABLE_DTYPES[column.type]).__from_arrow__(column.cells)
    return column.cells.to_pandas()
