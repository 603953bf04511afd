from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from matfuse.systemds.operator.operation_node import OperationNode
from matfuse.systemds.session import Session


class Combine(OperationNode):
    """Prints and writes that run in order as one script, so that what they share is computed once."""

    def __init__(
        self, sds_context: Session, func: str = "", unnamed_input_nodes: Iterable[OperationNode] = ()
    ) -> None:
        super().__init__(sds_context, func, unnamed_input_nodes)
        if any(not isinstance(node, OperationNode) or node.result_count for node in self.unnamed_input_nodes):
            raise ValueError("`combine` takes nodes without a value, such as those of print() and write()")

    def code_line(
        self, var_name: str, unnamed_input_vars: Sequence[str], named_input_vars: Mapping[str, str]
    ) -> str:
        return ""
