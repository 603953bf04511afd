"""What an earlier release stored must open, whole, in every later one.

`stored` holds a file of each kind, as matfuse once wrote it. Add to them, and never write them again.
"""

from pathlib import Path

import numpy as np
import pytest
from file_samples import frame, plain

from matfuse import io
from matfuse.io.formats import all_formats
from matfuse.ops.library.frames.transforms import TRANSFORM_APPLY
from matfuse.values.frame import Column, Frame, default_names
from matfuse.values.lists import DmlList

STORED = Path(__file__).parent / "stored"
PATHS = sorted(path for path in STORED.iterdir() if path.suffix != ".mtd")
SPEC = """{ids: true, recode: [1], dummycode: [2], bin: [{id: 3, method: equi-width, numbins: 2}],
           impute: [{id: 4, method: global_mean}], hash: [5], K: 7}"""


def with_cells(shape, rows, cols, values):
    matrix = np.zeros(shape)
    matrix[rows, cols] = values
    return matrix


# By the start of a file's name.
VALUES = {
    "dense": np.array([[1, 0, 2.5], [0.1, -1e-7, 1e300], [np.nan, -np.inf, 5e-324], [0, 0, 0]]),
    "sparse": with_cells((6, 7), [0, 2, 2], [1, 0, 4], [1.5, -2, 1 / 3]),
    "blocks": with_cells(
        (1003, 1004), [0, 2, 1000, 1000, 1000, 1001], [0, 1001, 1, 3, 5, 2], [1.5, -2, 1 / 3, 4, 5e20, 6]
    ),
    "frame": Frame(
        [
            Column.of("name", "STRING", ["Zürich", 'a,"b"', None, "🦉 NA"]),
            Column.of("size", "FP64", [0.1, None, 0.0, 1e23]),
            Column.of("share", "FP32", [0.5, 8.0, None, -0.25]),
            Column.of("id", "INT64", [2**53 + 1, 0, -7, None]),
            Column.of("count", "INT32", [None, 12, 0, -(2**31)]),
            Column.of("seen", "BOOLEAN", [True, False, None, True]),
            Column.of("mark", "CHARACTER", ["a", None, "é", "7"]),
        ]
    ),
    "scalar.double": 0.1,
    "scalar.int": 2**53 + 1,
    "scalar.boolean": True,
    "scalar.string": "Zürich\n",
}
VALUES["list"] = DmlList([VALUES["sparse"], DmlList([7])], ["weights", "inner"])


@pytest.mark.parametrize("name", [path.name for path in PATHS if not path.match("transform.*")])
def test_a_stored_value(name):
    (expected,) = (value for start, value in VALUES.items() if name.startswith(start))
    if name == "frame.ijv":  # text cells hold no names
        expected = expected.named(default_names(7))
    assert plain(io.read(str(STORED / name))) == plain(expected)


@pytest.mark.parametrize("name", [path.name for path in PATHS if path.match("transform.*")])
def test_a_stored_transform_encodes_new_rows(name):
    rows = frame(
        ferry=["otter", "heron"],
        deck=["upper", "lower"],
        minutes=[51.0, 50.0],
        fare=[None, 1.0],
        pier=["c", "a"],
    )
    encoded = TRANSFORM_APPLY(rows, SPEC, io.read(str(STORED / name)))
    imputed = np.nan if name == "transform.parquet" else 4.0  # that file was written without it
    assert plain(encoded) == plain(np.array([[2, 1, 0, 2, imputed, 2], [1, 0, 1, 1, 1, 7]]))


def test_every_format_has_a_stored_file():
    assert {io.describe(str(path)).format for path in PATHS} == all_formats().keys()
