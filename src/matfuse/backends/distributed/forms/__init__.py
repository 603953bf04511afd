"""The distributed forms of the operators that `blockwise` cannot express."""
