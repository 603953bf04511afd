from matfuse.systemds.operator.nodes.values import Scalar

__all__ = ["Scalar"]
