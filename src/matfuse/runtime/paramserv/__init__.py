"""`paramserv`: training one model on several workers, each with its own rows of the data."""
