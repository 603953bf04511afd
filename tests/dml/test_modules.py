"""Which function a name finds."""

import pickle
import zipfile

import pytest
from cases import run_command

from matfuse.frontends.dml import translate


def says(name, text, body=""):
    return f'{name} = function() return (string s) {{ s = "{text}" {body} }}\n'


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MATFUSE_PATH", raising=False)

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    return write


def test_lookup_order(write):
    write("lib/lm.dml", says("m_lm", "path"))
    write("lib/abs.dml", says("m_abs", "path"))
    assert run_command("--path", "lib", "-s", "print(lm()) print(abs(-1.5))").out == "path\n1.5\n"
    own = says("lm", "own") + says("abs", "own")
    assert run_command("--path", "lib", "-s", own + "print(lm() + abs())").out == "ownown\n"


def test_the_flag_comes_before_the_variable(write, monkeypatch):
    write("a/f.dml", says("f", "a"))
    write("b/f.dml", says("f", "b"))
    write("b/g.dml", says("s_g", "b"))
    monkeypatch.setenv("MATFUSE_PATH", "b")
    assert run_command("--path", "a", "-s", "print(f() + g())").out == "ab\n"


def test_our_library_keeps_to_its_own_functions(write):
    write("lib/lmDS.dml", says("m_lmDS", "path"))
    script = "X = seq(1, 3); print(round(sum(lm(X=X, y=2 * X, verbose=FALSE))))"
    assert run_command("--path", "lib", "-s", script).out == "2.0\n"


@pytest.mark.parametrize("packed", [False, True], ids=["checkout", "jar"])
def test_apache_layout(write, packed):
    files = {
        "scripts/builtin/f.dml": 'source("scripts/nn/a.dml") as a\n' + says("m_f", "f", "+ a::g()"),
        "scripts/builtin/broken.dml": "never parsed, since nothing calls it",
        "scripts/nn/a.dml": 'source("nn/absent.dml") as unused\n' + says("g", "g"),
    }
    with zipfile.ZipFile("lib.jar", "w") as jar:
        for name, text in files.items():
            write(f"lib/{name}", text)
            jar.writestr(name, text)
    script = 'source("nn/a.dml") as layer; print(f() + layer::g())'
    assert run_command("--path", "lib.jar" if packed else "lib", "-s", script).out == "fgg\n"


def test_scalar_and_matrix_forms(write):
    write(
        "lib/f.dml",
        'm_f = function(matrix[double] X) return (string s) { s = "matrix" }\n'
        's_f = function(double x) return (string s) { s = "scalar" }',
    )
    assert run_command("--path", "lib", "-s", "print(f(1) + f(seq(1, 2)))").out == "scalarmatrix\n"


def test_a_librarys_dependent_parfor_runs_in_order(write):
    body = "R = matrix(1, 99, 1); parfor (i in 2:99) R[i, 1] = R[i - 1, 1] + 1"
    write("lib/f.dml", f"m_f = function() return (matrix[double] R) {{ {body} }}")
    assert run_command("--path", "lib", "-s", "print(max(f()))").out == "99.0\n"


@pytest.mark.parametrize(("folder", "printed"), [("lib/scripts/builtin", "0.0 5.0\n"), ("lib", "NaN NaN\n")])
def test_only_apaches_files_round_nan_to_zero(write, folder, printed):
    body = 's = round(x) + " " + sum(round(matrix("2.4 NaN 2.5", 3, 1)))'
    write(f"{folder}/f.dml", f"m_f = function(double x) return (string s) {{ {body} }}")
    assert run_command("--path", "lib", "-s", "print(f(NaN))").out == printed


def test_apaches_named_lists_have_the_order_that_systemds_prints(write):
    body = "L = list(X=1, y=2, icpt=3, reg=4, tol=5, maxi=6, verbose=7); print(L)"
    write("lib/builtin/f.dml", f"m_f = function() {{ {body} }}")
    assert "[5, 4, 6, 1, 2, 3, 7]" in run_command("--path", "lib", "-s", "f()").out


def test_files_may_import_each_other(write):
    write("a.dml", 'source("b.dml") as b\n' + says("f", "f", "+ b::g()") + says("h", "h"))
    write("b.dml", 'source("a.dml") as a\n' + says("g", "g", "+ a::h()"))
    assert run_command("-s", 'source("a.dml") as a; print(a::f())').out == "fgh\n"


def test_a_library_function_can_eval_the_scripts_own(write):
    write("lib/run.dml", "run = function(string f) return (matrix[double] R) { R = eval(f, 2) }")
    script = "twice = function(int x) return (int y) { y = 2 * x } print(sum(run('twice')))"
    assert run_command("--path", "lib", "-s", script).out == "4.0\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--path", "nowhere", "-s", "a = f()"], "nowhere, on the search path, does not exist"),
        (["--path", "sub/m.dml", "-s", "a = f()"], "no folder or readable jar"),
        (["sub/main.dml"], "start from the working directory"),
        (["-s", 'source("nn/layers/relu.dml") as relu'], "give SystemDS.jar"),
        (["-s", 'source("sub/m.dml") as m; a = m::fram()'], "did you mean `frame`?"),
        (["-s", 'source("sub/m.dml") as m\na = m::frame()'], "in m::frame, called at <script>:2:5"),
    ],
)
def test_what_cannot_be_found(write, words, message):
    write("sub/m.dml", says("frame", "", "+ undefined"))
    write("sub/main.dml", 'source("m.dml") as m')
    status, _, err = run_command(*words)
    assert status == 1
    assert message in err


def test_a_program_can_find_functions_in_another_process():
    program = pickle.loads(pickle.dumps(translate("a = eval('mse', 1, 2)")))
    assert program.functions[program.find("", "mse")].name == "mse"


def test_a_folder_brings_the_jar_that_is_in_it(write):
    write("package/own.dml", says("own", "folder"))
    with zipfile.ZipFile("package/SystemDS.jar", "w") as jar:
        jar.writestr("scripts/builtin/f.dml", says("m_f", "jar"))
    assert run_command("--path", "package", "-s", "print(own() + f())").out == "folderjar\n"


def test_a_similar_name_does_not_hide_apaches_library(write):
    complaint = run_command("-s", "x = imputeByMeanApply(1, 2)").err
    assert "did you mean `imputeByMean`?" in complaint
    assert "SystemDS.jar" in complaint


def test_a_script_named_without_its_extension(write):
    write("fit.dml", "print(1)")
    assert "did you mean `fit.dml`?" in run_command("fit").err


def test_help_describes_the_function_that_a_script_would_get(write):
    write("lib/lm.dml", "# Licensed to all.\n\n# Says where it is.\n" + says("m_lm", "path"))
    shown = run_command("help", "lm", "--path", "lib").out
    assert shown == "m_lm = function() return (string s)\n\nSays where it is.\n\nFrom lib/lm.dml\n"
    assert run_command("help", "lm").out.startswith("lm(Matrix")
    assert "SystemDS.jar" in run_command("help", "mice").err
