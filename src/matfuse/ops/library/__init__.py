"""The operators that stay calls: the compiler knows their facts and their work, but not how they index."""
