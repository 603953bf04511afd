"""Python's own meaning: from a function's source to steps that each do one thing, and back to Python.

source      the syntax tree of a function, checked against its code
steps       the grammar of steps, and which variables are live at each
lowering    from the tree to steps
snippets    Python functions made from the tree: the one that replaces the user's, and one for any step
helpers     which of the functions that it calls are the user's own
"""
