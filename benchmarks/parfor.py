"""How much `parfor` gains from more cores, beside the same loop written with `for`.

python benchmarks/parfor.py [--scale 1.0] [--threads N] [--only NAME]
"""

from __future__ import annotations

import argparse
import time

from matfuse.cli.process import take_over_process
from matfuse.support.settings import Settings, machine_cores

# name: (iterations at scale 1, a script in which LOOP is `for` or `parfor`)
LOOPS = {
    "ridge path, 300 x 300 solves": (
        128,
        """X = rand(rows=2000, cols=300, seed=1); y = rand(rows=2000, cols=1, seed=2)
        R = matrix(0, 300, n)
        LOOP (i in 1:n) {
          W = X * rand(rows=2000, cols=1, seed=i)
          R[, i] = solve(t(W) %*% X + diag(matrix(i, 300, 1)), t(W) %*% y)
        }""",
    ),
    "medians of 200,000 cells": (
        800,
        """X = rand(rows=200000, cols=1, seed=1); R = matrix(0, n, 1)
        LOOP (i in 1:n) R[i, 1] = median(abs(X - i / n))""",
    ),
    "kernel density, 100,000 x 20": (
        600,
        """X = rand(rows=100000, cols=20, seed=1); R = matrix(0, n, 1)
        LOOP (i in 1:n) R[i, 1] = sum(exp(-rowSums((X - X[i, ]) ^ 2)))""",
    ),
    "eigenvalues, 150 x 150, with +=": (
        480,
        """R = matrix(0, 150, 1)
        LOOP (i in 1:n) {
          A = rand(rows=150, cols=150, seed=i)
          [values, vectors] = eigen(A + t(A))
          R += values
        }""",
    ),
    "short iterations, 500 x 16": (
        100_000,
        """X = rand(rows=500, cols=16, seed=1); P = rand(rows=n, cols=16, seed=2); R = matrix(0, n, 1)
        LOOP (i in 1:n) R[i, 1] = sum(exp(-rowSums((X - P[i, ]) ^ 2))) + sum(abs(X - P[i, ]))""",
    ),
    "tiny iterations, 1 x 10": (
        20_000,
        """X = rand(rows=n, cols=10, seed=1); R = matrix(0, n, 10)
        LOOP (i in 1:n) R[i, ] = t(cumsum(t(X[i, ]))) * i""",
    ),
}


def best_seconds(script: str, iterations: int, threads: int, repeats: int) -> tuple[float, float]:
    """The time of a warm run, and the sum of its result."""
    from matfuse.frontends.dml import translate
    from matfuse.runtime import Runtime

    runtime = Runtime(translate(script + "\ntotal = sum(R)", inputs=["n"]), Settings(threads=threads))
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        total = runtime.run({"n": iterations}, ["total"])["total"]
        times.append(time.perf_counter() - started)
    return min(times), total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the iterations")
    parser.add_argument("--threads", type=int, default=machine_cores())
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="part of a loop's name")
    options = parser.parse_args()
    take_over_process()
    cores = f"{options.threads} cores"
    print(f"| Loop | parfor, 1 core | for, {cores} | parfor, {cores} | gain on 1 core | gain on for |")
    print("|---|---|---|---|---|---|")
    for name, (iterations, script) in LOOPS.items():
        if options.only not in name:
            continue
        iterations = max(int(iterations * options.scale), 2)
        (one, plain, all_cores), totals = zip(
            *[
                best_seconds(script.replace("LOOP", keyword), iterations, threads, options.repeats)
                for keyword, threads in (("parfor", 1), ("for", options.threads), ("parfor", options.threads))
            ]
        )
        if max(totals) - min(totals) > 1e-9 * abs(totals[0]):
            raise SystemExit(f"{name}: the results differ: {totals}")
        seconds = " | ".join(f"{value:.2f} s" for value in (one, plain, all_cores))
        print(f"| {name} | {seconds} | {one / all_cores:.2f} | {plain / all_cores:.2f} |", flush=True)


if __name__ == "__main__":
    main()
