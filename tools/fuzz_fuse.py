"""Compare random NumPy programs under `fuse` with plain Python.

    python tools/fuzz_fuse.py FIRST_SEED COUNT

Each batch runs in a fresh process, since compiled code is never freed. A program that disagrees is printed.
"""

import contextlib
import gc
import os
import resource
import signal
import sys
import traceback
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
os.environ |= {"MATFUSE_CACHE": "off", "OPENBLAS_NUM_THREADS": "1"}

from fuse import generated, generated_formulas, generated_loops
from fuse.agreement import difference, every_region_paying, magnified

BATCH = 250
MOST_MEMORY = 1536 << 20
MOST_SECONDS = 30


def disagrees(seed):
    signal.alarm(MOST_SECONDS)  # a hang ends the batch, which is reported
    writer = generated_formulas if seed % 7 == 0 else generated_loops if seed % 5 < 2 else generated
    text = writer.program(seed)
    try:
        with (
            magnified() if seed % 3 == 0 or seed % 5 == 0 else contextlib.nullcontext(),
            every_region_paying() if seed % 7 < 2 else contextlib.nullcontext(),
        ):
            problem = difference(text, is_hurried=seed % 4 == 0)
    except Exception as error:
        problem = "".join(traceback.format_exception(error.__cause__ or error)[-5:])
    signal.alarm(0)
    if problem:
        print(f"=== seed {seed}\n{text.removeprefix(writer.PRELUDE)}{problem}", flush=True)
    return bool(problem)


def main(first, count):
    resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY, MOST_MEMORY))
    failures = int(disagrees(first - 1))  # which also imports all that the batches share
    gc.freeze()
    gc.set_threshold(50_000)
    for start in range(first, first + count, BATCH):
        seeds = range(start, min(start + BATCH, first + count))
        if not (child := os.fork()):
            os._exit(sum(map(disagrees, seeds)))
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) < 0:
            print(f"=== signal {-status} among {seeds}", flush=True)
        print(f"up to {seeds[-1]}", file=sys.stderr)
        failures += status if status > 0 else bool(status)
    print(f"{failures} of {count} programs disagree")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), int(sys.argv[2])))
