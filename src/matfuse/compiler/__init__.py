"""The driver: the stages that take a block to a function, its guards, and when compiling pays."""
