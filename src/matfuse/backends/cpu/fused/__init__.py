"""The loop generator: one kernel for any program, which takes a tile of rows through its phases in cache."""
