import io
import runpy
from pathlib import Path

import numpy as np
from support import dml_values

from matfuse.cli import main
from matfuse.diagnostics.explain import Explainer

INPUTS = {"A": np.ones((300, 300)), "x": np.ones((300, 1))}


def explained(text, dot=False):
    stream = io.StringIO()
    dml_values(text, INPUTS, ["R"], observer=Explainer(stream, dot))
    return stream.getvalue()


def test_shows_both_forms_the_rule_with_its_line_and_the_savings():
    text = explained("n = 1\nR = t(A) %*% A %*% x")
    assert "before:\n    R = (t(A) %*% A) %*% x\n" in text
    assert "after:\n    R = t(A) %*% (A %*% x)\n" in text
    assert "reorder products and sums at <script>:2: R = t(A) %*% A %*% x\n" in text
    assert "memory 1.44 MB -> 725 KB" in text


def test_names_what_is_hoisted():
    assert "once for the whole loop:\n    exp(A)" in explained("R = x; for (i in 1:9) R = tanh(exp(A) %*% R)")


def test_script_text_stays_text_in_a_drawing():
    drawing = explained(r"""R = A + 1; print('"]; evil [label="\\N &lt;' + sum(R))""", dot=True)
    assert drawing.startswith("digraph plan {") and "input0 -> step0;" in drawing
    (line,) = [line for line in drawing.splitlines() if "evil" in line]
    assert line.replace("\\\\", "").replace('\\"', "").count('"') == 2
    assert "&amp;lt;" in line


def test_page_of_rewrites_is_current():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "rewrite_docs.py"))
    assert tool["PAGE"].read_text("utf-8") == tool["page"](), "run python tools/rewrite_docs.py"


def test_a_growing_matrix_does_not_flood_the_output():
    grows = "R = t(x)\nfor (i in 1:{})\n  R = rbind(R, A[i, ])\nR = R %*% x"
    text = explained(grows.format(40))
    assert text.count("plan:") == explained(grows.format(20)).count("plan:")
    assert text.count("line 3: its sizes keep changing") == 1
    assert "line 4 ==" in text


def test_the_command_draws_plans_for_graphviz(capsys):
    assert main(["-explain", "dot", "-s", "X = rand(rows=9, cols=9); print(sum(X %*% X))"]) == 0
    assert "digraph" in "".join(capsys.readouterr())
