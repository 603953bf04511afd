"""Preparing a loop nest for lowering: inlining calls, cutting blocks, and finding the types of variables."""
