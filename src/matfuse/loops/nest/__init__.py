"""A whole nest of loops, over numbers and matrices, as one function of the loop IR.

The function can stop at any statement and go on after it. A statement that it cannot run, or whose checks
fail, has changed nothing yet. The interpreter runs that statement instead, and so raises every error.
"""
