"""Gradients: one transform from recorded nodes to more of them, in reverse mode, ahead of the algebra.

It knows nothing of sparse losses. It writes each product with a sparse factor as it stands, and the algebra
and the planner then keep the work to the stored cells, as they do for a gradient that is written by hand.

reverse     the sweep from a result back to what it is differentiated by
activity    which nodes vary with those
patterns    which cells of a sparse node do
terms       the notation of the rules, and the zeros that must stay zeros
rules       how a rule is stated and found. That of a map is the `derivative` in its definition
primitives  the rules of the other primitives
kinks       smooth functions that are written with parts that are not
library     the rules of what stays a call, imported at the first need
"""

from matfuse.transforms.gradients.activity import Activity
from matfuse.transforms.gradients.reverse import gradients

__all__ = ["Activity", "gradients"]
