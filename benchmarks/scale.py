"""What running on workers costs, with two one-thread workers.

    python benchmarks/scale.py [speed] [loop] [memory] [--scale 0.25] [--engines dask,spark] [--runs 3]

speed    Three workloads with X already on the workers and everything else local, beside their two-thread
         local time and the same steps written by hand in dask.array on the same cluster. Best of the runs.
loop     A loop that carries a partitioned matrix: time and memory around step 10 and around step 200.
memory   Gradient descent on a dense matrix larger than the budget, as a command of its own.
         At --scale 1 that is 8 GB under --memory 3GB, and needs 8 GB of disk.
"""

import argparse
import contextlib
import math
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # as the command does: idle BLAS threads must not spin

import numpy as np
import psutil

from matfuse.backends.distributed.connection import connect, disconnect_all
from matfuse.backends.distributed.partitioned import distribute
from matfuse.frontends.dml import translate
from matfuse.runtime import Observer, Runtime
from matfuse.support import settings

WORKLOADS = Path(__file__).parent / "workloads"
LOCAL = settings.Settings(threads=2, mode="singlenode")
ON = {
    "dask": settings.Settings(threads=2),
    "spark": settings.Settings(threads=2, master="local[2]"),
}

LOOP = """
for (i in 1:210) {
  W = 0.99 * W + 0.01 * X * as.scalar(v[1, 1])
  v = v / 2 + t(colMeans(W))
}
"""

DESCENT = """
X = rand(rows=$rows, cols=100, min=-1, max=1, seed=1)
truth = seq(1, 100) / 100
y = X %*% truth
w = matrix(0, 100, 1)
for (i in 1:10)
  w = w - 2.5 * (t(X) %*% (X %*% w - y)) / nrow(X)
print(max(abs(w - truth)))
"""


def linreg_cg_by_hand(X, y, client):
    import dask.array as da

    y = client.persist(da.from_array(y[:, 0], chunks=(X.chunks[0],)))
    w, r = np.zeros(X.shape[1]), -(X.T @ y).compute(scheduler=client)
    p, rr = -r, r @ r
    for _ in range(30):
        q = (X.T @ (X @ p)).compute(scheduler=client) + 0.001 * p
        a = rr / (p @ q)
        w, r, previous = w + a * p, r + a * q, rr
        rr = r @ r
        p = -r + rr / previous * p
    return ((X @ w - y) ** 2).sum().compute(scheduler=client)


def kmeans_by_hand(X, client):
    C = X[:20].compute(scheduler=client)
    for _ in range(10):
        D = -2 * (X @ C.T) + (C**2).sum(axis=1)
        P = D.min(axis=1, keepdims=True) >= D
        P = P / P.sum(axis=1, keepdims=True)
        C = ((P.T @ X) / P.sum(axis=0)[:, None]).compute(scheduler=client)
    return (C**2).sum()


BY_HAND = {"linreg_cg": linreg_cg_by_hand, "kmeans": kmeans_by_hand}


def workload(name, scale):
    """Its inputs, and the text of its timed section."""
    text = (WORKLOADS / f"{name}.dml").read_text()
    text = re.sub(r"rows=(100000+)", lambda found: f"rows={round(int(found[1]) * scale)}", text)
    setup, timed, _ = re.split(r"start = time\(\)|print\(\"seconds", text)
    names = list(dict.fromkeys(re.findall(r"^(\w+) = ", setup, re.M)))
    return Runtime(translate(setup), LOCAL).run({}, names), timed


def best_of(runs, function):
    """After a run that compiles and warms up."""
    times = []
    for _ in range(runs + 1):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times[1:]), result


def timed_in_matfuse(text, inputs, chosen, runs):
    runtime = Runtime(translate(text, inputs=inputs), chosen)
    return best_of(runs, lambda: runtime.run(inputs, ["result"])["result"])


def on_workers(X, chosen):
    with settings.use(chosen):
        cluster = connect(chosen)
        moved = distribute(cluster, X)
    cluster.sent.clear()
    return moved


def timed_by_hand(name, inputs, heights, runs):
    import dask.array as da

    client = connect(ON["dask"]).engine.client
    chunks = client.scatter(np.split(inputs["X"], np.cumsum(heights)[:-1]), direct=True, hash=False)
    cols = inputs["X"].shape[1]
    X = da.concatenate([da.from_delayed(chunk, (rows, cols), float) for chunk, rows in zip(chunks, heights)])
    X = client.persist(X)
    others = {key: value for key, value in inputs.items() if key != "X"}
    return best_of(runs, lambda: BY_HAND[name](X, client=client, **others))


def speed(options):
    heading = ["workload", "local", *[f"{engine} | over local" for engine in options.engines]]
    heading += ["dask.array | dask over dask.array"] * ("dask" in options.engines)
    start_table(heading)
    for name in options.only:
        inputs, text = workload(name, options.scale)
        local, answer = timed_in_matfuse(text, inputs, LOCAL, options.runs)
        cells, by_hand = [name, f"{local:.2f} s"], []
        for engine in options.engines:
            X = on_workers(inputs["X"], ON[engine])
            runs = options.runs if engine == "dask" else 1
            seconds, result = timed_in_matfuse(text, inputs | {"X": X}, ON[engine], runs)
            assert math.isclose(result, answer, rel_tol=1e-6), (name, engine, result, answer)
            cells += [f"{seconds:.2f} s", f"{seconds / local:.2f}"]
            heights = np.diff(X.grid.rows).tolist()
            del X
            if engine == "dask" and name in BY_HAND:
                theirs, result = timed_by_hand(name, inputs, heights, 1)
                assert math.isclose(result, answer, rel_tol=1e-6), (name, "dask.array", result, answer)
                by_hand = [f"{theirs:.2f} s", f"{seconds / theirs:.2f}"]
        print_row(cells + (by_hand or ["", ""] * ("dask" in options.engines)))


class Stopwatch(Observer):
    watches_loops = True

    def __init__(self):
        self.times, self.memory = {}, {}

    def iterated(self, loop, done, total):
        self.times[done] = time.perf_counter()
        if done in (20, 210):  # outside the steps that are timed
            self.memory[done] = memory_of(psutil.Process())


def loop(options):
    start_table(
        ["engine", "steps 6 to 15", "steps 196 to 205", "memory at 20", "memory at 210", "checkpoints"]
    )
    X = np.random.default_rng(1).random((round(100_000 * options.scale), 50))
    for engine in options.engines:
        disconnect_all()
        inputs = {"X": (moved := on_workers(X, ON[engine])), "W": moved, "v": np.ones((50, 1))}
        watch = Stopwatch()
        Runtime(translate(LOOP, inputs=inputs), ON[engine], watch).run(inputs, ["v"])
        steps = [[watch.times[i] - watch.times[i - 1] for i in range(at - 4, at + 6)] for at in (10, 200)]
        cells = [f"{1e3 * statistics.median(each):.0f} ms" for each in steps]
        cells += [f"{size / 1e6:.0f} MB" for size in watch.memory.values()]
        print_row([engine, *cells, str(moved.cluster.metrics.checkpoints)])


def memory(options):
    disconnect_all()
    start_table(
        ["engine", "matrix", "--memory", "all processes at their peak", "time", "error in the weights"]
    )
    rows, budget = round(10_000_000 * options.scale), round(3000 * options.scale)
    for engine in options.engines:
        command = [sys.executable, "-m", "matfuse", "--threads", "2", "--memory", f"{budget}MB"]
        command += ["--master", "local[2]"] * (engine == "spark") + ["-s", DESCENT, "-nvargs", f"rows={rows}"]
        start, peak = time.perf_counter(), 0
        with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            while process.poll() is None:
                peak = max(peak, memory_of(process))
                time.sleep(0.05)
            assert process.returncode == 0
            error = float(process.stdout.read())
        sizes = [f"{size / 1e9:.3g} GB" for size in (800 * rows, budget * 1e6, peak)]
        print_row([engine, *sizes, f"{time.perf_counter() - start:.0f} s", f"{error:.1g}"])


def memory_of(process):
    """The resident bytes of a process and its descendants. Pages that they share count in each."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for each in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                total += each.memory_info().rss
    return total


def start_table(heading):
    print()
    print_row(heading)
    print("|---" * len(" | ".join(heading).split(" | ")) + "|")


def print_row(cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parts = {"speed": speed, "loop": loop, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help="speed, loop or memory; by default all")
    parser.add_argument("--scale", type=float, default=1, help="of the rows")
    parser.add_argument("--engines", type=lambda text: text.split(","), default=["dask"])
    parser.add_argument("--only", type=lambda text: text.split(","), default=["linreg_cg", "kmeans", "pnmf"])
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    for part in options.parts or parts:
        parts[part](options)


if __name__ == "__main__":
    main()
