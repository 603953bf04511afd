"""The loop IR, and lowering to it."""
