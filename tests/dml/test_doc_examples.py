"""The examples in the pages on the language and the command print what the pages say.

A `dml` block is run, and the `text` block after it is its output. A `console` block holds shell commands,
each after `$`, and their output. In any output, `...` stands for what is left out.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from cases import apache_jar, run_command

from matfuse.cli.options import FLAGS
from matfuse.frontends.dml.refusals import REFUSED

DOCS = Path(__file__).parents[2] / "docs"
PAGES = ("language", "command-line", "apache-library", "differences", "limits")
PAGES += ("gradients", "paramserv", "compression", "reuse")


def page(name):
    return (DOCS / f"{name}.md").read_text("utf-8")


def assert_shows(printed, shown):
    pattern = ".*".join(re.escape(part.strip()) for part in shown.split("..."))
    assert re.fullmatch(pattern, printed.strip(), re.S), printed


def examples(pattern):
    found = [(name, match) for name in PAGES for match in re.findall(pattern, page(name), re.S)]
    return [pytest.param(name, *match, id=name) for name, match in found]


@pytest.mark.parametrize(("name", "script", "shown"), examples(r"```dml\n(.*?)```\n```text\n(.*?)```"))
def test_script(name, script, shown, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MATFUSE_PATH", str(apache_jar()) if name == "apache-library" else "")
    Path("example.dml").write_text(script)
    _, out, err = run_command("example.dml")
    assert_shows(out + err, shown)


@pytest.mark.parametrize(("name", "commands", "shown"), examples(r"```console\n((?:\$ [^\n]*\n)+)(.*?)```"))
def test_commands(name, commands, shown, tmp_path):
    if "$ dot " in commands and not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    script = "exec 2>&1\n" + re.sub(r"(?m)^\$ ", "", commands)
    done = subprocess.run(script, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert_shows(done.stdout, shown)


@pytest.mark.parametrize("name", PAGES)
def test_no_example_is_left_out(name):
    kinds = " ".join(re.findall(r"(?ms)^```(\w*)\n.*?^```", page(name)))
    assert re.fullmatch(r"((dml text|console|python) ?)+", kinds), kinds
    installed = tomllib.loads((DOCS.parent / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    for command in re.findall(r"(?m)(?<=\n\n)    (\S.*)", page(name)):
        assert command.removeprefix("pip install ") in installed["test"]


def test_every_flag_and_refusal_is_documented():
    flags = [name for name, flag in FLAGS.items() if flag.help]
    assert [name for name in flags if not re.search(rf"[` ]{name}[` ]", page("command-line"))] == []
    assert [name for name in REFUSED if f"`{name}`" not in page("differences")] == []
