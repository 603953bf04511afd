"""NumPy's meaning, said in primitives.

NumPy code acts on `tensor.Tensor`s, whose `definitions` record nodes. Whoever runs that code supplies a
`recorder.Recorder`, which says how data enters the graph, which dtypes are kept, and what has a value.
"""

from matfuse.frontends.numpy.definitions import (  # noqa: F401  (each adds its functions to the table)
    cells,
    indexing,
    joining,
    linalg,
    products,
    reductions,
    shapes,
    statistics,
    windows,
)
