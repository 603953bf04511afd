"""The Python interface of Apache SystemDS, run by matfuse."""
