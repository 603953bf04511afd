"""Operators on frames. Most are further definitions of names that matrices have too."""
