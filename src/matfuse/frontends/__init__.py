"""Each language's meaning, said in the primitives of `ops.core`. Neither front end knows the other."""
