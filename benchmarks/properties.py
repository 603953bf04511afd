#!/usr/bin/env python3
"""Start-up, compile time, memory, scaling, and how soon Ctrl-C ends a run.

    properties.py [--only startup,compile,memory,rows,appends,threads,interrupts] [--runs 3] [--scale 1]

Every figure comes from fresh processes, and is the median of the runs. `startup` needs SystemDS, as race.py
does, and `memory` needs Linux. `--scale` multiplies the rows of the programs in `rows` and `threads`.
"""

import argparse
import json
import random
import signal
import statistics
import subprocess
import sys
import time

from race import ENV, HERE

MATFUSE = [sys.executable, "-m", "matfuse"]
MEGABYTE = 1e6
WARM_UP_ROWS = 20_000

# The megabytes of each workload's matrices, at the point where most of them are live.
LIVE_MEGABYTES = {
    "linreg_cg": 808,
    "svm": 520,
    "softmax": 440,
    "kmeans": 400,
    "cell_chain": 320,
    "pnmf": 151,
    "als": 140,
    "sparse_cells": 195,
    "pagerank": 130,
    "order_stats": 400,
}

# Set-up and timed work, for `n` rows.
PROGRAMS = {
    "sigmoid and logarithm": (
        200_000,
        "X = rand(rows=n, cols=100, seed=1)",
        "for (i in 1:5) s = s + sum(log(1 + X * i) / (1 + exp(-X / i)))",
    ),
    "softmax step": (
        300_000,
        "X = rand(rows=n, cols=64, seed=1); B = rand(rows=64, cols=24, max=0.1, seed=2)",
        "for (i in 1:10) { E = exp(X %*% B); B = B - t(X) %*% (E / rowSums(E)) / n }; s = sum(B)",
    ),
    "sampled product": (
        100_000,
        "X = rand(rows=n, cols=2000, sparsity=0.02, seed=1);"
        "U = rand(rows=n, cols=32, seed=2); V = rand(rows=2000, cols=32, seed=3)",
        "for (i in 1:10) U = U * ((X / (U %*% t(V))) %*% V) / colSums(V); s = sum(U)",
    ),
    "order": (
        2_000_000,
        "X = rand(rows=n, cols=4, seed=1)",
        "for (i in 1:4) { X = order(target=X, by=i); s = s + median(X[, 1]) }",
    ),
}

SQUARE, TALL = "X = rand(rows=7000, cols=7000, seed=1)", "X = rand(rows=4e7, cols=2, seed=1)"

# Set-up, work that is repeated until it is interrupted, and flags.
LONG_WORK = {
    "a fused kernel": (TALL, "s = s + sum((X + s) ^ X)"),
    "a kernel over one long row": ("X = rand(rows=1, cols=1e8, seed=1)", "s = s + sum((X + s) ^ X)"),
    "a compiled scalar loop": ("n = 1e15", "for (i in 1:n) s = s + sin(i)"),
    "a native loop of small products": (
        "n = 1e15; A = rand(rows=80, cols=80); B = A",
        "for (i in 1:n) B = tanh(B %*% A / i); s = sum(B)",
    ),
    "`order`": (TALL, "X = order(target=X, by=1 + (s > 0)); s = 1 - s + max(X) * 0"),
    "a sparse by sparse product": (
        "X = rand(rows=20000, cols=20000, sparsity=0.02, seed=1)",
        "s = s + max(X[1:5000, ] %*% (X * (s + 1)))",
    ),
    "a product in BLAS": (SQUARE, "X = X %*% X / 3500; s = max(X)"),
    "a product at `-O0`": (SQUARE, "X = X %*% X / 3500; s = max(X)", "-O0"),
    "`solve`": (SQUARE, "s = max(solve(X + s, X[, 1:500]))"),
    "`eigen`": (f"{SQUARE}; X = X + t(X)", "[v, E] = eigen(X + s); s = max(v)"),
    "`svd`": (SQUARE, "[U, S, V] = svd(X + s); s = max(S)"),
    "`lu`": (SQUARE, "[P, L, U] = lu(X + s); s = max(U)"),
    "`parfor` in LAPACK": (SQUARE, "R = X[1:4, 1]; parfor (i in 1:4) R[i, 1] = max(inv(X + i)); s = max(R)"),
}


def timed_script(rows, setup, work):
    """A small run comes first, so that compiling is not timed."""
    return f"""
        s = 0; n = {WARM_UP_ROWS}; {setup}; {work}
        warm = s; n = {rows}; {setup}
        start = time(); {work}
        print("" + (time() - start) / 1e9 + " " + (s + warm))
    """


def output_of(command):
    return subprocess.run(command, env=ENV, check=True, capture_output=True, text=True).stdout


def inside(script, options):
    """For each run of a script: the seconds of its compilations, and its peak resident bytes."""
    command = [sys.executable, __file__, "--inside", script]
    return [json.loads(output_of(command).splitlines()[-1]) for _ in range(options.runs)]


def run_inside(path):
    import resource

    from matfuse.backends.cpu import jit
    from matfuse.frontends.dml import translate
    from matfuse.runtime import Observer, Runtime

    class Compilations(Observer):
        def compiled(self, what, seconds):
            compilations.append(seconds)

    compilations = []
    jit.is_available()  # so that loading LLVM is not charged to the first kernel
    with open(path) as file:
        Runtime(translate(file.read(), path), observer=Compilations()).run()
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps({"compilations": compilations, "peak": peak}))


def startup(options):
    def seconds(command):
        start = time.perf_counter()
        assert "42" in output_of(command)
        return time.perf_counter() - start

    idle_blas = "import os; os.environ['OPENBLAS_THREAD_TIMEOUT'] = '16'"  # as matfuse sets it
    floor = [sys.executable, "-c", f"{idle_blas}; import numpy; print(42)"]
    yield "One-line script", "SystemDS, s", "matfuse, s", "Ratio", "Python and NumPy alone, s"
    for script in ("print(6 * 7)", "X = matrix(1, 6, 7); print(sum(X))"):
        commands = [[HERE / "systemds", "-s", script], [*MATFUSE, "-s", script], floor]
        runs = [[seconds(command) for command in commands] for _ in range(options.runs)]
        theirs, mine, least = map(statistics.median, zip(*runs))
        yield f"`{script}`", f"{theirs:.2f}", f"{mine:.3f}", f"{theirs / mine:.1f}", f"{least:.3f}"


def compile_time(options):
    yield "Workload", "Kernels", "Median, ms", "Slowest, ms"
    for name in ("softmax", "kmeans", "cell_chain", "pnmf", "sparse_cells", "order_stats", "scalar_loop"):
        runs = [run["compilations"] for run in inside(HERE / "workloads" / f"{name}.dml", options)]
        figures = [1000 * statistics.median(map(pick, runs)) for pick in (statistics.median, max)]
        yield name, len(runs[0]), *[f"{figure:.0f}" for figure in figures]


def memory(options):
    yield "Workload", "Live matrices, MB", "Peak, MB", "Beyond them, MB"
    for name, live in LIVE_MEGABYTES.items():
        runs = inside(HERE / "workloads" / f"{name}.dml", options)
        peak = statistics.median(run["peak"] for run in runs) / MEGABYTE
        yield name, live, f"{peak:.0f}", f"{peak - live:.0f}"


def seconds_of(rows, setup, work, options, *flags):
    command = [*MATFUSE, "-O3", *flags, "-s", timed_script(int(rows * options.scale), setup, work)]
    return statistics.median(float(output_of(command).split()[0]) for _ in range(options.runs))


def more_rows(options):
    yield "Program", "Rows", "Seconds", "With ten times the rows", "Ratio"
    for name, (rows, *program) in PROGRAMS.items():
        few, many = (seconds_of(count, *program, options) for count in (rows // 2, 5 * rows))
        yield name, int(rows // 2 * options.scale), f"{few:.2f}", f"{many:.2f}", f"{many / few:.1f}"


def appends(options):
    def seconds(start, join, count):
        script = f"""
            x = rand(rows=1, cols=6250, seed=1); R = {start}; start = time()
            for (i in 1:{count}) R = {join}(R, x * i)
            print("" + (time() - start) / 1e9 + " " + sum(R))
        """
        return statistics.median(
            float(output_of([*MATFUSE, "-s", script]).split()[0]) for _ in range(options.runs)
        )

    yield "Appends of 50 KB", "500 of them, s", "2,000, s", "Ratio"
    for start, join in (("matrix(0, 0, 6250)", "rbind"), ("matrix(0, 1, 0)", "cbind")):
        few, many = (seconds(start, join, count) for count in (500, 2000))
        yield f"`{join}`", f"{few:.2f}", f"{many:.2f}", f"{many / few:.1f}"


def threads(options):
    yield "Program", "One thread, s", "Two threads, s", "Ratio"
    for name, (rows, *program) in PROGRAMS.items():
        one, two = (seconds_of(2 * rows, *program, options, "--threads", count) for count in "12")
        yield name, f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}"


def interrupts(options):
    def seconds(setup, work, flags):
        script = f"{setup}; while (FALSE) {{}}; print('ready'); s = 0.0; while (s != 0.5) {{ {work} }}"
        command = [sys.executable, "-u", *MATFUSE[1:], *flags, "-s", script]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, env=ENV, **pipes) as process:
            process.stdout.readline()
            time.sleep(1 + random.random() / 2)
            start = time.perf_counter()
            process.send_signal(signal.SIGINT)
            assert process.wait() == 130
            return time.perf_counter() - start

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell's children ignore it
    yield "Ctrl-C during", "Slowest exit, s"
    for name, (setup, work, *flags) in LONG_WORK.items():
        yield name, f"{max(seconds(setup, work, flags) for _ in range(options.runs)):.2f}"


TABLES = {
    "startup": startup,
    "compile": compile_time,
    "memory": memory,
    "rows": more_rows,
    "appends": appends,
    "threads": threads,
    "interrupts": interrupts,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default=",".join(TABLES))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        return run_inside(options.inside)
    for name in options.only.split(","):
        for at, row in enumerate(TABLES[name](options)):
            print(
                "| " + " | ".join(map(str, row)) + " |" + ("\n|" + "---|" * len(row)) * (at == 0), flush=True
            )
        print()


if __name__ == "__main__":
    main()
