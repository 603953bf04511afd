"""Biases: a map of a batch of images with one number for each channel."""

from functools import partial
from typing import Any

from matfuse.ir import Facts
from matfuse.ops.composite import Interpreter, evaluate, expansion
from matfuse.ops.core.arithmetic import ADD, MULTIPLY
from matfuse.ops.core.map import Cellwise
from matfuse.ops.core.reshape import RESHAPE
from matfuse.ops.core.view import BROADCAST
from matfuse.ops.definition import operator
from matfuse.ops.library.nn.channels import check_channels
from matfuse.values import Dense, Matrix


def _by_channel(op: Cellwise, apply: Interpreter, X: Any, bias: Any) -> Any:
    channels, cols = bias.shape[0], X.shape[1]
    return apply(op, X, apply(RESHAPE, apply(BROADCAST, bias, channels, cols // channels), 1, cols))


def _bias_facts(name: str, op: Cellwise, X: Facts, bias: Facts) -> Facts:
    check_channels(name, X, bias)
    return op.facts(X, Facts.matrix(1, X.cols))


@operator(
    "bias_add", facts=partial(_bias_facts, "bias_add", ADD), expand=expansion(partial(_by_channel, ADD))
)
def BIAS_ADD(X: Matrix, bias: Dense) -> Matrix:
    """Each channel of each image plus its cell of the column `bias`."""
    result: Matrix = _by_channel(ADD, evaluate, X, bias)
    return result


@operator(
    "bias_multiply",
    facts=partial(_bias_facts, "bias_multiply", MULTIPLY),
    expand=expansion(partial(_by_channel, MULTIPLY)),
)
def BIAS_MULTIPLY(X: Matrix, bias: Dense) -> Matrix:
    """Each channel of each image times its cell of the column `bias`."""
    result: Matrix = _by_channel(MULTIPLY, evaluate, X, bias)
    return result
