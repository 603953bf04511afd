"""What can go wrong only from Python."""

from matfuse.api.places import activity, failed_library_function, here, library_function
from matfuse.frontends.numpy.errors import AxisError, IndexKindError, UnsupportedError
from matfuse.support.errors import Error

__all__ = ["AxisError", "IndexKindError", "UnsupportedError"]  # older pickles look for them here

INSTEAD = {
    "logsumexp": "np.logaddexp.reduce(X, axis) is the same",
    "softmax": "write E / E.sum(1, keepdims=True), where E = np.exp(X - X.max(1, keepdims=True))",
    "log_softmax": "write X - np.logaddexp.reduce(X, 1, keepdims=True)",
    "diags": "scale the rows with v[:, None] * X, or the columns with X * v",
    "diags_array": "scale the rows with v[:, None] * X, or the columns with X * v",
    **{
        f"{storage}_{kind}": "build it outside `jit` and pass it in; (X != 0) * f(...) has the pattern of X"
        for storage in ("coo", "csr", "csc")
        for kind in ("array", "matrix")
    },
}
STORAGE_ATTRIBUTES = ("data", "indices", "indptr", "row", "col", "coords")
TABLE_ATTRIBUTES = ("values", "to_numpy", "columns", "iloc", "loc")


class TraceError(Error, TypeError):
    """Python asked for a value that does not exist yet, while `jit` was tracing a function."""


class MissingAttribute(UnsupportedError, AttributeError):
    def __init__(self, name: str) -> None:
        hint = None
        if name in STORAGE_ATTRIBUTES:
            hint = "write it as if X were dense: (X != 0) * (U @ V.T) is computed at the non-zeros only"
        elif name in TABLE_ATTRIBUTES:
            hint = "a table of numbers arrives as a plain array; pick its columns before the call"
        span = None if name.startswith("_") else here()
        super().__init__(f"`.{name}` is not supported on matfuse arrays", hint=hint, span=span)


def still_tracing(need: str, hint: str) -> TraceError:
    need, hint = asking(need, hint)
    return TraceError(f"{need} needs a value, but `jit` is still tracing this one", hint=hint, span=here())


def asking(need: str, hint: str) -> tuple[str, str]:
    """`need` is what asked for a value, unless the user's own code tells more."""
    if function := library_function():
        need, hint = f"`{function}`", _instead_of(function)
    elif activity() == "writing an item" and "mask" not in need:
        need, hint = (
            "writing to an ndarray",
            "mf.matrix(np.zeros(shape)) is an array that takes traced values",
        )
    elif activity() == "reading an item" and "ndarray" in need:
        need, hint = (
            "indexing an ndarray",
            "mf.matrix(table)[i] takes traced indices; np.concatenate replaces np.r_",
        )
    return need, hint


def explain_scipy_failure(error: Exception) -> None:
    """SciPy may reject a traced array in words of its own, before it asks for any value."""
    function = None if isinstance(error, Error) else failed_library_function(error)
    if function and function.startswith("scipy"):
        error.add_note(f"hint: `{function}` takes no array that `jit` is tracing; {_instead_of(function)}")


def _instead_of(function: str) -> str:
    is_numpys = function.startswith("numpy")
    otherwise = "np.stack makes one array of a list" if is_numpys else "use NumPy's own function"
    return INSTEAD.get(function.rpartition(".")[2], f"{otherwise}, or call it outside `jit`")
