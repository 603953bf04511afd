"""Helpers that programs written for SystemDS import."""
