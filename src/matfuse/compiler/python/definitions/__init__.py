"""NumPy's functions in terms of maps, folds, views and one another. What has no definition is called."""

from matfuse.compiler.python.definitions import (  # noqa: F401  (each adds its functions to the table)
    cellwise,
    creation,
    joining,
    products,
    reductions,
    shapes,
    solvers,
)
