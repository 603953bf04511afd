"""Whether long scripts take time near linear in their length. Prints a Markdown table.

python benchmarks/large_input.py [--only WORD] [--repeats 1]

Each figure is the processor time of one run in a new process, from the script's text to its end. Imports
are left out, and no kernel comes from the cache. The last column is about 2 if time is linear, and 4 if
it is quadratic.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import multiprocessing
import os
import time
from collections.abc import Callable

from matfuse.cli.process import take_over_process

SCALES = {"quarter": 0.25, "half": 0.5, "full": 1, "double": 2}
LEVELS = {"-O0": 0, "default": 2, "-O3": 3}
X = "X = matrix(1, 40, 30)\n"


def else_ifs(n: int) -> str:
    """The last branch is taken, so that every test runs."""
    chain = " else ".join(f"if (i == {k}) s = s + {k}" for k in range(n))
    return f"s = 0; i = sum(matrix({n - 1}, 1, 1)); {chain}; print(s)"


def live_across_ifs(n: int) -> str:
    values = "".join(f"x{k} = {k}\n" for k in range(n))
    branches = "".join(f"if (c > {k % 3}) x{k} = x{k} + c\n" for k in range(n))
    return f"c = sum(seq(1, 1))\n{values}{branches}print({' + '.join(f'x{k}' for k in range(n))})"


def nested_loops(n: int) -> str:
    """The innermost body runs 1,024 times at any depth."""
    loops = "".join(f"for (i{k} in 1:{4 if k < 5 else 1})\n" for k in range(n))
    return f"s = 0\n{loops}s += 1; print(s)"


# name: (the full size, the script of a given size)
SHAPES: dict[str, tuple[int, Callable[[int], str]]] = {
    "a sum of {} scalars": (5000, lambda n: "x = sum(seq(1, 1)); print(" + " + ".join(["x"] * n) + ")"),
    "a sum of {} matrices": (
        5000,
        lambda n: X + "print(sum(" + " + ".join(f"X * {k}" for k in range(n)) + "))",
    ),
    "{} statements": (20_000, lambda n: "x = 0\n" + "x = x + 1\n" * n + "print(x)"),
    "{} variables": (
        20_000,
        lambda n: "x0 = 0\n" + "".join(f"x{k + 1} = x{k} + 1\n" for k in range(n)) + f"print(x{n})",
    ),
    "{} variables across as many `if`s": (5000, live_across_ifs),
    "{} matrix statements": (5000, lambda n: X + "X = abs(X) + 1\n" * n + "print(sum(X))"),
    "{} `else if`s": (300, else_ifs),
    "{} nested loops": (30, nested_loops),
    "a value reused {} levels deep": (200, lambda n: X + "X = (X + X) / 2 * X\n" * n + "print(sum(X))"),
    "a matrix grown {} times": (
        2000,
        lambda n: f"R = matrix(0, 0, 4); for (i in 1:{n}) R = rbind(R, matrix(i, 1, 4) * 2); print(sum(R))",
    ),
}


def processor_seconds(script: str, level: int) -> float:
    from matfuse.frontends.dml import translate
    from matfuse.frontends.dml.check import raise_certain_error
    from matfuse.runtime import Runtime
    from matfuse.support.settings import Settings

    started = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        raise_certain_error(program := translate(script))
        Runtime(program, Settings(level=level)).run()
    return time.process_time() - started


def in_new_process(script: str, level: int) -> float:
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(processor_seconds, (script, level))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the shapes whose names hold this")
    parser.add_argument("--repeats", type=int, default=1, help="report the least of this many runs")
    options = parser.parse_args()
    os.environ["MATFUSE_CACHE"] = "off"
    take_over_process()
    processor_seconds(X + "for (i in 1:2) print(sum(cumsum(X) * i))", 3)  # for its imports
    print(
        f"| Script at full size | Level | {' | '.join(f'{scale}, s' for scale in SCALES)} | double / full |"
    )
    print("|---|---|" + "---:|" * (len(SCALES) + 1))
    for pattern, (size, script_of) in SHAPES.items():
        name = pattern.format(f"{size:,}")
        for flag, level in LEVELS.items() if options.only in name else ():
            scripts = [script_of(round(size * scale)) for scale in SCALES.values()]
            seconds = [min(in_new_process(s, level) for _ in range(options.repeats)) for s in scripts]
            figures = " | ".join(f"{figure:.3f}" for figure in seconds)
            print(f"| {name} | {flag} | {figures} | {seconds[-1] / seconds[-2]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
