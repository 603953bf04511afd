"""NumPy's functions on our arrays. Importing a module of this package adds its functions to the tables."""

from matfuse.api.functions import (
    cells,  # noqa: F401
    indexing,  # noqa: F401
    linalg,  # noqa: F401
    products,  # noqa: F401
    reductions,  # noqa: F401
    shapes,  # noqa: F401
    statistics,  # noqa: F401
)
from matfuse.api.functions.dispatch import call_function, call_ufunc
from matfuse.api.functions.masks import Selected

__all__ = ["Selected", "call_function", "call_ufunc"]
