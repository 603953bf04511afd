"""Race the library and the estimators against scikit-learn and SciPy, on the same data and threads.

    python benchmarks/scikit_learn.py [--only lm,KMeans] [--families trees] [--sizes large,small]

large   each side's first call in a fresh process, with no cache of machine code, so that compiling counts
small   10,000 rows, warm: the median of calls that the two sides take in turns. The peer may use one BLAS
        thread, if that is faster

Imports of the two packages and the making of the data are not timed. A result that is worse than the peer's
is marked.
"""

import argparse
import compileall
import gc
import importlib
import json
import os
import pkgutil
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import fits
import numpy as np
from threadpoolctl import threadpool_limits

import matfuse

SMALL = 10_000
WARM_UP_SECONDS, FEWEST_CALLS = {"ours": 1.5, "theirs": 0.2}, 3  # only ours compiles
TURNS, SECONDS_PER_TURN = 3, 0.3  # a turn outlasts the spinning of the other side's idle threads
TOUCHED_BYTES = 2 << 30


def races(families: list[str]) -> dict[str, tuple[str, fits.Race]]:
    modules = {family: importlib.import_module(f"fits.{family}") for family in families}
    return {race.name: (family, race) for family, module in modules.items() for race in module.RACES}


def timed(call: Callable[..., Any], data: tuple[Any, ...]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call(*data)
    return time.perf_counter() - start, result


def times_of(call: Callable[..., Any], data: tuple[Any, ...], seconds: float, fewest: int) -> list[float]:
    times: list[float] = []
    while len(times) < fewest or sum(times) < seconds:
        times.append(timed(call, data)[0])
    return times


def loss_of(race: fits.Race, side: str, result: Any, data: tuple[Any, ...]) -> float:
    return float(((side == "theirs" and race.their_loss) or race.loss)(result, *data))


def settle() -> None:
    """Pay two costs of the machine and the imports, which would fall on either side by chance.

    A virtual machine hands free memory back to its host, and touching it again can take a second a gigabyte.
    Python's collector, once it is due, takes 0.1 s over all that has been imported.
    """
    np.ones(TOUCHED_BYTES, np.uint8)
    gc.collect()


def measure_here(race: fits.Race, what: str) -> dict[str, tuple[float, float]]:
    """Seconds and loss by side. `what` is a side, for its first large call, or "small"."""
    warnings.simplefilter("ignore")
    data = race.data(SMALL if what == "small" else race.rows)
    if what != "small":
        settle()
        seconds, result = timed(getattr(race, what), data)
        return {what: (seconds, loss_of(race, what, result, data))}
    calls = {"ours": race.ours, "theirs": race.theirs}
    times: dict[str, list[float]] = {side: [] for side in calls}
    for side, call in calls.items():
        times_of(call, data, WARM_UP_SECONDS[side], FEWEST_CALLS)
    for _ in range(TURNS):
        for side, call in calls.items():
            times[side] += times_of(call, data, SECONDS_PER_TURN, 1)
    medians = {side: statistics.median(found) for side, found in times.items()}
    # NumPy's and SciPy's idle BLAS threads spin against each other, which can slow the peer thirtyfold.
    with threadpool_limits(1, "blas"):
        medians["theirs"] = min(
            medians["theirs"], statistics.median(times_of(race.theirs, data, SECONDS_PER_TURN, 1))
        )
    return {side: (medians[side], loss_of(race, side, call(*data), data)) for side, call in calls.items()}


def measure(family: str, race: fits.Race, size: str) -> tuple[float, str]:
    """The peer's time over ours, and the table's cell."""
    found: dict[str, list[float]] = {}
    for what in ("ours", "theirs") if size == "large" else ("small",):
        command = [sys.executable, __file__, "--families", family, "--only", race.name, "--here", what]
        printed = subprocess.check_output(command, text=True, env=os.environ | {"MATFUSE_CACHE": "off"})
        found |= json.loads(printed.splitlines()[-1])
    (ours, our_loss), (theirs, their_loss) = found["ours"], found["theirs"]
    is_as_good = our_loss <= their_loss + race.allowance * max(abs(their_loss), race.unit)
    mark = "" if is_as_good else f", **loss {our_loss:.7g} against {their_loss:.7g}**"
    scale, unit = (1, "s") if size == "large" else (1e3, "ms")
    return theirs / ours, f"{scale * ours:.3g} / {scale * theirs:.3g} {unit} | {theirs / ours:.2f}{mark}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--families", default=",".join(m.name for m in pkgutil.iter_modules(fits.__path__)))
    parser.add_argument("--only")
    parser.add_argument("--sizes", default="large,small")
    parser.add_argument("--here", help=argparse.SUPPRESS)
    options = parser.parse_args()
    known = races(options.families.split(","))
    if options.here:
        print(json.dumps(measure_here(known[options.only][1], options.here)))
        return

    # As installing does. A first call imports the compiler, which takes 0.2 s longer without its bytecode.
    compileall.compile_dir(matfuse.__path__[0], quiet=2)
    ratios: dict[str, list[float]] = {size: [] for size in options.sizes.split(",")}
    print("| | rows | " + " | ".join(f"{size}: ours / theirs | ratio" for size in ratios) + " |")
    print("|---" * (2 + 2 * len(ratios)) + "|")
    for name in options.only.split(",") if options.only else known:
        family, race = known[name]
        cells = [f"`{name}`, {race.about}", f"{race.rows:,}"]
        for size, found in ratios.items():
            ratio, cell = measure(family, race, size)
            found.append(ratio)
            cells.append(cell)
        print("| " + " | ".join(cells) + " |", flush=True)
    means = [f"| {statistics.geometric_mean(found):.2f}" for found in ratios.values()]
    print("| geometric mean | | " + " | ".join(means) + " |")


if __name__ == "__main__":
    main()
