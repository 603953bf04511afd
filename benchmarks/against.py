"""Is this checkout slower than another? Each program runs on both in turn, in fresh processes.

    python benchmarks/against.py OTHER [--only race,algebra,kmeans] [--runs 5]

`OTHER` is a folder with another commit, such as `git worktree add` makes. The groups are the `race`, the
`variations` that need no file of Apache's, the textbook and expert forms of the `algebra`, and `start-up`.
Each figure is a median, compiling included. A ratio above 1 means that this checkout is slower.
"""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from functools import partial
from pathlib import Path

import algebra
from race import ENV, HERE


def printed(checkout, *arguments):
    environment = ENV | {"PYTHONPATH": os.fspath(checkout / "src")}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


def run_script(script, checkout):
    found = dict(re.findall(r"(?m)^(seconds|result) (\S+)$", printed(checkout, "-m", "matfuse", script)))
    return float(found["seconds"]), float(found["result"])


def run_form(folder, form, text, checkout):
    worker = [checkout / "benchmarks/algebra.py", "--worker", folder, form, text]
    seconds, _, result, _ = json.loads(printed(checkout, *worker))
    return seconds, result


def run_process(arguments, checkout):
    start = time.perf_counter()
    result = float(printed(checkout, *arguments))
    return time.perf_counter() - start, result


def programs(folder):
    """The group and name of each, and a function from a checkout to its seconds and its result."""
    for group, scripts in (("race", "workloads"), ("variations", "variations")):
        for script in sorted((HERE / scripts).glob("*.dml")):
            if not script.name.startswith("apache_"):
                yield group, script.stem, partial(run_script, script)
    for table in algebra.TABLES:
        for name, pair in tomllib.loads(table.read_text()).items():
            for form in ("textbook", "expert"):
                yield "algebra", f"{name} ({form})", partial(run_form, folder, form, pair[form])
    for name, line in (("scalar", "print(1)"), ("matrix", "print(sum(matrix(1, 3, 3) %*% seq(1, 3)))")):
        (script := folder / f"{name}.dml").write_text(line)
        yield "start-up", f"one {name} line", partial(run_process, ["-m", "matfuse", script])
    first_call = "import matfuse as mf, numpy as np; print(mf.jit(lambda X: (X * X).sum())(np.eye(3)))"
    yield "start-up", "first jit call", partial(run_process, ["-c", first_call])


def compare(run, other, runs):
    """The other's seconds and ours. Who goes first alternates, and a first pair of runs is discarded."""
    sides = [(other, []), (HERE.parent, [])]
    for turn in range(runs + 1):
        for checkout, measured in sides[:: -1 if turn % 2 else 1]:
            measured.append(run(checkout))
    theirs, ours = (measured for _, measured in sides)
    if not math.isclose(theirs[0][1], ours[0][1], rel_tol=1e-6):
        raise SystemExit(f"the results differ: {theirs[0][1]} there, {ours[0][1]} here")
    return [statistics.median(seconds for seconds, _ in side[1:]) for side in (theirs, ours)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other", type=Path)
    parser.add_argument("--only", default="", help="groups and programs, separated by commas")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    wanted, ratios = set(options.only.split(",")) - {""}, {}
    print("| Program | Other, ms | This, ms | Ratio |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        chosen = [p for p in programs(Path(folder)) if not wanted or wanted & {p[0], p[1].split(" (")[0]}]
        if any(group == "algebra" for group, *_ in chosen):
            algebra.write_inputs(Path(folder), 1.0)
        for group, name, run in chosen:
            theirs, ours = compare(run, options.other.resolve(), options.runs)
            ratios.setdefault(group, []).append(ours / theirs)
            print(f"| {name} | {theirs * 1e3:.0f} | {ours * 1e3:.0f} | {ours / theirs:.2f} |", flush=True)
    print()
    for group, found in ratios.items():
        mean = statistics.geometric_mean(found)
        print(f"{group}: geometric mean {mean:.2f}, from {min(found):.2f} to {max(found):.2f}")


if __name__ == "__main__":
    main()
