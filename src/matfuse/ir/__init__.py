"""The intermediate representation: structured control flow whose leaves are graphs of interned nodes."""

from matfuse.ir.facts import Constant, Facts, Kind
from matfuse.ir.graph import Builder, Graph
from matfuse.ir.index_maps import IndexMaps
from matfuse.ir.node import LITERAL, VARIABLE, Node, NodeBuilder, Operator
from matfuse.ir.program import (
    Block,
    Body,
    Call,
    Evaluate,
    For,
    Free,
    Function,
    If,
    Parallel,
    Parameter,
    Program,
    Statement,
    While,
)
from matfuse.ir.routine import Routine

__all__ = [
    "LITERAL", "VARIABLE", "Block", "Body", "Builder", "Call", "Constant", "Evaluate", "Facts", "For", "Free",
    "Function", "Graph", "If", "IndexMaps", "Kind", "Node", "NodeBuilder", "Operator", "Parallel",
    "Parameter", "Program", "Routine", "Statement", "While",
]  # fmt: skip
