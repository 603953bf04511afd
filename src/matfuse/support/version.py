"""The release that this is. `matfuse.__version__` is its public name."""

VERSION = "0.5.0"
