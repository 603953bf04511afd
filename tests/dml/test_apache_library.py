"""Every file of Apache's library parses, and its names resolve, but for those that the docs list."""

import re
import zipfile
from pathlib import Path

import pytest
from cases import apache_jar, assert_same_output, run_command

from matfuse.frontends.dml.parser import parse
from matfuse.frontends.dml.program import Translation
from matfuse.support.errors import Error, Source

DOCS = Path(__file__).parents[2] / "docs" / "apache-library.md"
CLEANING = Path(__file__).with_name("cleaning")

with zipfile.ZipFile(apache_jar()) as jar:
    FILES = [name for name in jar.namelist() if re.fullmatch(r"scripts/(builtin|nn)/.*\.dml", name)]


def documented_exceptions():
    sentence = re.search(r"(?s)The exceptions are (.*?), which import", DOCS.read_text("utf-8"))
    return re.findall(r"`(.+?)`", sentence[1])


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
    assert all("cannot find the file scripts/staging" in message for message in refused.values())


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


def test_a_cleaning_pipeline_is_found_fitted_and_applied(monkeypatch):
    """`search.out` is what SystemDS 3.4.0 printed last. The lines before hold times."""
    monkeypatch.chdir(CLEANING)
    status, out, err = run_command("--path", apache_jar(), "search.dml")
    assert status == 0, err
    assert_same_output(out.partition("RESULTS\n")[2], (CLEANING / "search.out").read_text("utf-8"))


def test_what_only_a_builtin_folder_may_count_on(tmp_path):
    folder = tmp_path / "builtin"
    folder.mkdir()
    (folder / "half.dml").write_text("m_half = function(Double x) return (Double y) { y = x / 2 }")
    (folder / "other.dml").write_text("twice = function(Double x) return (Double y) { y = 2 * x }")
    (folder / "quirks.dml").write_text("""
        m_half = function(Double x) return (Double y) { y = -x }
        f_quirks = function(Frame[Unknown] F, Boolean folds = 3) return (String s) {
          cell = as.scalar(F[1, 1])
          words = transformapply(F[1, 2], "UtilFunctions.cleanAndTokenizeRow")
          s = folds + " " + sum(rand(rows=1, cols=1, min=cell, max=cell)) + " " + sum(matrix(1, 1, 1) * cell)
          s = s + " " + sum(eval("half", 8)) + " " + sum(eval("twice", 8)) + " " + as.scalar(words[2, 1])
        }""")
    script = 'print(quirks(frame(["1.5", "Red  FOX"], rows=1, cols=2), 2))'
    assert run_command("--path", tmp_path, "-s", script) == (0, "2 1.5 0.0 -8.0 16.0 fox\n", "")
    assert "no function `twice`" in run_command("--path", tmp_path, "-s", 'x = eval("twice", 8)').err
