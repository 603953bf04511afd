"""Only Apache's layer forgives channels that do not fit, and it warns. A conformance case has the numbers."""

from cases import apache_jar, run_command

START = """source("nn/layers/batch_norm2d.dml") as layer
g = seq(1, 3)
spread = function(matrix[double] X, matrix[double] g) return (double s) {
  [Y, a, b, c, d] = CALL
  s = sum(Y ^ 3)
}
"""
BY_THE_LAYER = 'layer::forward(X, g, g, 3, 1, 2, "train", g, g, 0.9, 0.01)'
DIRECTLY = 'batch_norm2d(X, g, g, g, g, "train", 0.01, 0.9)'


def outcome(call, expression):
    return run_command("--path", apache_jar(), "-s", START.replace("CALL", call) + f"print({expression})")


def test_the_layer_warns_where_the_operator_stops():
    uneven = "spread(matrix(seq(1, 14), 2, 7), g)"
    forgiven, refused = outcome(BY_THE_LAYER, uneven), outcome(DIRECTLY, uneven)
    assert forgiven.status == 0 and "parameters for 3 channels, and images of 7 cells" in forgiven.err
    assert refused.status == 1 and "cannot divide 7 columns among 3 channels" in refused.err


def test_with_channels_that_fit_the_layer_is_the_operator_and_has_its_gradient():
    gradient = "sum(grad(spread(matrix(seq(1, 12) ^ 2, 2, 6), g)) ^ 2)"
    assert outcome(BY_THE_LAYER, gradient) == (0, outcome(DIRECTLY, gradient).out, "")
