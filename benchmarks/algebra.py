"""Does the textbook form of an expression cost no more than an expert's, and that no more than NumPy's?

    python benchmarks/algebra.py [--only trace,factor] [--scale 0.5] [--runs 1] [--table FILE ...]

Each form runs in a fresh process, with SciPy and LLVM loaded beforehand, so matfuse's times include
optimising and compiling. A pair holds when the results agree and the textbook form takes at most 1.3 times
the expert's, plus 50 ms. The expert form keeps up when it takes at most 1.3 times the same formula in NumPy
and SciPy, plus the same 50 ms.
"""

import argparse
import gc
import json
import math
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # as the command does: idle BLAS threads must not spin

import numpy as np

HERE = Path(__file__).parent
TABLES = [HERE / "algebra.toml", HERE / "algebra_more.toml", HERE / "algebra_neighbours.toml"]
FORMS = ("textbook", "expert", "numpy")
SLACK, SECONDS_FOR_COMPILING = 1.3, 0.05
MOST_MEGABYTES_ON_SPARSE = 500


def write_inputs(folder, scale):
    import scipy.sparse

    random = np.random.default_rng(1)
    n, rows, cols = (round(size * scale) for size in (3000, 30000, 10000))
    dense = {name: random.uniform(-1, 1, (n, n)) for name in "ABC"}
    dense |= {
        name: random.random(shape) for name, shape in zip("xyUV", [(n, 1), (n, 1), (rows, 10), (cols, 10)])
    }
    X = scipy.sparse.random_array((rows, cols), density=0.002, format="csr", random_state=random)
    dense |= {
        "X.indptr": X.indptr,
        "X.indices": X.indices,
        "X.data": X.data + 1,
        "X.shape": np.array(X.shape),
    }
    for name, array in dense.items():
        np.save(folder / f"{name}.npy", array)


def read_inputs(folder, text, make_sparse):
    def read(name):
        if name != "X":
            return np.load(folder / f"{name}.npy")
        shape, *parts = (read(f"X.{part}") for part in ("shape", "indptr", "indices", "data"))
        return make_sparse(tuple(shape.tolist()), *parts)

    return {name: read(name) for name in "ABCxyXUV" if re.search(rf"\b{name}\b", text)}


def run_numpy(folder, text):
    import scipy.sparse

    sys.path.insert(0, str(HERE))
    from handwritten import like, sampled_product

    def make_sparse(shape, indptr, indices, data):
        return scipy.sparse.csr_array((data, indices, indptr), shape=shape)

    names = {
        "np": np,
        "like": like,
        "sampled_product": sampled_product,
        **read_inputs(folder, text, make_sparse),
    }
    start = time.perf_counter()
    exec(text, names)
    result = abs(names["R"]).sum()
    return time.perf_counter() - start, 0.0, float(result)


def run_matfuse(folder, text):
    import llvmlite.binding  # noqa: F401
    import scipy.sparse  # noqa: F401

    from matfuse.compiler.observer import Observer
    from matfuse.frontends.dml import translate
    from matfuse.runtime import Runtime
    from matfuse.values import Sparse

    class CompileTimer(Observer):
        seconds = 0.0

        def compiled(self, what, seconds):
            self.seconds += seconds

    inputs, timer = read_inputs(folder, text, Sparse), CompileTimer()
    program = translate(f"{text}\nresult = sum(abs(R))", inputs=inputs)
    gc.freeze()  # as the command does
    start = time.perf_counter()
    result = Runtime(program, observer=timer).run(inputs, ["result"])["result"]
    return time.perf_counter() - start, timer.seconds, result


def measure(folder, form, text, runs):
    """The quickest of some runs: its seconds, its seconds of compiling, its result and its peak megabytes."""
    command = [sys.executable, __file__, "--worker", str(folder), form, text]
    return min(
        json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout) for _ in range(runs)
    )


def peak_megabytes():
    status = Path("/proc/self/status")
    if status.exists():  # `ru_maxrss` would include the parent's memory at the moment of the fork
        return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def row(name, pair, folder, runs):
    textbook, expert, numpy = (measure(folder, form, pair[form], runs) for form in FORMS)
    megabytes = max(textbook[3], expert[3])
    faults = {
        "wrong": not all(math.isclose(form[2], numpy[2], rel_tol=1e-7) for form in (textbook, expert)),
        "textbook slow": textbook[0] > SLACK * expert[0] + SECONDS_FOR_COMPILING,
        "behind NumPy": expert[0] > SLACK * numpy[0] + SECONDS_FOR_COMPILING,
        "memory": bool(re.search(r"\bX\b", pair["textbook"])) and megabytes > MOST_MEGABYTES_ON_SPARSE,
    }
    times = [f"{seconds * 1e3:.0f}" for seconds in (textbook[0], expert[0], expert[1], numpy[0])]
    verdict = ", ".join(fault for fault, found in faults.items() if found) or "holds"
    print(f"| {name} | {' | '.join(times)} | {megabytes:.0f} | {verdict} |", flush=True)
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="pairs, separated by commas")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies each long side")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--table", type=Path, nargs="+", default=TABLES)
    parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        folder, form, text = options.worker
        measured = (run_numpy if form == "numpy" else run_matfuse)(Path(folder), text)
        print(json.dumps([*measured, peak_megabytes()]))
        return 0

    pairs = {name: pair for table in options.table for name, pair in tomllib.loads(table.read_text()).items()}
    chosen = options.only.split(",") if options.only else list(pairs)
    print("| Pair | Textbook, ms | Expert, ms | of which compiling | NumPy, ms | Peak, MB | |")
    print("|---|--:|--:|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder), options.scale)
        found = [row(name, pairs[name], folder, options.runs) for name in chosen]
    held = sum(not (faults["wrong"] or faults["textbook slow"] or faults["memory"]) for faults in found)
    keeping_up = sum(not faults["behind NumPy"] for faults in found)
    print(f"\n{held} of {len(found)} pairs hold, and {keeping_up} expert forms keep up with NumPy.")
    return 0 if held == len(found) else 1


if __name__ == "__main__":
    sys.exit(main())
