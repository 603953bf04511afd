"""The Python interface of Apache SystemDS, run by matfuse.

Operators build a graph of nodes (`operator`). `compute` writes the graph as a DML script (`script_building`),
which a session translates once and runs on the caller's own arrays (`session`).
"""

from matfuse.systemds import context, operator

__all__ = ["context", "operator"]
