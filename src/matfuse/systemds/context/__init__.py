from matfuse.systemds.context.systemds_context import SystemDSContext

__all__ = ["SystemDSContext"]
