"""What `mf.fuse` costs where it has little or nothing to gain, at the default level.

    fuse_overhead.py [--only words,sorting] [--runs 5]

The promise is that a first call takes at most 1.1 times the plain one plus 5 ms, and a warm call at most 1.1
times plus 3 microseconds. `first` is the least over fresh processes, with no cache of kernels. `warm` is the
least of plain and fused calls that take turns in one process, after two seconds of fused calls. `worst` is
the most that any of those earlier calls took beyond a plain one. A broken promise is marked `over`.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import timeit

import numpy as np

TINY, MEDIUM, LARGE, SQUARE = np.ones(4), np.cos(np.arange(30_000)), np.ones(4_000_000), np.eye(400)
NAMES = frozenset(map(str, range(8000)))


def one_addition(a=1.5):
    return a + 1


def tiny_arrays(x=TINY):
    return (x * 2 + 1).sum()


def helper_calls(x=TINY):
    return one_addition(one_addition(one_addition(len(x))))


class Point:
    x = 2.0

    def method(self):
        return self.x * self.x


def short_loop(x=(1.0, 2.0, 3.0)):
    total = 0.0
    for value in x:
        total += value
    return total


def fibonacci(n=22):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def words(text="to be or not to be " * 200_000):
    counts = {}
    for word in text.split():
        counts[word] = counts.get(word, 0) + 1
    return counts


def many_short_loops(rows=(("a", "bc"),) * 500_000):
    total = 0
    for row in rows:
        for word in row:
            total += word.count("b")
    return total


def search(items=("a",) * 2_000_000):
    for item in items:
        if item == "b":
            return item


def brief_search(items=("a",) * 15_000):
    for item in items:
        if item == "b":
            return item


def over_a_set(items=NAMES):
    total = 0
    for item in items:
        total += len(item)
    return total


def tight_while(n=2_000_000):
    seen = set()
    while n:
        n -= 1
        seen.add(n & 7)
    return seen


def from_a_generator(n=1_500_000):
    total = 0
    for text in (str(i) for i in range(n)):
        total += len(text)
    return total


def logging_loop(n=40_000):
    x, log = np.ones(8), []
    for i in range(n):
        x = x * 0.5 + 1
        log.append(f"{i}: {x[0]:.3f}")
    return log


def tables(n=300):
    import pandas as pd

    table = pd.DataFrame({"key": np.arange(200) % 7, "value": 1.0})
    for _ in range(n):
        table["value"] = table.groupby("key")["value"].transform("mean") + 1
    return table


def one_large_step(x=LARGE):
    return np.sqrt(x * x + 1).sum()


def products(A=SQUARE, n=150):
    for _ in range(n):
        A = A @ A
    return A


def sorting(x=MEDIUM, n=1000):
    total = 0.0
    for i in range(n):
        total += np.sort(x + i)[7]
    return total


def sines(x=MEDIUM, n=1500):
    for _ in range(n):
        x = np.sin(x) + 1
    return x


def converging(n=25_000):
    x = np.ones(16)
    for i in range(10**9):
        x = np.sqrt(x + 2)
        if i == n:
            break
    return x


def scalar_loop(n):
    x = np.zeros(64)
    for i in range(n):
        x[i & 63] += i * 0.5
    return x


CASES = {
    **{
        function.__name__: (function, ())
        for function in (
            *(one_addition, tiny_arrays, helper_calls, short_loop, fibonacci, words, many_short_loops),
            *(tight_while, from_a_generator, logging_loop, tables, one_large_step, products, sorting, sines),
            *(converging, search, brief_search, over_a_set),
        )
    },
    "method": (Point.method, (Point(),)),
    # On both sides of the length at which compiling begins to pay.
    **{f"scalar_loop_{n // 1000}k": (scalar_loop, (n,)) for n in (100_000, 300_000, 600_000, 1_200_000)},
}


def child(name, what):
    if name == "tables":
        import pandas  # noqa: F401

    import matfuse as mf

    plain, arguments = CASES[name]
    fused = mf.fuse(plain)
    if name == "method":
        Point.fused = fused
        calls = [lambda: arguments[0].method(), lambda: arguments[0].fused()]
    else:

        def caller(function):
            # A recursive function calls whichever has its name.
            return lambda: globals().__setitem__(plain.__name__, function) or function(*arguments)

        calls = [caller(plain), caller(fused)]
    if what != "warm":
        return timeit.timeit(calls[what == "fused"], number=1)
    early, end = [], time.perf_counter() + 2
    while time.perf_counter() < end or len(early) < 4:
        early.append(timeit.timeit(calls[1], number=1))
    number = int(0.02 / min(early)) + 1
    turns = [[timeit.timeit(call, number=number) / number for call in calls] for _ in range(7)]
    return *map(min, zip(*turns)), max(early)


def measured(name, what):
    command = [sys.executable, __file__, "--child", name, what]
    return json.loads(subprocess.check_output(command, env=os.environ | {"MATFUSE_CACHE": "off"}))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default=",".join(CASES))
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return print(json.dumps(child(*options.child)))
    print(f"{'':20}  first ms     fused  ratio     warm us       fused  ratio  worst ms")
    for name in options.only.split(","):
        firsts = [[measured(name, what) for what in ("plain", "fused")] for _ in range(options.runs)]
        (first, our_first), (warm, our_warm, worst) = map(min, zip(*firsts)), measured(name, "warm")
        is_over = our_first > 1.1 * first + 5e-3 or our_warm > 1.1 * warm + 3e-6
        print(
            f"{name:20}{first * 1e3:10.2f}{our_first * 1e3:10.2f}{our_first / first:7.2f}"
            f"{warm * 1e6:12.2f}{our_warm * 1e6:12.2f}{our_warm / warm:7.2f}{(worst - warm) * 1e3:10.0f}",
            "over" * is_over,
            flush=True,
        )


if __name__ == "__main__":
    main()
