"""Matrices and frames in partitions, and the operators on them, over Dask or Spark.

engine, dask_engine, spark_engine   run a batch of pure tasks, and hold what they keep
connection, scratch                 start and stop them, and leave nothing behind
storage, blocks, cluster            where a block lives, and how tasks get at it
grid, partitioned                   a large value as a grid of blocks
axes, tiling, blockwise             any graph of cellwise work, aggregates and products, on a grid
job, forms/                         the other operators
choice, dispatch, forecast          which of these runs a step, and what `-explain` says of it
"""
