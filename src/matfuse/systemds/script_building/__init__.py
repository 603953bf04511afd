"""A graph of nodes, written as a DML script."""

from matfuse.systemds.script_building.dag import DAGNode
from matfuse.systemds.script_building.script import DMLScript

__all__ = ["DAGNode", "DMLScript"]
