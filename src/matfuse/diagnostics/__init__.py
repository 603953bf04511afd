"""Explanations, statistics and pictures of what the compiler and the runtime did."""
