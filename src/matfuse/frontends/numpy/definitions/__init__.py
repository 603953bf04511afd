"""NumPy's functions, each in terms of primitives or of the others."""
