"""The nodes of a lazy computation."""

from matfuse.systemds.operator import algorithm
from matfuse.systemds.operator.nodes.combine import Combine
from matfuse.systemds.operator.nodes.list import List
from matfuse.systemds.operator.nodes.list_access import ListAccess
from matfuse.systemds.operator.nodes.multi_return import MultiReturn
from matfuse.systemds.operator.nodes.source import Source
from matfuse.systemds.operator.nodes.values import Frame, Matrix, Scalar
from matfuse.systemds.operator.operation_node import OperationNode

__all__ = [
    "Combine", "Frame", "List", "ListAccess", "Matrix", "MultiReturn", "OperationNode", "Scalar", "Source",
    "algorithm",
]  # fmt: skip
