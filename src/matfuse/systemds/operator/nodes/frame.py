from matfuse.systemds.operator.nodes.values import Frame

__all__ = ["Frame"]
