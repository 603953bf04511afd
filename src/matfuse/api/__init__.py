"""The Python front door. Its public names are those that `matfuse` itself exports.

An `array.Array` wraps a tensor of the NumPy front end, and `recorders` hold the policies under which that
records. A `computation` runs what was recorded: for `lazy` arrays when asked, and for `tracing` at each call.
"""
