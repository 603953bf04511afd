"""The loop generator: one kernel for any recipe, which takes a tile of rows through its phases in cache."""
