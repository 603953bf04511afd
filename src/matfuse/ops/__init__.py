"""Every operator, defined once: signature, facts, cost, cell formula and NumPy/SciPy reference.

Importing a module of this package registers its operators; `lookup` imports those that a name needs.
"""
