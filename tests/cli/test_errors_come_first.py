"""What `matfuse check` finds stops a run before it starts, unless the run may never get there."""

import pytest
from cases import run_command

import matfuse as mf

START = 'print("training"); c = sum(rand(rows=2, cols=2)) > 9; L = list(1, 2)\n'
WRONG = "M = abs(L)"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "rest",
    [
        WRONG,
        f"for (i in 1:3) print(i)\nif (c) stop('no')\n{WRONG}",
        f"if (2 > 1) {WRONG}",
        f"while (c) L = append(L, 3)\nfor (i in 1:3) L[1] = i\n{WRONG}",
        f"for (i in 1:as.integer(c)) {WRONG}",
        f"parfor (i in seq(1, 5, 2)) {WRONG}",
        f"i = 0; while (i < 3) {{ i = i + 1; {WRONG} }}",
        f"save = function(list[unknown] L) {{ {WRONG} }}\nsave(L)",
        "X = matrix(1, 3, 2); if (c) X = X + 1\nprint(sum(X %*% X))",
    ],
)
def test_an_error_that_is_sure_to_come(rest, capsys):
    found = run_command("check", "-s", START + rest)
    assert found.status == 1
    status, printed, complaint = run_command("-s", START + rest)
    assert (status, printed) == (1, "") and complaint in found.err
    with pytest.raises(mf.Error):
        mf.run(START + rest)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    "rest",
    [
        f"if (c) {WRONG}",
        f"if (1 > 2) {WRONG}",
        f"while (c) {WRONG}",
        f"for (i in seq(1, 0, 1)) {WRONG}",
        f"for (i in seq(1, as.integer(c), 1)) {WRONG}",
        f"for (i in 1:2) if (i == 3) {WRONG}",
        f"save = function(list[unknown] L) {{ {WRONG} }}\nif (c) save(L)",
        f"if (!c) L = 1\n{WRONG}",
        f"for (i in 1:2) L = length(L) * matrix(1, 2, 2)\n{WRONG}",
        f"for (L in 1:2) i = L\n{WRONG}",
        "X = matrix(1, 3, 2); for (i in 1:2) X = cbind(X[, 1], X[, 1:2])\nY = X %*% X",
    ],
)
def test_one_that_may_never_come_is_left_alone(rest):
    assert run_command("-s", START + rest) == (0, "training\n", "")


def test_a_script_that_stops_first_gives_its_own_message():
    status, printed, complaint = run_command("-s", f'{START}if (2 > 1) stop("usage: ...")\n{WRONG}')
    assert (status, printed, "usage: ..." in complaint) == (1, "training\n", True)
