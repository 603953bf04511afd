"""Finding that work has been done before in the same run, and taking its result.

history     one run's digests of values, and its cache
results     which results are kept, and for how long
tally       totals by key
steps       reusing a step, or some of a fused step's outputs
parts       reusing the products of a joined matrix's parts
"""
