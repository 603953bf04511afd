"""NumPy's functions on our arrays. Importing a module of this package adds its functions to the tables."""

from matfuse.api.functions import cells, indexing, linalg, products, reductions, shapes, statistics  # noqa: F401
from matfuse.api.functions.dispatch import call_function, call_ufunc
from matfuse.api.functions.masks import Selected

__all__ = ["Selected", "call_function", "call_ufunc"]
