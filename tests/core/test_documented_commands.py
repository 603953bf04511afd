"""What the README and the pages on speed say to run does run. Benchmarks run small, and no time is judged."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import run_dml

ROOT = Path(__file__).parents[2]

# Words that follow the documented ones and override them, and a row that the table must then have.
SHRUNK = {
    "race.py": ("--only scalar_loop --peers numpy --runs 1", r"scalar_loop .*\d"),
    "race.py --folder benchmarks/steps": ("--only kalman_filter --peers numpy --runs 1", r"filter .*\d"),
    "race.py --folder benchmarks/variations": (
        "--only factorise_rank_3 --peers systemds --timeout 300",
        r"rank_3 .*\d",
    ),
    "race.py --folder benchmarks/reuse": (
        "--only repeated_preparation --peers lineage --runs 1",
        r"tion .*\d",
    ),
    "race.py --folder benchmarks/paramserv": ("--only averaged_convnets --peers systemds", r"convnets .*\d"),
    "compression.py": ("--scale 0.004", r"(?s)\| csv \| \d.*rowSums\(X\)` \| \d"),
    "systemds_api.py": (
        "--only small_computes --scale 0.001 --runs 1 --no-systemds",
        r"small_computes.*\d s",
    ),
    "against.py": ("--only start-up --runs 1", r"\| one scalar line \| \d"),
    "properties.py": ("--only threads --scale 0.001 --runs 1", r"\| order \| \d"),
    "large_input.py": ("--only else", r"else.* \| \d"),
    "parfor.py": ("--only medians --scale 0.02 --repeats 1", r"\| medians .* s \|"),
    "algebra.py": ("--only trace --scale 0.02", r"\| trace \| \d"),
    "formulas.py": ("--only kronecker_product", r"kronecker_product +\d"),
    "gradients.py": ("--only poisson_factorisation --no-jax", r"1 of 1 right"),
    "unchanged.py": ("--only gauss_seidel --peers=", r"1 of 1 right"),
    "unchanged.py --folder benchmarks/fields": ("--only escape_times --peers=", r"1 of 1 right"),
    "fuse_sizes.py": ("--only householder_qr --scales 0.01", r"householder_qr +0.01 +\d"),
    "fuse_overhead.py": ("--only tiny_arrays --runs 1", r"tiny_arrays +\d"),
    "numpy_api.py": ("--only svm --scale 0.002 --runners numpy", r"\| svm \| \d"),
    "files.py": ("--only csv --megabytes 1 --no-systemds", r"pyarrow \| \d"),
    "scale.py": ("speed --only pnmf --scale 0.002 --engines dask --runs 1", r"\| pnmf \| \d"),
    "library.py": ("--only pca --rows 2000 --peers=", r"\| `pca`.* s "),
    "scikit_learn.py": ("--families measures --only mse --sizes small", r"\| `mse`.* ms \| [\d.]+ \|"),
    "operators.py": ("--only cumsum --scale 0.001 --no-peer", r"cumsum.*\d"),
}


def page(name):
    return (ROOT / name).read_text("utf-8")


def benchmarks():
    """The first documented command of each kind; the others differ only in the flags that are overridden."""
    commands = re.findall(
        r"(?m)^    python benchmarks/((\S+(?: --folder \S+)?).*)", page("docs/performance.md")
    )
    return {kind: command for command, kind in reversed(commands)}


@pytest.mark.parametrize(("kind", "command"), benchmarks().items(), ids=list(benchmarks()))
def test_benchmark(kind, command):
    words, row = SHRUNK[kind]
    if re.search("--peers (systemds|lineage)", words) and not shutil.which("java"):
        pytest.skip("SystemDS needs Java")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = command.replace("../other", ".")
    done = subprocess.run(
        [sys.executable, *shlex.split(f"benchmarks/{command} {words}")],
        cwd=ROOT,
        env={**os.environ, "PATH": path, "PEER_PYTHON": sys.executable},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and re.search(row, done.stdout), done.stdout + done.stderr


@pytest.mark.parametrize("name", ["race.svg", "unchanged.svg"])
def test_the_chart_is_of_the_table(name):
    assert runpy.run_path(str(ROOT / "tools/race_chart.py"))["chart"](name) == page(f"docs/{name}")


def test_ci_runs_the_readmes_commands():
    commands = re.findall(r"```sh\n(.*?)```", page("README.md"), re.S)
    assert commands and [command for command in commands if command not in page(".ci/run")] == []


@pytest.mark.parametrize("name", ["README.md", "docs/compiled-loops.md"])
def test_dml_example(name):
    ((script, shown),) = re.findall(r"```dml\n(.*?)```\n```text\n(.*?)```", page(name), re.S)
    assert run_dml(script, level=3).strip() == shown.strip()
