"""Steps of a Python function, evaluated against real values, as one native function. Start at `specialise`.

specialise, statements      control flow; and what one step does
values, kinds, entry        what is known of a value, and the guards that keep it true
context, code, merging      the state of a compilation; the loop IR with words that Python reads; joins
exits, state                handing the variables back to Python; and the memory of one run
calls, library              a call is folded, is a definition, or is made from machine code to NumPy
numbers, containers, objects, indexing, definitions     the meaning of Python's types, and NumPy's
cells, scans                formulas for one cell, and the loops over an array's cells

Machine code never raises an error and never runs the user's Python. Where either is needed, it exits with
the variables as they were before the step, and Python takes that step.
"""
