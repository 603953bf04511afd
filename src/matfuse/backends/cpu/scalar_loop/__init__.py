"""A nest of loops over scalars and single cells as one native function.

The function can stop before any statement and start again after it. A statement that it cannot run, or whose
checks fail, has changed nothing yet. The interpreter runs that statement instead, and so raises every error.
"""
