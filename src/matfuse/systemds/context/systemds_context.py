"""The nodes that a computation starts from."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from matfuse.api.exchange import is_labelled, is_table
from matfuse.io import metadata
from matfuse.ops.library.files import READ
from matfuse.systemds.operator import Combine, Frame, List, Matrix, OperationNode, Scalar, Source
from matfuse.systemds.operator.nodes.functions import KINDS
from matfuse.systemds.script_building.dag import ITSELF
from matfuse.systemds.script_building.strings import Text, unquoted, with_text_kept
from matfuse.systemds.session import Session
from matfuse.values import Sparse

DISTRIBUTIONS = ("uniform", "normal", "poisson")
VALUE_TYPES = {"float": "double", "str": "string", "bool": "boolean"}  # Python's names for DML's


class SystemDSContext(Session):
    """Makes nodes, and runs them in this process. Several threads may use one context."""

    def from_numpy(self, mat: Any, *args: Any, **kwargs: Any) -> Matrix:
        """A NumPy or SciPy array, of which a vector becomes a column. Its cells are read at `compute`."""
        mat = mat if hasattr(mat, "ndim") else np.asarray(mat)
        if mat.ndim not in (1, 2):
            raise ValueError(f"a matrix has one or two dimensions, not {mat.ndim}")
        return Matrix(self, ITSELF, local_data=mat.to_numpy() if is_labelled(mat) else mat)

    def from_pandas(self, df: Any, *args: Any, **kwargs: Any) -> Frame:
        """A pandas DataFrame, whose cells are read at `compute`, or a Series. The index is left out."""
        if not (is_labelled(df) or is_table(df)):
            raise ValueError(f"a frame comes from a pandas DataFrame or Series, not a {type(df).__name__}")
        return Frame(self, ITSELF, local_data=df.to_frame() if getattr(df, "ndim", 2) == 1 else df)

    def from_py(self, src: Any, *args: Any, **kwargs: Any) -> Any:
        """`from_numpy` or `from_pandas`, whichever fits."""
        is_array = isinstance(src, np.ndarray) or Sparse.is_scipy(src)
        if not (is_array or is_labelled(src) or is_table(src)):
            raise ValueError(f"expected a NumPy, SciPy or pandas value, not a {type(src).__name__}")
        return self.from_numpy(src) if is_array else self.from_pandas(src)

    def scalar(self, v: Any) -> Scalar:
        """A number, a boolean or a string. A string may come with DML's quotes, and has DML's escapes."""
        if isinstance(v, str):
            in_quotes = v if v.startswith(("'", '"')) else f'"{v}"'
            v = Text(v) if unquoted(in_quotes) == in_quotes else unquoted(in_quotes)
        return Scalar(self, ITSELF, [v])

    def full(self, shape: Sequence[Any], value: Any) -> Matrix:
        rows, cols = shape
        return Matrix(self, "matrix", [value], {"rows": rows, "cols": cols})

    def seq(self, start: Any, stop: Any = None, step: Any = 1) -> Matrix:
        """A column from `start` to `stop`, both included. `seq(n)` goes from 0 to `n`."""
        return Matrix(self, "seq", [0, start, step] if stop is None else [start, stop, step])

    def rand(
        self,
        rows: Any,
        cols: Any,
        min: Any = None,
        max: Any = None,
        pdf: str = "uniform",
        sparsity: Any = None,
        seed: Any = None,
        lamb: Any = 1,
    ) -> Matrix:
        """Random cells. A `seed` gives SystemDS's numbers, and without one each `compute` draws anew."""
        if unquoted(pdf) not in DISTRIBUTIONS:
            raise ValueError(f"`pdf` is one of {', '.join(DISTRIBUTIONS)}, not {pdf!r}")
        if any(not isinstance(size, Scalar) and size < 0 for size in (rows, cols)):
            raise ValueError(f"a matrix cannot have {rows} rows and {cols} columns")
        options = {"min": min, "max": max, "sparsity": sparsity, "seed": seed, "lambda": lamb}
        return Matrix(self, "rand", (), {"rows": rows, "cols": cols, "pdf": unquoted(pdf), **options})

    def read(self, path: str | os.PathLike[str], **kwargs: Any) -> Any:
        """A matrix, unless the file's .mtd or `data_type` says otherwise. The options are those of DML."""
        path, mtd = os.fspath(path), Path(f"{os.fspath(path)}.mtd")
        options = with_text_kept(READ, {key: value for key, value in kwargs.items() if value is not None})
        if "value_type" in options:
            options["value_type"] = VALUE_TYPES.get(options["value_type"], options["value_type"])
        if mtd.is_file() and (recorded := metadata.combine(path, {}, mtd.read_bytes() or None).data_type):
            options.setdefault("data_type", recorded)
        kind = options.setdefault("data_type", "matrix").lower()
        is_bare_csv = (
            path.endswith(".csv") and not mtd.is_file() and not options.keys() & {"format", "header"}
        )
        if kind == "frame" and is_bare_csv:
            options["header"] = True
            self._log.warning("Taking the first line of %s for names; pass header=True or header=False", path)
        return KINDS.get(kind, Scalar)(self, "read", [Text(path)], options)

    def source(self, path: str | os.PathLike[str], name: str) -> Source:
        """The functions of a DML file, which the script imports as the namespace `name`."""
        return Source(self, path, name)

    def list(self, /, *args: Any, **kwargs: Any) -> List:
        return List(self, "list", args, kwargs)

    def array(self, *args: Any) -> List:
        return self.list(*args)

    def dict(self, /, **kwargs: Any) -> List:
        return self.list(**kwargs)

    def combine(self, *args: OperationNode) -> Combine:
        """One node for several prints and writes."""
        return Combine(self, "", args)

    def federated(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("matfuse has no federated execution; `read` the data here")
