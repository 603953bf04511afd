"""Time single operators beside Apache SystemDS's, and `rowIndexMax` beside NumPy's `argmax`.

    python benchmarks/operators.py [--scale 1] [--only order,conv2d] [--no-peer]
    python benchmarks/operators.py --argmax [--scale 1]

Both run the same script, which times each operator three times from inside and keeps the best, and
prints a checksum that must agree. SystemDS needs `pip install systemds==3.4.0` and Java 17; PEER_PYTHON
may name another Python that has it.

With `--argmax`, each figure is the best of five fresh processes with no cache of machine code. The first call
includes compiling the routine, but not loading LLVM, which `rand` has done.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

# Each input is made only if an operator uses it. At scale 1, n is 4 million.
INPUTS = {
    "x": "rand(rows=n, cols=1, seed=1)",
    "g": "ceil(rand(rows=n, cols=1, min=1e-9, max=1000, seed=2))",
    "h": "ceil(rand(rows=n, cols=1, min=1e-9, max=50, seed=3))",
    "X": "rand(rows=n / 10, cols=50, seed=4)",
    "k": "ceil(rand(rows=n / 10, cols=1, min=1e-9, max=100, seed=5))",
    "S": "rand(rows=n / 20, cols=20000, sparsity=0.001, seed=6)",
    "A": "rand(rows=side, cols=side, seed=7)",
    "I": "rand(rows=images, cols=16 * 28 * 28, min=-1, max=1, seed=8)",
    "F": "rand(rows=32, cols=16 * 3 * 3, min=-1, max=1, seed=9)",
    "D": "rand(rows=images, cols=32 * 28 * 28, min=-1, max=1, seed=10)",
    "P": "rand(rows=images, cols=16 * 14 * 14, seed=11)",
}
CONVOLUTION = "input_shape=[images, 16, 28, 28], filter_shape=[32, 16, 3, 3], stride=[1, 1], padding=[1, 1]"
POOLING = "input_shape=[images, 16, 28, 28], pool_size=[2, 2], stride=[2, 2], padding=[0, 0]"
OPERATORS = {
    "median": ("x", "as.matrix(median(x))"),
    "median, weighted": ("x h", "as.matrix(median(x, h))"),
    "interQuartileMean": ("x", "as.matrix(interQuartileMean(x))"),
    "order": ("X", "order(target=X, by=2)"),
    "order, positions with ties": ("g", "order(target=g, index.return=TRUE)"),
    "unique": ("g", "unique(g)"),
    "table": ("g h", "table(g, h)"),
    "table, one-hot": ("g", "table(seq(1, nrow(g)), g)"),
    "aggregate, variance": ("x g", 'aggregate(target=x, groups=g, fn="variance")'),
    "cumsum": ("X", "cumsum(X)"),
    "cummax": ("X", "cummax(X)"),
    "colVars": ("X", "colVars(X)"),
    "colVars, sparse": ("S", "colVars(S)"),
    "rowIndexMax": ("X", "rowIndexMax(X)"),
    "rowIndexMax, sparse": ("S", "rowIndexMax(S)"),
    "removeEmpty": ("X k", 'removeEmpty(target=X, margin="rows", select=k > 50)'),
    "rev, sparse": ("S", "rev(S)"),
    "cbind": ("X k", "cbind(X, k)"),
    "cbind, sparse": ("S", "cbind(S, S)"),
    "outer, ==": ("k", 'outer(k, t(seq(1, 100)), "==")'),
    "sample": ("", "sample(n, n / 4, FALSE, i)"),
    "solve": ("A", "solve(A, A[, 1])"),
    "conv2d": ("I F", f"conv2d(I, F, {CONVOLUTION})"),
    "conv2d_backward_filter": ("I D", f"conv2d_backward_filter(I, D, {CONVOLUTION})"),
    "conv2d_backward_data": ("F D", f"conv2d_backward_data(F, D, {CONVOLUTION})"),
    "max_pool": ("I", f"max_pool(I, {POOLING})"),
    "max_pool_backward": ("I P", f"max_pool_backward(I, P, {POOLING})"),
}
# The empty loops end a block, so that neither system can move the operator or merge it with the checksum.
TIMING = """
best = Inf
for (i in 1:3) {{
  start = time()
  while (FALSE) {{}}
  R = {expression}
  while (FALSE) {{}}
  best = min(best, (time() - start) / 1e9)
}}
print("timed;{name};" + best + ";" + sum(R ^ 2))
"""
ARGMAX_SHAPES = [
    (10**7, 3),
    (5 * 10**6, 10),
    (10**6, 100),
    (4 * 10**6, 100),
    (10**4, 10**4),
    (4 * 10**4, 10**4),
]
ARGMAX_TIMING = """
X = rand(rows={rows}, cols={cols}, seed=1)
for (i in 1:3) {{
  start = time()
  R = rowIndexMax(X)
  print((time() - start) / 1e9 + 0 * max(R))
}}
"""


def script(names: list[str], scale: float) -> str:
    used = {variable for name in names for variable in OPERATORS[name][0].split()}
    sizes = (
        f"n = {int(40_000 * scale) * 100}; side = {int(1000 * scale ** (1 / 3))}; images = {int(256 * scale)}"
    )
    inputs = [f"{variable} = {value}" for variable, value in INPUTS.items() if variable in used]
    timings = [TIMING.format(name=name, expression=OPERATORS[name][1]) for name in names]
    return "\n".join([sizes, *inputs, *timings])


def measure(command: list[str], text: str) -> dict[str, tuple[float, float]]:
    """Seconds and checksum, by name."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "operators.dml").write_text(text)
        arguments = [*command, "-exec", "singlenode", "-f", "operators.dml"]
        done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True)
    rows = [line.split(";") for line in done.stdout.splitlines() if line.startswith("timed;")]
    if len(rows) != text.count("timed;"):
        sys.exit(f"{command[0]} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return {name: (float(seconds), float(checksum)) for _, name, seconds, checksum in rows}


def against_argmax(scale: float) -> None:
    import numpy as np

    print("| Matrix | NumPy, ms | First call, ms | Speed-up | Later calls, ms | Speed-up |")
    print("|---|--:|--:|--:|--:|--:|")
    for full_rows, cols in ARGMAX_SHAPES:
        rows = int(full_rows * scale)
        X = np.random.default_rng(1).random((rows, cols))
        theirs = min(timeit.repeat(partial(X.argmax, axis=1), number=1, repeat=5))
        del X
        command = [sys.executable, "-m", "matfuse", "-s", ARGMAX_TIMING.format(rows=rows, cols=cols)]
        uncached = os.environ | {"MATFUSE_CACHE": "off"}
        runs = [list(map(float, subprocess.check_output(command, env=uncached).split())) for _ in range(5)]
        first, later = min(run[0] for run in runs), min(min(run[1:]) for run in runs)
        ours = " | ".join(f"{seconds * 1000:.0f} | {theirs / seconds:.2f}" for seconds in (first, later))
        print(f"| {rows} x {cols} | {theirs * 1000:.0f} | {ours} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--only", help="operators whose names start with any of these")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--argmax", action="store_true")
    options = parser.parse_args()
    if options.argmax:
        return against_argmax(options.scale)
    names = [name for name in OPERATORS if name.startswith(tuple((options.only or "").split(",")))]
    text = script(names, options.scale)
    ours = measure([sys.executable, "-m", "matfuse"], text)
    theirs = {} if options.no_peer else measure([str(Path(__file__).resolve().with_name("systemds"))], text)
    print("| Operator | matfuse, ms | SystemDS, ms | Speed-up |\n|---|--:|--:|--:|")
    for name, (seconds, checksum) in ours.items():
        peer = " | "
        if name in theirs:
            peer_seconds, peer_checksum = theirs[name]
            differs = "" if math.isclose(checksum, peer_checksum, rel_tol=1e-6) else " (results differ)"
            peer = f"{peer_seconds * 1000:.0f} | {peer_seconds / seconds:.2f}{differs}"
        print(f"| {name} | {seconds * 1000:.0f} | {peer} |")


if __name__ == "__main__":
    main()
