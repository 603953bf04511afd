import math
import pickle

from matfuse.ir import Builder, Facts, Graph
from matfuse.ir.text import graph_text
from matfuse.ops.core.arithmetic import ADD
from matfuse.support.errors import Source, Span


def plus(constant, times=1, facts=Facts(), span=None):  # noqa: B008
    build = Builder()
    build.span, node = span, build.variable("X", facts)
    for _ in range(times):
        node = build.add(ADD, node, build.literal(constant))
    return build.finish({"R": node})


def test_flat_graphs_are_equal_just_when_their_constants_are_the_same():
    constants = [1, 1.0, True, 0.0, -0.0, math.nan, "1"]
    flats = {plus(constant).flat() for constant in constants}
    assert len(flats) == len(constants)
    assert pickle.loads(pickle.dumps(flats)) == flats


def test_a_bare_graph_forgets_facts_and_spans_and_takes_new_facts():
    placed = plus(1.0, facts=Facts.matrix(2, 3), span=Span(Source("a.dml", "R = X + 1"), 1))
    assert placed.flat() != plus(1.0).flat() == placed.flat(bare=True)
    assert Graph.of(placed.flat(bare=True), {"X": Facts.matrix(4, 5)}).outputs["R"].shape == (4, 5)


def test_a_deep_graph_is_pickled_with_its_facts_and_spans():
    span = Span(Source("a.dml", "R = X + 1"), 1)
    graph = plus(1.0, 5000, Facts.matrix(2, 3), span)
    again = pickle.loads(pickle.dumps(graph))
    assert graph_text(again) == graph_text(graph)
    assert (again.outputs["R"].shape, again.spans[again.outputs["R"]]) == ((2, 3), span)
