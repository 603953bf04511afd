"""Compiled, threaded versions of single operators that fusion cannot hold.

Each gives its reference's result, whatever the target and the number of threads.
"""
