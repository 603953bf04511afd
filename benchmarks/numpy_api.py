"""Six workloads as plain NumPy under `mf.jit`, beside the same steps in DML and in other Python tools.

    numpy_api.py [--scale 0.1] [--only pnmf,svm] [--runners dml,jit,numpy] [--runs 3]

Every figure comes from a fresh process, on the same data, and includes compilation; `warm` is the ratio on a
second run in that process. matfuse owns its sparse inputs. A result that differs from DML's is marked.
JAX, Numba and numexpr run in the Python named by PEER_PYTHON, if they are installed there. Their code is in
numpy_api_peers.py.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import time
import timeit
from functools import partial

import numpy as np
import scipy.sparse as sp

RUNNERS = ("dml", "jit", "numpy", "jax", "numba", "numexpr")

SMALL = (
    "X * a + 1",
    "(X * X).sum()",
    "X @ w",
    "X.T @ np.tanh(X @ w * a)",
    "a * a + 1",
    "np.sqrt((X * X).sum())",
    "(X * a, X.sum(0), (X * X).max())",
    "X - X.mean(0)",
)

# The longest of the later calls is the one that plans. 1,000 are too few to repay a kernel.
FIRST_CALLS = """
import gc, sys, timeit
import numpy as np

def decorate():
    global function
    import matfuse as mf
    function = mf.jit(lambda X, w, a: X.T @ np.tanh(X @ w * a))

X, w = np.ones((8, 4)), np.ones(4)
times = [timeit.timeit(decorate, gc.enable, number=1)]
times += timeit.repeat(lambda: function(X, w, 0.5), gc.enable, number=1, repeat=1000)
assert "matfuse.transforms.rules" in sys.modules and "llvmlite" not in sys.modules
print(times[0], times[1], max(times[2:]))
"""

TYPED = (
    "((X[:, None, :] - C) ** 2).sum(-1).argmin(1)",
    "np.tanh(X * 2 + 1) * np.exp(-X)",
    "np.tanh(F * 2 + 1) * np.exp(-F)",
    "(B * 3 + 7) ^ B",
    "(T * T.transpose(0, 2, 1)).sum((0, 2))",
    "T @ T",
    "np.einsum('bij,bjk->bi', T, T)",
    "(Z * Z + 1).sum(0)",
)

DML = {
    "pnmf": """
        for (i in 1:5) {
          V = V * t(t(U) %*% (X / (U %*% t(V) + 1e-9))) / colSums(U)
          U = U * ((X / (U %*% t(V) + 1e-9)) %*% V) / colSums(V)
        }
        result = sum(colSums(U) * colSums(V)) - sum(X * log(U %*% t(V) + 1e-9))""",
    "als": """
        for (i in 1:5) {
          U = U - 0.001 * (((X != 0) * (U %*% t(V) - X)) %*% V + 0.1 * U)
          V = V - 0.0002 * (t(t(U) %*% ((X != 0) * (U %*% t(V) - X))) + 0.1 * V)
        }
        result = sum((X != 0) * (U %*% t(V) - X) ^ 2)""",
    "kmeans": """
        C = X[1:20, ]
        for (i in 1:10) {
          D = -2 * (X %*% t(C)) + t(rowSums(C ^ 2))
          P = D <= rowMins(D)
          P = P / rowSums(P)
          C = (t(P) %*% X) / t(colSums(P))
        }
        result = sum(C ^ 2)""",
    "svm": """
        w = matrix(0, ncol(X), 1)
        Xw = matrix(0, nrow(X), 1)
        for (i in 1:10) {
          d = t(X) %*% (max(1 - y * Xw, 0) * y) - w
          Xd = X %*% d
          step = 0.0
          for (j in 1:5) {
            slack = 1 - y * (Xw + step * Xd)
            active = slack > 0
            g = sum(w * d) + step * sum(d * d) - sum(slack * active * y * Xd)
            h = sum(d * d) + sum(Xd * active * Xd)
            step = step - g / h
          }
          w = w + step * d
          Xw = Xw + step * Xd
        }
        result = sum(max(1 - y * Xw, 0) ^ 2)""",
    "softmax": """
        B = matrix(0, ncol(X), 10)
        for (i in 1:20) {
          S = X %*% B
          E = exp(S - rowMaxs(S))
          B = B - (t(X) %*% (E / rowSums(E) - Y)) / nrow(X)
        }
        result = sum(B ^ 2)""",
    "cell_chain": """
        result = 0.0
        for (i in 1:10) {
          v = v * 0.99 + 0.01 * rowSums(B * v * A * B) / 1000
          result = result + sum(A / (1 + exp(B * r - v))) + sum(log(1 + A * v))
        }""",
}


def pnmf(jit, np, X, U, V):
    @jit
    def step(X, U, V):
        V = V * ((X / (U @ V.T + 1e-9)).T @ U) / U.sum(axis=0)
        return U * ((X / (U @ V.T + 1e-9)) @ V) / V.sum(axis=0), V

    loss = jit(lambda X, U, V: U.sum(axis=0) @ V.sum(axis=0) - (X * np.log(U @ V.T + 1e-9)).sum())
    for _ in range(5):
        U, V = step(X, U, V)
    return loss(X, U, V)


def als(jit, np, X, U, V):
    @jit
    def step(X, U, V):
        U = U - 0.001 * (((X != 0) * (U @ V.T - X)) @ V + 0.1 * U)
        return U, V - 0.0002 * (((X != 0) * (U @ V.T - X)).T @ U + 0.1 * V)

    loss = jit(lambda X, U, V: ((X != 0) * (U @ V.T - X) ** 2).sum())
    for _ in range(5):
        U, V = step(X, U, V)
    return loss(X, U, V)


def kmeans(jit, np, X):
    @jit
    def step(X, C):
        D = -2 * (X @ C.T) + (C**2).sum(axis=1)
        P = D <= D.min(axis=1, keepdims=True)  # noqa: SIM300
        P = P / P.sum(axis=1, keepdims=True)
        return P.T @ X / P.sum(axis=0)[:, None]

    C = X[:20]
    for _ in range(10):
        C = step(X, C)
    return (C**2).sum()


def svm(jit, np, X, y):
    @jit
    def step(X, y, w, Xw):
        d = (np.maximum(1 - y * Xw, 0) * y) @ X - w
        Xd, size = X @ d, 0.0
        for _ in range(5):
            slack = np.maximum(1 - y * (Xw + size * Xd), 0)
            size -= (w @ d + size * (d @ d) - (slack * y) @ Xd) / (d @ d + (Xd * (slack > 0)) @ Xd)
        return w + size * d, Xw + size * Xd

    loss = jit(lambda y, Xw: (np.maximum(1 - y * Xw, 0) ** 2).sum())
    w, Xw = np.zeros(X.shape[1]), np.zeros(len(y))
    for _ in range(10):
        w, Xw = step(X, y, w, Xw)
    return loss(y, Xw)


def softmax(jit, np, X, Y):
    @jit
    def step(X, Y, B):
        S = X @ B
        E = np.exp(S - S.max(axis=1, keepdims=True))
        return B - X.T @ (E / E.sum(axis=1, keepdims=True) - Y) / len(X)

    B = np.zeros((X.shape[1], 10))
    for _ in range(20):
        B = step(X, Y, B)
    return (B**2).sum()


def cell_chain(jit, np, A, B, v, r):
    @jit
    def step(A, B, v, r):
        v = v * 0.99 + 0.01 * (B * v * A * B).sum(axis=1, keepdims=True) / 1000
        return v, (A / (1 + np.exp(B * r - v))).sum() + np.log(1 + A * v).sum()

    total = 0.0
    for _ in range(10):
        v, part = step(A, B, v, r)
        total += part
    return total


def data_for(name, scale):
    rng = np.random.default_rng(0)

    def dense(rows, *cols, low=0.0, high=1.0):
        return rng.uniform(low, high, (int(rows * scale), *cols))

    if name in ("pnmf", "als"):
        rank, high = (32, 0.1) if name == "pnmf" else (20, 0.5)
        U, V = dense(100_000, rank, high=high), rng.uniform(0, high, (20_000, rank))
        columns = np.sort(rng.integers(len(V), size=(len(U), 100), dtype=np.int32)).ravel()
        starts = np.arange(len(U) + 1, dtype=np.int32) * 100
        X = sp.csr_array((rng.uniform(1, 5, len(columns)), columns, starts), shape=(len(U), len(V)))
        X.sum_duplicates()
        return {"X": X, "U": U, "V": V}
    if name == "kmeans":
        return {"X": dense(1_000_000, 50)}
    if name == "svm":
        X = dense(5_000_000, 10, low=-1)
        return {"X": X, "y": 2.0 * (X.sum(1) + dense(5_000_000, low=-1) > 0) - 1}
    if name == "softmax":
        X = dense(500_000, 100, low=-1)
        return {"X": X, "Y": 1.0 * (X[:, :10] == X[:, :10].max(1, keepdims=True))}
    return {
        "A": dense(20_000, 1000),
        "B": dense(20_000, 1000),
        "v": dense(20_000, 1),
        "r": rng.random((1, 1000)),
    }


def prepared(name, runner, data):
    """What to time, or None if the runner does not apply."""
    if runner not in ("dml", "jit"):
        import numpy_api_peers

        return numpy_api_peers.prepared(name, runner, globals()[name], data)
    import matfuse as mf

    data = {key: mf.matrix(value, copy=True) if sp.issparse(value) else value for key, value in data.items()}
    run, jit = mf.run, mf.jit  # imported before the clock starts
    if runner == "dml":
        return lambda: run(DML[name], data, "result")["result"]
    return lambda: globals()[name](jit, np, **data)


def time_here(name, runner, scale):
    timed = prepared(name, runner, data_for(name, scale))
    for _ in range(0 if timed is None else 2 if runner in ("dml", "jit") else 1):
        start = time.perf_counter()
        result = float(timed())
        print(time.perf_counter() - start, result)


def measure(name, runner, options):
    """(first seconds, second seconds, result), or None."""
    python = sys.executable if runner in RUNNERS[:3] else os.environ.get("PEER_PYTHON", sys.executable)
    command = [python, __file__, "--scale", str(options.scale), "--here", name, runner]
    env = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
    env["MATFUSE_CACHE"] = "off"  # or the runner that goes first would compile for the next
    runs = []
    for _ in range(options.runs):
        printed = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True).stdout.split()
        if not printed:
            return None
        runs.append([float(printed[place]) for place in (0, -2, -1)])
    return [statistics.median(column) for column in zip(*runs)]


def call_overhead():
    """A warm call on arrays so small that the kernel takes no time."""
    import matfuse as mf

    X, w = np.ones((8, 4)), np.ones(4)
    print("\n| warm call on 8 x 4 | mf.jit, microseconds | NumPy |\n|---|--:|--:|")
    for text in SMALL:
        function = eval(f"lambda X, w, a: {text}")
        with mf.configure(level=3):
            times = [
                min(timeit.repeat(lambda f=f: f(X, w, 0.5), number=1000, repeat=20)) * 1000
                for f in (mf.jit(function), function)
            ]
        print(f"| `{text}` | {times[0]:.1f} | {times[1]:.1f} |")


def first_calls(processes=9):
    """What a small function costs before it is warm, as the least of some fresh processes."""
    runs = [subprocess.check_output([sys.executable, "-c", FIRST_CALLS]).split() for _ in range(processes)]
    print("\n| in a fresh process | ms |\n|---|--:|")
    titles = (
        "importing and decorating",
        "the first call, which traces",
        "the call that makes the first plan",
    )
    for title, times in zip(titles, zip(*runs)):
        print(f"| {title} | {min(map(float, times)) * 1e3:.1f} |")


def ranks_and_dtypes(scale):
    """Single expressions under `jit(dtypes="numpy")`, warm."""
    import matfuse as mf

    random, n = np.random.default_rng(0), max(round(200_000 * scale), 100)
    X, C, T = random.random((n, 32)), random.random((16, 32)), random.random((n // 100, 40, 40))
    given = {"X": X, "C": C, "T": T, "F": X.astype(np.float32), "Z": X + 1j, "B": (X * 256).astype(np.uint8)}
    print("\n| warm call, ms | mf.jit | NumPy | ratio |\n|---|--:|--:|--:|")
    for text in TYPED:
        names = [name for name in given if name in compile(text, "", "eval").co_names]
        function, arguments = eval(f"lambda {', '.join(names)}: {text}"), [given[name] for name in names]
        compiled = mf.jit(function, dtypes="numpy")
        with mf.configure(level=3):
            np.testing.assert_allclose(compiled(*arguments), function(*arguments), rtol=1e-4, strict=True)
            ours, numpys = (
                min(timeit.repeat(partial(f, *arguments), number=1, repeat=5)) * 1e3
                for f in (compiled, function)
            )
        print(f"| `{text}` | {ours:.1f} | {numpys:.1f} | {numpys / ours:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", type=float, default=1.0, help="the share of each workload's rows")
    parser.add_argument("--only", default=",".join(DML))
    parser.add_argument("--runners", default=",".join(RUNNERS), help="dml and jit always run")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--here", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        return time_here(*options.here, options.scale)

    runners = [runner for runner in RUNNERS if runner in ("dml", "jit", *options.runners.split(","))]
    print(f"| seconds | {' | '.join(runners)} | jit / dml | warm |\n|---|{'--:|' * (len(runners) + 2)}")
    for name in filter(None, options.only.split(",")):
        dml, jit, *_ = figures = [measure(name, runner, options) for runner in runners]
        cells = [
            "-"
            if figure is None
            else f"{figure[0]:.2f}" + " WRONG" * (not math.isclose(figure[2], dml[2], rel_tol=1e-6))
            for figure in figures
        ]
        print(f"| {name} | {' | '.join(cells)} | {jit[0] / dml[0]:.2f} | {jit[1] / dml[1]:.2f} |", flush=True)
    call_overhead()
    first_calls()
    ranks_and_dtypes(options.scale)


if __name__ == "__main__":
    main()
