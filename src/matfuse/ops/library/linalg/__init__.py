"""Solvers, factorisations and Fourier transforms."""
