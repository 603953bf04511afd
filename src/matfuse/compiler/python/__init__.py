"""Steps of a Python function, evaluated against real values, as one native function. Start at `specialise`.

specialise, walking, statements   loops; the rest of the control flow; and what one step does
lifting                           many turns of a loop at once
values, kinds, entry              what is known of a value, and the guards that keep it true
context, code, merging            the state of a compilation; the loop IR with words that Python reads;
                                  joins
exits, state, spares              handing the variables back to Python; and the memory of one run
expectations, foresight, work     the likely sizes, and from them the likely times
calls, library                    a call is folded, is a definition, or is made from machine code to NumPy
numbers, containers, objects,     the meaning of Python's types, and NumPy's
  indexing, definitions
cells, maps, formulas             what happens to one cell; and arrays that are still formulas
scans, folds, scatters,           the passes that compute them
  contractions
nests, runs, overlaps             a pass's loops and threads, its vectors, and whether it may write in place

Machine code never raises an error and never runs the user's Python. Where either is needed, it exits with
the variables as they were before the step, and Python takes that step.
"""
