"""Compressed matrices beside dense ones. Prints Markdown tables.

    python benchmarks/compression.py [--only operators|file] [--scale 1]

`operators` times each expression on a table of a million rows and 60 columns of 2 to 8 values, as the best
of five warm runs. `file` reads a table whose dense form is ten times `--memory` from Parquet and from CSV, in
a fresh process that may not use workers, and trains on it. The peak includes the interpreter's own memory.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from matfuse.compiler.compressing import compressed
from matfuse.frontends.dml import translate
from matfuse.runtime import Runtime
from matfuse.support.settings import Settings

COLUMNS = 60
EXPRESSIONS = [
    "X %*% w",
    "X %*% W",
    "t(X) %*% y",
    "t(X) %*% (sigmoid(X %*% w) - y)",
    "colSds(X)",
    "sum(exp(X))",
    "rowSums(X)",
    "t(X) %*% X",
]
TRAINING = """
D = compress(read($file))
X = D[, 2:ncol(D)]
y = D[, 1]
w = matrix(0, ncol(X), 1)
for (i in 1:10) w = w - 0.05 * t(X) %*% (sigmoid(X %*% w) - y) / nrow(X)
print(sum(w))
"""


def census(rows, seed=0):
    cells = np.random.default_rng(seed).random((rows, COLUMNS)) ** 3
    return np.floor(cells * (np.arange(COLUMNS) % 7 + 2))


def best_of(function, runs=5):
    times = []
    for _ in range(runs + 1):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def operators(scale):
    rng, X = np.random.default_rng(1), census(int(1e6 * scale))
    others = {"w": rng.random((COLUMNS, 1)), "W": rng.random((COLUMNS, 8)), "y": rng.random((len(X), 1))}
    packed, seconds = compressed(X), best_of(lambda: compressed(X), runs=2)
    print(f"{X.nbytes / 1e6:.0f} MB become {packed.nbytes / 1e6:.1f} MB in {seconds:.2f} s\n")
    print("| Expression | Dense, ms | Compressed, ms | Speed-up |\n|---|--:|--:|--:|")
    for expression in EXPRESSIONS:
        runtime = Runtime(translate(f"R = {expression}", inputs=["X", *others]), Settings(level=3))
        dense, coded = (
            best_of(lambda: runtime.run({"X": each, **others}, ["R"]))  # noqa: B023
            for each in (X, packed)
        )
        print(f"| `{expression}` | {1e3 * dense:.1f} | {1e3 * coded:.1f} | {dense / coded:.1f} |", flush=True)


def file(scale):
    rows, parts = int(1e6 * scale), 16
    dense = 8 * COLUMNS * rows * parts
    print("| File | Dense, MB | Budget, MB | Peak | Seconds |\n|---|--:|--:|--:|--:|")
    writers = {"parquet": pyarrow.parquet.ParquetWriter, "csv": pyarrow.csv.CSVWriter}
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "train.dml")).write_text(TRAINING)
        # Linux counts this process's peak towards its children's, so it stays small.
        cells = np.vstack([census(rows // 100, seed).astype(np.int8) for seed in range(100)])
        table = pa.table(list(cells.T), [f"c{at}" for at in range(COLUMNS)])
        for name, writer_for in writers.items():
            with writer_for(path := Path(folder, f"table.{name}"), table.schema) as writer:
                for _ in range(parts):
                    writer.write_table(table)
            flags = ["-exec", "singlenode", "--memory", str(dense // 10), "-stats", "-nvargs", f"file={path}"]
            command = [sys.executable, "-m", "matfuse", script, *flags]
            printed = subprocess.run(command, capture_output=True, text=True, check=True)
            found = dict(re.findall(r"(total time|peak memory) +(.*)", printed.stdout + printed.stderr))
            sizes = f"{dense / 1e6:.0f} | {dense / 1e7:.0f} | {found['peak memory']}"
            print(f"| {name} | {sizes} | {found['total time'].split()[0]} |", flush=True)
            path.unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=["operators", "file"])
    parser.add_argument("--scale", type=float, default=1)
    options = parser.parse_args()
    for part in (file, operators):
        if options.only in (None, part.__name__):
            part(options.scale)
            print()


if __name__ == "__main__":
    main()
