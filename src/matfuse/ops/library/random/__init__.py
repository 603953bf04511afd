"""Random matrices and samples."""
