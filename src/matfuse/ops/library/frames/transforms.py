"""The operators that turn frames into feature matrices and back. The work is in `transform`."""

import numpy as np

from matfuse.ops.definition import operator
from matfuse.values import Dense, Matrix
from matfuse.values.frame import Frame


@operator("transformencode", distributed="frames.transform_encode")
def TRANSFORM_ENCODE(target: Frame, spec: str) -> tuple[Matrix, Frame]:
    """Fits the transforms that the JSON `spec` lists, and gives the encoded matrix and what was fitted."""
    from matfuse.ops.library.frames.transform import encode, fit, parse_spec, summarise

    columns = parse_spec(spec, target.names)
    meta = fit([summarise(target, columns)], columns)
    return encode(target, columns, meta), meta


@operator("transformapply", distributed="frames.transform_apply")
def TRANSFORM_APPLY(target: Frame, spec: str, meta: Frame) -> Matrix:
    """Encodes a frame with what `transformencode` fitted."""
    from matfuse.ops.library.frames.transform import encode
    from matfuse.ops.library.frames.transform.metadata import transforms_to_apply

    return encode(target, transforms_to_apply(target, spec, meta), meta)


@operator("transformdecode")
def TRANSFORM_DECODE(target: Matrix, spec: str, meta: Frame) -> Frame:
    """The frame that a matrix encodes. A bin gives its midpoint, and a hashed column stays as its codes."""
    from matfuse.ops.library.frames.transform import decode, parse_spec

    return decode(target, parse_spec(spec, meta.names), meta)


@operator("transformcolmap")
def TRANSFORM_COLUMN_MAP(target: Frame, spec: str) -> Dense:
    """From the metadata, a row for each input column: its number, and its first and last output column."""
    from matfuse.ops.library.frames.transform import output_starts, parse_spec

    starts = output_starts(parse_spec(spec, target.names), target)
    return np.column_stack([np.arange(1.0, len(starts)), starts[:-1] + 1, starts[1:]])


@operator("getCategoricalMask")
def CATEGORICAL_MASK(target: Frame, spec: str) -> Dense:
    """From the metadata, a row with 1 for each output column that holds a code, and 0 for each quantity."""
    from matfuse.ops.library.frames.transform import output_starts, parse_spec

    columns = parse_spec(spec, target.names)
    widths = np.diff(output_starts(columns, target))
    return np.repeat([float(column.is_coded) for column in columns], widths).reshape(1, -1)


@operator("transformmeta", effect=True)
def TRANSFORM_META(spec: str, transformPath: str, sep: str = ",") -> Frame:
    """A transform's metadata, from a folder with `column.names` and a file for each fitted column."""
    from matfuse.ops.library.frames.transform.folder import read_folder

    return read_folder(spec, transformPath, sep)
