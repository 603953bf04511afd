"""Large matrix algebra under `fuse`, which goes through the tensor IR and so gains from its rewrites.

A *region* is a run of a function's steps that becomes one block of the IR.

mentions    which steps name a product or a solver
foresight   how long those of a first call are sure to take
survey      when a function is searched for regions, and whether they are worth keeping
stepping    an activation in which regions and Python take turns
tracing     from steps to a trace of what they read and compute
reads       the Python that is replayed before a region, as its guards, and after it
arrays      what NumPy would make of each call: the type, layout and aliases of its result
functions   the NumPy and SciPy functions that a region may hold
gradients   a call of a gradient, whose graph joins the region's
results     what is left in variables afterwards
checks      what must be finite for the IR's answer to be NumPy's
regions     pricing a trace, and running it
invariants  what a loop leaves unchanged

Only the first three are imported before a search begins.
"""
