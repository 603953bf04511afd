from matfuse.systemds.operator.nodes.values import Matrix

__all__ = ["Matrix"]
