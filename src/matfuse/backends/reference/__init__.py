"""Running steps through their operators' NumPy and SciPy references."""
