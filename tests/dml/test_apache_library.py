"""Every file of Apache's library parses, and its names resolve, but for those that the docs list."""

import re
import zipfile
from pathlib import Path

import pytest
from cases import apache_jar, run_command

from matfuse.frontends.dml.parser import parse
from matfuse.frontends.dml.program import Translation
from matfuse.support.errors import Error, Source

DOCS = Path(__file__).parents[2] / "docs" / "apache-library.md"
REASONS = {
    "`map`": "SystemDS's `map`",
    "`paramserv`": "SystemDS's `paramserv`",
    "`transformapply`": "`transformapply` needs",
    "`scripts/staging`": "cannot find the file scripts/staging",
}

with zipfile.ZipFile(apache_jar()) as jar:
    FILES = [name for name in jar.namelist() if re.fullmatch(r"scripts/(builtin|nn)/.*\.dml", name)]


def documented_exceptions():
    rows = re.findall(
        r"^\| ([^|]*) \| ([^|]*) \|$", DOCS.read_text("utf-8").partition("## Exceptions")[2], re.M
    )
    return {
        name: message
        for names, why in rows
        for name in re.findall(r"`(.+?)`", names)
        for mention, message in REASONS.items()
        if mention in why
    }


def resolve(file):
    translation = Translation(parse(Source("test", f'source("{file}") as it')), {}, [apache_jar()])
    functions = translation.modules.imported(
        translation.modules.main, translation.modules.main.script.imports["it"]
    )
    return [translation.find("", f"it::{name}") for name in functions.script.functions]


def test_the_whole_library_is_there():
    assert (sum("/builtin/" in file for file in FILES), sum("/nn/" in file for file in FILES)) == (199, 97)


def test_only_the_documented_files_do_not_resolve():
    expected, refused = documented_exceptions(), {}
    for file in FILES:
        try:
            resolve(file)
        except Error as error:
            refused[file.removeprefix("scripts/").removeprefix("builtin/").removesuffix(".dml")] = (
                error.message
            )
    assert sorted(refused) == sorted(expected)
    assert {name: message for name, message in refused.items() if expected[name] not in message} == {}


@pytest.mark.parametrize("name", ["bandit", "sliceLineExtract"])
def test_a_stray_character_is_forgiven_only_in_a_library(name):
    with zipfile.ZipFile(apache_jar()) as jar:
        source = Source(name, jar.read(f"scripts/builtin/{name}.dml").decode())
    assert f"m_{name}" in parse(source, forgiving=True).functions
    with pytest.raises(Error, match=r"`[;.]`"):
        parse(source)


@pytest.mark.parametrize(
    ("script", "printed"),
    [
        ('[X, mode] = imputeByMode(matrix("2 NaN 1 2", 4, 1)); print(sum(X))', "7.0"),
        ("print(sum((matrix(NaN, 1, 1) < 1) == 0))", "1.0"),
        ("print(sigmoid(0) + ' ' + sum(sigmoid(matrix(0, 2, 2))))", "0.5 2.0"),
    ],
    ids=["a negated comparison drops NaN in the library", "but not in a script", "scalar and matrix forms"],
)
def test_what_the_library_counts_on(script, printed):
    assert run_command("--path", apache_jar(), "-s", script) == (0, printed + "\n", "")
