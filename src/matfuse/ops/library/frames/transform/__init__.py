"""Feature transforms, a column at a time.

Fitting is separable: `summarise` each run of rows anywhere, `fit` the summaries in row order, and `encode`
each run with the metadata frame that gives.
"""

from matfuse.ops.library.frames.transform.decoding import decode
from matfuse.ops.library.frames.transform.encoding import encode
from matfuse.ops.library.frames.transform.fitting import fit, summarise
from matfuse.ops.library.frames.transform.metadata import output_starts
from matfuse.ops.library.frames.transform.spec import parse_spec

__all__ = ["decode", "encode", "fit", "output_starts", "parse_spec", "summarise"]
