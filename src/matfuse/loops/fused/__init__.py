"""A fused step as loops: its tile program, that program's phases and tiles, and their loop IR."""
