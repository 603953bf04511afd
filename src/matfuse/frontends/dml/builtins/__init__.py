"""The builtins that are only DML's spelling of primitives: they check its rules, and expand."""
