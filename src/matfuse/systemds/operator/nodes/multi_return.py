from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from matfuse.systemds.operator.operation_node import OperationNode
from matfuse.systemds.session import Session


class MultiReturn(OperationNode):
    """A call with several results. Unpacking gives a node for each, and `compute` a list of their values.

    `output_nodes` are blank nodes of the results' kinds, such as `Matrix(context, "")`.
    """

    result_count = 1

    def __init__(
        self,
        sds_context: Session,
        operation: str,
        output_nodes: Iterable[Any],
        unnamed_input_nodes: Iterable[Any] | None = None,
        named_input_nodes: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(sds_context, "list", output_nodes)
        call = OperationNode(sds_context, operation, unnamed_input_nodes, named_input_nodes)
        call.result_count = len(self)
        for at, node in enumerate(self):
            if isinstance(node, OperationNode) and not node.operation:
                node.operation, node.unnamed_input_nodes = f"{{}}_{at}" if len(self) > 1 else "{}", [call]

    def __getitem__(self, key: int) -> Any:
        return self.unnamed_input_nodes[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.unnamed_input_nodes)

    def __len__(self) -> int:
        return len(self.unnamed_input_nodes)
