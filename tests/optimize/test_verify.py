"""The verifier refuses what a faulty pass could make."""

from dataclasses import replace

import pytest
from optimising import large_block

from matfuse.frontends.dml import translate
from matfuse.ir import Facts, Node
from matfuse.ir.verify import Malformed, verify_body, verify_graph, verify_rewrite


def test_wrong_shape():
    graph = large_block("R = A %*% x")
    product = graph.outputs["R"]
    with pytest.raises(Malformed, match="should be 3000 x 1"):
        verify_graph(replace(graph, outputs={"R": Node(product.op, product.inputs, Facts.matrix(1, 3000))}))
    with pytest.raises(Malformed, match="can only fail"):
        verify_graph(replace(graph, outputs={"R": Node(product.op, product.inputs[::-1], product.facts)}))
    with pytest.raises(Malformed, match="`R` was 3000 x 1"):
        verify_rewrite(graph, large_block("R = A * x"))


def test_effects_reordered_or_lost():
    graph = large_block("print(1); print(1)")
    with pytest.raises(Malformed, match="out of order"):
        verify_graph(replace(graph, effects=graph.effects[::-1]))
    with pytest.raises(Malformed, match="effects changed"):
        verify_rewrite(graph, replace(graph, effects=graph.effects[:1]))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"function": "g"}, "no function"),
        ({"arguments": {}}, "do not fit"),
        ({"results": ("a", "b")}, "fewer results"),
        ({"arguments": {"k": "elsewhere"}}, "nothing assigns"),
    ],
)
def test_call_that_does_not_resolve(change, complaint):
    program = translate("f = function(int k) return (int r) { r = k } a = f(n)", inputs=["n"])
    verify_body(program.body, program.functions, given=["n"])
    with pytest.raises(Malformed, match=complaint):
        verify_body((replace(program.body[0], **change),), program.functions, given=["n"])
