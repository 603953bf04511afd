"""What runs a plan: NumPy and SciPy, machine code on this machine's threads, or Dask and Spark."""
