"""Moments, order statistics and distributions."""
