"""Expressions, and what they give under either package.

Running this file asks SystemDS, which needs Java, and rewrites the answers in `recorded.txt`.
"""

import importlib
import json
import os
import shutil
import tempfile
import zipfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).resolve().parent
RECORDED = HERE / "recorded.txt"
ERRORS = (NotImplementedError, RuntimeError, ValueError, TypeError, AttributeError, IndexError, OSError)
FILES = {
    "plain.csv": "1,2\n3,4\n",
    "named.csv": "a,b\n1,2\n3,4\n",
    "words.csv": "word,size\nfoo, 2\n bar,4.5\n",
    "spec.json": '{"recode": ["s"]}',
}


def cases():
    """Each expression, with the JSON on the indented line below it."""
    lines = RECORDED.read_text("utf-8").splitlines()
    return {
        line: json.loads(below) if below.startswith(" ") else None
        for line, below in zip(lines, [*lines[1:], ""])
        if not line.startswith(" ")
    }


def prepare(folder):
    shutil.copy(HERE / "functions.dml", folder)
    for name, text in FILES.items():
        Path(folder, name).write_text(text)


def names(package, sds):
    def module(name):
        return importlib.import_module(f"{package}.{name}")

    rng = np.random.default_rng(0)
    X = rng.random((30, 4))
    return {
        "np": np, "pd": pd, "sds": sds, "M": sds.from_numpy, "P": sds.from_pandas, "S": sds.scalar,
        "op": module("operator"), "alg": module("operator.algorithm"),
        "Affine": module("operator.nn.affine").Affine, "ReLU": module("operator.nn.relu").ReLU,
        "Sequential": module("operator.nn.sequential").Sequential,
        "A": sds.from_numpy(np.array([[4.0, 1, 2], [1, 5, 0], [2, 0, 6]])),
        "B": sds.from_numpy(np.array([[0, -1, 1], [3, -4, 2.5], [6, 7, -4], [9, -10, 5.5]])),
        "v": sds.from_numpy(np.array([3.0, 1, 2, 2, 5])),
        "X": sds.from_numpy(X),
        "y": sds.from_numpy(X.sum(1) + rng.random(30)),
        "labels": sds.from_numpy((X[:, 0] + rng.random(30) > 1) + 1.0),
        "F": sds.from_pandas(pd.DataFrame({"s": ["a", "b", "a"], "i": [1, 2, 3], "b": [True, False, True]})),
        "file": lambda: sds.source("functions.dml", "f"),
    }  # fmt: skip


def outcome(expression, namespace):
    try:
        value = eval(expression, dict(namespace))
        if isinstance(value, namespace["op"].OperationNode):
            return [type(value).__name__, described(value.compute())]
        return described(value)
    except ERRORS as error:
        return ["raises", next(kind.__name__ for kind in ERRORS if isinstance(error, kind))]


def described(value):
    if isinstance(value, np.ndarray):
        return [f"{value.dtype}{list(value.shape)}", *value.ravel().tolist()]
    if isinstance(value, pd.DataFrame):
        return [
            [name, "text" if column.dtype.kind == "O" else column.dtype.name, *column.tolist()]
            for name, column in value.items()
        ]
    return [described(item) for item in value] if isinstance(value, list | tuple) else value


def main():
    import systemds.context

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        prepare(folder)
        # Its default way to transfer data, through pipes, hangs on some frames.
        sds = systemds.context.SystemDSContext(capture_stdout=True, logging_level=50, data_transfer_mode=0)
        # Its layers are read from a checkout, and it closes a context at the first error.
        with zipfile.ZipFile(Path(systemds.__file__).with_name("SystemDS.jar")) as jar:
            jar.extractall(members=[name for name in jar.namelist() if name.startswith("scripts/nn/")])
        os.environ["SYSTEMDS_ROOT"] = folder
        close, sds.close = sds.close, lambda: None
        answers = {line: outcome(line, names("systemds", sds)) for line in cases()}
        close()
    RECORDED.write_text("".join(f"{line}\n    {json.dumps(answer)}\n" for line, answer in answers.items()))


if __name__ == "__main__":
    main()
