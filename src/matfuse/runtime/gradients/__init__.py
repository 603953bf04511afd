"""The gradient of a DML function.

unrolling   runs the function on nodes, so that its calls, branches and loops leave one graph to differentiate
recording   makes those nodes, and finds the values that Python needs on the way
lists       takes lists apart while recording, so that no rule need know them
calls       runs that graph, and keeps it for later calls where that is sound
"""
