"""Reading, writing and encoding, beside pyarrow, SciPy and SystemDS. Prints Markdown tables.

    python benchmarks/files.py [--megabytes 500] [--only csv,mm,hdf5,jsonl,encode,dummy] [--no-systemds]

Each figure comes from a fresh process and leaves out its start-up and imports. Ours and the Python peers'
are the best of three runs. SystemDS's are one run, timed inside its script, after it has compiled.
"""

import argparse
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from matfuse import io
from matfuse.support.settings import machine_cores
from matfuse.values import Sparse

COLS = 50
SPEC = "{ids: true, recode: [1, 2], dummycode: [3], bin: [{id: 4, method: equi-width, numbins: 20}]}"

# The peak is the kernel's count for the process, less what the process held before the work began.
HARNESS = """
import json, re, time
import numpy as np, pyarrow as pa, pyarrow.csv, pyarrow.compute, pyarrow.json, scipy.io, scipy.sparse
import matfuse.io.formats.csv.cells, matfuse.ops.library.frames.transform
from matfuse import io
from matfuse.ops.library.frames.transforms import TRANSFORM_ENCODE
def held(field): return 1024 * int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
pa.set_cpu_count({cores}); pa.array([0])
{setup}
before, seconds = held("VmRSS"), []
for _ in range({runs}):
    start = time.perf_counter()
    {work}
    seconds.append(time.perf_counter() - start)
    if len(seconds) == 1: peak = held("VmHWM")
print(json.dumps([min(seconds), peak - before, peak]))
"""


def python(work, setup="", runs=3):
    """The seconds, the bytes that the work added at its peak, and the whole process's peak."""
    code = HARNESS.format(work=work, setup=setup, runs=runs, cores=machine_cores())
    return json.loads(subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.PIPE).stdout)


def systemds(steps, wanted):
    """The seconds of each step, from one script. `sum` and `nrow` make it read; it defers that otherwise."""
    package = importlib.util.find_spec("systemds")
    if not wanted or package is None or shutil.which("java") is None:
        return [None] * len(steps)
    home = package.submodule_search_locations[0]
    timed = [line for step in steps for line in ("t0 = time()", step, 'print("took " + (time() - t0))')]
    script = "\nwhile (FALSE) {}\n".join(timed)  # no work moves across a loop
    command = [
        "java",
        "-Xmx8g",
        "--add-modules=jdk.incubator.vector",
        "-cp",
        f"{home}/SystemDS.jar:{home}/lib/*",
    ]
    command += ["org.apache.sysds.api.DMLScript", "-exec", "singlenode", "-s", script]
    printed = subprocess.run(command, capture_output=True, text=True).stdout
    seconds = [float(nanoseconds) / 1e9 for nanoseconds in re.findall(r"(?m)^took (\S+)$", printed)]
    if len(seconds) != len(steps):
        raise RuntimeError(f"SystemDS failed:\n{printed}")
    return seconds


def row(task, ours, peer, theirs):
    if theirs is not None:
        print(f"| {task} | {ours:.2f} | {peer} | {theirs:.2f} | {ours / theirs:.2f} |", flush=True)


def csv_files(megabytes, with_systemds, memory):
    X = np.random.default_rng(1).normal(size=(int(megabytes * 1e6 / 19.6 / COLS), COLS))
    io.write(X, "x.csv")
    np.save("x.npy", X)
    size, label = X.nbytes, f"{os.path.getsize('x.csv') / 1e6:.0f} MB CSV"
    del X
    os.unlink("x.csv.mtd")
    read, added, _ = python('io.read("x.csv")')
    arrow, *_ = python('pa.csv.read_csv("x.csv", pa.csv.ReadOptions(autogenerate_column_names=True))')
    memory.append((f"read a {label}", f"{added / 1e6:.0f} MB, {added / size:.2f} times the matrix"))
    load = 'X = io.read("x.npy")'
    write, *_ = python('io.write(X, "y.csv")', load, runs=1)
    write_binary, *_ = python('io.write(X, "y.bin", {"format": "binary"})', load)
    read_binary, *_ = python('io.read("y.bin")')
    steps = ['X = read("x.csv", format="csv"); print(sum(X))', 'write(X, "z.csv", format="csv")']
    steps += ['write(X, "z.bin", format="binary")', 'Y = read("y.bin"); print(sum(Y))']
    theirs = systemds(steps, with_systemds)
    row(f"read a {label}", read, "pyarrow", arrow)
    tasks = [f"read a {label}", f"write a {label}", f"write {size / 1e6:.0f} MB, binary", "read it back"]
    for task, ours, seconds in zip(tasks, [read, write, write_binary, read_binary], theirs):
        row(task, ours, "SystemDS", seconds)


def matrix_market(megabytes, with_systemds, memory):
    random, count = np.random.default_rng(2), int(megabytes * 1e6 / 3 / 32)
    shape = (max(count // 20, 1000), 100_000)
    cells = (random.integers(shape[0], size=count), random.integers(shape[1], size=count))
    X = Sparse.from_cells(shape, *cells, random.normal(size=count))
    io.write(X, "x.npz")
    io.write(X, "rows.mtx")
    import scipy.io

    scipy.io.mmwrite("columns.mtx", X.scipy().tocsc())
    for order in ("rows", "columns"):
        task = f"read {os.path.getsize(f'{order}.mtx') / 1e6:.0f} MB of Matrix Market, by {order}"
        ours, *_ = python(f'io.read("{order}.mtx")')
        row(task, ours, "`mmread`", python(f'scipy.io.mmread("{order}.mtx")')[0])
        row(task, ours, "`mmread`, `tocsr`", python(f'scipy.io.mmread("{order}.mtx").tocsr()')[0])
    write, *_ = python('io.write(X, "y.mtx")', 'X = io.read("x.npz")', runs=1)
    steps = ['X = read("columns.mtx"); print(sum(X))', 'write(X, "z.mtx", format="mm")']
    for name, seconds, theirs in zip((task, "write it"), (ours, write), systemds(steps, with_systemds)):
        row(name, seconds, "SystemDS", theirs)


def hdf5(megabytes, with_systemds, memory):
    X = np.random.default_rng(4).normal(size=(int(megabytes * 1e6 / 19.6 / COLS), COLS))
    io.write(X, "x.h5", {"dataset": "X"})
    label = f"{X.nbytes / 1e6:.0f} MB of HDF5"
    del X
    read, *_ = python('io.read("x.h5")', "import h5py")
    write, *_ = python('io.write(X, "y.h5")', 'X = io.read("x.h5")')
    row(f"read {label}", read, "h5py", python('h5py.File("x.h5")["X"][()]', "import h5py")[0])
    steps = [
        'X = read("x.h5", dataset="X"); print(sum(X))',
        "X = X + 1; print(sum(X))",  # or SystemDS would copy the file
        'write(X, "z.h5", format="hdf5", dataset="X")',
    ]
    peer = systemds(steps, with_systemds)[::2]
    for task, ours, theirs in zip((f"read {label}", "write it"), (read, write), peer):
        row(task, ours, "SystemDS", theirs)


def json_lines(megabytes, with_systemds, memory):
    write_table("f.csv", int(megabytes * 4000), (50, 20_000, 1000))
    io.write(io.read("f.csv", {"schema": "string,string,string,double,int"}), "f.jsonl")
    task = f"read {os.path.getsize('f.jsonl') / 1e6:.0f} MB of JSON lines"
    arrow, *_ = python('pa.json.read_json("f.jsonl")')
    row(f"{task}, with our .mtd", python('io.read("f.jsonl")')[0], "pyarrow", arrow)
    os.unlink("f.jsonl.mtd")
    row(f"{task}, with none", python('io.read("f.jsonl")')[0], "pyarrow", arrow)


def write_table(path, rows, categories):
    random = np.random.default_rng(3)
    labels = [pa.array([f"label{n}" for n in range(count)]) for count in categories]
    columns = [column.take(random.permutation(rows) % len(column)) for column in labels]
    columns += [random.normal(size=rows).round(4), random.integers(1000, size=rows)]
    options = pa.csv.WriteOptions(include_header=False, quoting_style="none")
    pa.csv.write_csv(pa.table(columns, list("abcde")[: len(columns)]), path, options)


def encode(megabytes, with_systemds, memory):
    rows = int(megabytes * 4000)
    write_table("f.csv", rows, (50, 20_000, 1000))
    load = 'F = io.read("f.csv", {"data_type": "frame"})'
    ours = python(load)[0], python(f"TRANSFORM_ENCODE(F, {SPEC!r})", load)[0]
    steps = ['F = read("f.csv", data_type="frame", format="csv"); print(as.scalar(F[1, 1]))']
    steps += [f'[X, M] = transformencode(target=F, spec="{SPEC}"); print(nrow(X) + nrow(M))']
    tasks = f"read a {rows:,} x 5 frame", "`transformencode` it"
    for task, seconds, theirs in zip(tasks, ours, systemds(steps, with_systemds)):
        print(f"| {task} | {seconds:.2f} | | | |") if theirs is None else row(
            task, seconds, "SystemDS", theirs
        )


def dummy(megabytes, with_systemds, memory):
    write_table("d.csv", 1_000_000, (100_000,))
    work = 'TRANSFORM_ENCODE(io.read("d.csv", {"data_type": "frame"}), "{ids: true, dummycode: [1]}")'
    seconds, _, peak = python(work, runs=1)
    task = "read and dummy-code 1,000,000 rows with 100,000 categories"
    memory.append((task, f"{peak / 1e6:.0f} MB for the whole process, in {seconds:.2f} s"))


def main():
    parts = {
        "csv": csv_files,
        "mm": matrix_market,
        "hdf5": hdf5,
        "jsonl": json_lines,
        "encode": encode,
        "dummy": dummy,
    }
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--megabytes", type=float, default=500, help="of the CSV file; the others follow it")
    parser.add_argument("--only", default=",".join(parts))
    parser.add_argument("--no-systemds", action="store_true")
    options, memory, start = parser.parse_args(), [], Path.cwd()
    print("| Task | matfuse, s | Peer | Peer, s | matfuse / peer |\n|---|---|---|---|---|")
    for name in options.only.split(","):
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            parts[name](options.megabytes, not options.no_systemds, memory)
            os.chdir(start)
    print("\n| Task | Peak memory |\n|---|---|")
    print("\n".join(f"| {task} | {figure} |" for task, figure in memory))


if __name__ == "__main__":
    main()
