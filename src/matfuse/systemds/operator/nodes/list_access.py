from __future__ import annotations

from typing import Any

from matfuse.systemds.operator.nodes.values import Value
from matfuse.systemds.session import Session


class ListAccess(Value):
    """An element of a list, whose kind Python does not know."""

    def __init__(self, sds_context: Session, list_source: Value, key: Any) -> None:
        super().__init__(sds_context, "{}[{}]", [list_source, key])

    def compute(self, verbose: bool = False, lineage: bool = False) -> Any:
        part = super().compute(verbose, lineage)  # DML's subscript gives a list of one
        return next(iter(part.values() if isinstance(part, dict) else part))

    as_matrix, as_frame, as_scalar = Value.to_matrix, Value.to_frame, Value.to_scalar
