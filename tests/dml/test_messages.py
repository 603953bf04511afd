"""A mistake is reported where it is, with its cause."""

import pytest
from support import LEVELS, run_dml

from matfuse.frontends.dml import translate
from matfuse.support.errors import Error

HALVE = "halve = function(double x) return (double y) { y = x / 2 }\n"

BEFORE_RUNNING = [
    ("a = 1 +", "1:8", "the script ends"),
    ("a = (1 + 2\nb = 3", "2:1", "expected `)`, not `b`"),
    ("if (TRUE) {\n a = 1", "2:7", "for the `{` on line 1"),
    ('a = "abc', "1:5", "string is never closed"),
    ("a = 1 /* b", "1:7", "comment is never closed"),
    (r'a = "\d"', "1:5", r"unknown escape `\d`"),
    ("a = TRUE && FALSE", "1:10", "write `&`"),
    ("a = 1\na -= 1", "2:3", "x = x - y"),
    ("a = 1\u00a0+ \u200b2", "1:9", "U+200B"),
    ("a = 99999999999999999999", "1:5", "64 bits"),
    ("a = 1; if (a = 1) a = 2", "1:14", "compare with `==`"),
    ("a = 1; if (a<-1) a = 2", "1:13", "write `< -`"),
    ("X = seq(1, 2); y = t(X)[1, 1]", "1:24", "only a name can be indexed"),
    ("X = seq(1, 2); print(t(X)[1, 1])", "1:26", "only a name can be indexed"),
    ("while (TRUE) { break }", "1:16", "no `break`"),
    ("X = seq(1, 2); sum(X)", "1:16", "the result of `sum` is not used"),
    ("a = print(1)", "1:5", "gives no result"),
    ("pi = 3", "1:1", "is a constant"),
    ("v = seq(1, 2); for (i in v) print(i)", "1:26", "1:nrow(v)"),
    ("total = 1; print(totl)", "1:18", "did you mean `total`?"),
    ("a = true", "1:5", "DML writes `TRUE`"),
    ("a = rowsums(1)", "1:5", "did you mean `rowSums`?"),
    ("a = kmaens(1)", "1:5", "did you mean `kmeans`?"),
    ("a = rand(row=2, cols=2)", "1:5", "did you mean `rows`?"),
    ("a = list(1, b=2)", "1:5", "for all of its elements"),
    ("a = ns::f(1)", "1:5", "no namespace `ns`"),
    ("a = 1\nf = function() { print(a) }", "2:24", "`a` is used before"),
    ("f = function() return (int r) { }", "1:28", "never assigns its result `r`"),
    ("f = function(X) { }", "1:14", "`X` is not a type"),
    ("f = function(int a, int a) { }", "1:25", "declared twice"),
    ("f = function() { return (1) }", "1:18", "`return (...)` heading"),
    ("if (TRUE) { f = function() { } }", "1:13", "top level"),
    (HALVE + HALVE, "2:1", "already defined, on line 1"),
    (HALVE + "[a, b] = halve(1)", "2:10", "gives 1 result(s), not 2"),
    (HALVE + "a = halve()", "2:5", "needs the argument `x`"),
    (HALVE + "a = halve(x=1, 2)", "2:5", "at most 1 argument"),
    (HALVE + "a = halve(x=1, x=2)", "2:5", "given twice"),
    ("a = ifdef(1, 2)", "1:5", "takes a script argument"),
    ("a = $2", "1:5", "-args with 2 value(s)"),
    ('f = externalFunction() implemented in (classname="A")', "1:5", "DML `function`"),
    ("a = transform(target=1)", "1:5", "transformencode"),
    ("if (FALSE) a = federated(1)", "1:16", "no federated execution"),
]

WHILE_RUNNING = [
    ("if (FALSE) a = 1\nprint(a)", "2:7", "`a` has no value here"),
    (
        "f = function(int x) return (int r) { if (x > 1) r = 1 }\nprint(f(1))",
        "1:1",
        "did not assign its result",
    ),
    (HALVE + "a = halve(seq(1, 2))", "1:25", "in halve, called at <script>:2:5"),
    (HALVE + "a = eval('halv', 1)", "2:5", "did you mean `halve`?"),
    (HALVE + "a = eval('halve', list(y=1))", "2:5", "no parameter `y`"),
    (HALVE + "a = eval('halve', seq(1, 2))", "1:25", "in halve, called at <script>:2:5"),
    ("parfor (j in 2:-9223372036854775807) print(j)", "1:1", "64 bits"),
    ("print(sum(matrix('1 2', rows=3, cols=1e300)))", "1:11", "too large for a 64-bit int"),
    ("print(sum(rand(rows=5, cols=1, sparsity=matrix(NaN, 1, 1), seed=1)))", "1:11", "from 0 to 1"),
    ("a = eval(3)", "1:5", "must be a string"),
    ("a = seq(1, 2) + seq(1, 3)\na = 1\nprint(a)", "1:15", "2 x 1"),
]


@pytest.mark.parametrize(("script", "place", "words"), BEFORE_RUNNING)
def test_refused_before_running(script, place, words):
    with pytest.raises(Error) as caught:
        translate(script)
    assert str(caught.value).startswith(f"<script>:{place}: error: ")
    assert words in str(caught.value)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(("script", "place", "words"), WHILE_RUNNING)
def test_fails_where_it_is_reached(script, place, words, level):
    translate(script)
    with pytest.raises(Error) as caught:
        run_dml(script, level)
    assert str(caught.value).startswith(f"<script>:{place}: error: ")
    assert words in str(caught.value)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    ("use", "words"), [('F[, "city"]', "must be a number, not a string"), ("colMeans(F)", "hint: as.matrix")]
)
def test_a_frame_used_as_in_other_languages(use, words, level):
    with pytest.raises(Error, match=words):
        run_dml(f"F = as.frame(seq(1, 2)); print({use})", level)


def test_eval_says_that_it_cannot_call_an_operator():
    with pytest.raises(Error, match="`sum` is a native operator"):
        run_dml("print(eval('sum', seq(1, 3)))")


def test_translating_does_not_build_a_vast_string():
    script = "s = 'ab'; " + "s = s + s; " * 20 + "print(s)"
    (block,) = translate(script).body
    assert max(len(node.value or "") for node in block.graph.nodes) <= 1 << 16
