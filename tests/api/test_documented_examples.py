"""The Python examples of a page run in order, in one namespace, as a reader would paste them."""

import re
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
from support import run_dml

import matfuse as mf
from matfuse.frontends.numpy.dispatch import UFUNC_METHODS
from matfuse.frontends.numpy.tensor import DEFINITIONS

ROOT = Path(__file__).parents[2]


def examples(page, language):
    """Each is padded, so that a traceback gives its line in the page."""
    text = (ROOT / page).read_text()
    found = re.finditer(rf"^```{language}\n(.*?)^```", text, re.M | re.S)
    return ["\n" * text.count("\n", 0, match.start(1)) + match[1] for match in found]


def run(example, path, namespace):
    """From a file, in which `fuse` finds its source."""
    path.write_text(example)
    exec(compile(example, str(path), "exec"), namespace)


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/gradients.md", "docs/library.md", "docs/scikit-learn.md"]
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    assert examples(page, "python")
    for example in examples(page, "python"):
        run(example, tmp_path / "example.py", namespace)


def test_the_explanation_reads_as_it_is_shown(tmp_path, capsys):
    run(examples("docs/python.md", "python")[0].lstrip(), tmp_path / "solver.py", {})
    (shown,) = examples("docs/python.md", "output")
    assert re.sub(r"[ \d]{3}%", "", shown.strip()) in re.sub(r"[ \d]{3}%", "", capsys.readouterr().out)


def test_the_librarys_script_prints_what_is_shown():
    (script,), (shown,) = examples("docs/library.md", "dml"), examples("docs/library.md", "text")
    assert run_dml(script).strip() == shown.strip()


def test_the_error_reads_as_it_is_shown(capsys):
    namespace = {"__name__": "example"}
    for example in examples("docs/python.md", "python"):
        if "def step" in example or "except mf.ShapeError" in example:
            exec(compile(example, str(ROOT / "docs/python.md"), "exec"), namespace)
    (shown,) = examples("docs/python.md", "text")

    def without_places(text):
        return re.findall(r"(?:error:|\|) (.*)", text)[-3:]

    assert without_places(capsys.readouterr().out) == without_places(shown)


def test_the_cell_magic_example_runs(shell):
    shell.user_ns["U"] = np.array([[1.0, 2], [3, 6]])
    (cell,) = examples("docs/python.md", "ipython")
    shell.run_cell(cell.lstrip()).raise_error()
    assert shell.user_ns["centred"].tolist() == [[-1, -2], [1, 2]]


def test_every_function_that_is_listed_is_supported():
    text = (ROOT / "docs/python.md").read_text()
    table = text[text.index("| Reductions |") : text.index("| SciPy's sparse methods")]
    names = set(re.findall(r"`([a-z_.]+)`", table)) - {"reduce", "accumulate"}
    missing = [
        name
        for name in names
        if name not in UFUNC_METHODS and reduce(getattr, name.split("."), np) not in DEFINITIONS
    ]
    assert len(names) > 80
    assert missing == []


def test_every_public_name_is_documented():
    text = (ROOT / "docs/python.md").read_text()
    for name in mf.__all__:
        assert re.search(rf"`(mf\.)?{name}`", text), name
        assert getattr(mf, name).__doc__, name
