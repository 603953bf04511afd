#!/usr/bin/env python3
"""Race the same programs on the `systemds` package and on `matfuse.systemds`, in one run.

    systemds_api.py [--only transfer,algorithm] [--scale 0.1] [--runs 3] [--no-systemds]

`start` is the time to import a package and compute one sum in a new context. The others run in an open
context, and show their first run and the best of the later ones. Each package has a process of its own, and
both use Apache's algorithms. Results must agree to six digits. SystemDS needs Java.
"""

import argparse
import importlib
import json
import subprocess
import sys
import time

import numpy as np
from unchanged import ENV


def small_computes(sds, algorithm, X):
    small = sds.from_py(X[:100].copy())
    return sum(((small * step).t() @ small).sum().compute() for step in range(100))


def transfer(sds, algorithm, X):
    return (sds.from_py(X) + 1).compute()[::100].sum()


def expression(sds, algorithm, X):
    X = sds.from_py(X)
    return (((X - X.mean(0)) / X.var(0).sqrt()).tanh().abs() * X).sum().compute()


def descent(sds, algorithm, X):
    """A loop in Python, which takes the weights back at each step."""
    X, w = sds.from_py(X[: len(X) // 10]), np.zeros((X.shape[1], 1))
    for _ in range(20):
        w = w - 0.01 * (X.t() @ (X @ sds.from_py(w) - 1) / X.nRow()).compute()
    return w.sum()


def algorithm(sds, algorithm, X):
    labels = (X[:, :1] + X[::-1, 1:2] > 1) + 1.0
    weights = algorithm.multiLogReg(sds.from_py(X), sds.from_py(labels), icpt=2, reg=1, verbose=False)
    return weights.abs().max().compute()


PROGRAMS = {f.__name__: f for f in (small_computes, transfer, expression, descent, algorithm)}


def timed(function, *arguments):
    started = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - started, float(result)


def measure(package, names, options):
    """For each program, the seconds and the result of each run."""
    started = time.perf_counter()
    with importlib.import_module(f"{package}.context").SystemDSContext(capture_stdout=True) as sds:
        total = sds.full((2, 2), 1).sum().compute()
        runs = {"start": [(time.perf_counter() - started, total)]}
        algorithms = importlib.import_module(f"{package}.operator.algorithm")
        X = np.random.default_rng(0).random((max(int(200_000 * options.scale), 100), 100))
        for name in names:
            runs[name] = [timed(PROGRAMS[name], sds, algorithms, X) for _ in range(options.runs)]
    return runs


def in_a_process(package):
    command = [sys.executable, __file__, *sys.argv[1:], "--package", package]
    done = subprocess.run(command, env=ENV, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{package} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default=",".join(PROGRAMS))
    parser.add_argument("--scale", type=float, default=1, help="of the 200,000 x 100 input")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--no-systemds", action="store_true")
    parser.add_argument("--package", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.package:
        print(json.dumps(measure(options.package, options.only.split(","), options)))
        return 0
    ours = in_a_process("matfuse.systemds")
    theirs = dict.fromkeys(ours, ((np.nan, np.nan),)) if options.no_systemds else in_a_process("systemds")
    print("| Program | Run | SystemDS | matfuse | Ratio |\n|---|---|---|---|---|")
    wrong = 0
    for name in ours:
        mine, other = np.array(ours[name]), np.array(theirs[name])
        agrees = options.no_systemds or np.allclose(mine[:, 1], other[:, 1], rtol=1e-6, atol=0)
        wrong += not agrees
        for label, runs in [("first", slice(1)), ("later", slice(1, None))][: len(mine)]:
            seconds, rival = mine[runs, 0].min(), min(other[runs, 0], default=np.nan)
            ratio = f"{rival / seconds:.1f}" if agrees else "results differ"
            print(f"| {name} | {label} | {rival:.3f} s | {seconds:.3f} s | {ratio} |")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
