"""Running a Python function under `fuse`: as plain Python at first, and as machine code where that pays.

engine          the twin that takes the user's function's place, and how each of its calls runs
calls, watches  timing a call, and a loop, as they run in Python
payback         what may be spent on compiling, and whether the result is faster
activation      one call, in which machine code and single Python steps take turns
variants        the compiled forms of each place in a function, and running one
algebra         large matrix algebra, which goes through the tensor IR instead
mode, report    what `strict` and `explain` change
"""
