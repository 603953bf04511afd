"""The part of Java that `map` takes: a lambda whose body is one expression.

`parser` reads the text into a typed `tree`, with Java's rules for `conversions`, `operators` and overloads
(`members`). `library` holds the classes that may be named. A tree runs as nested closures, one value at a
time, or on a whole column through `kernels`. No text is ever run as Python.
"""
