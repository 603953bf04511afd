"""Matrices and frames in partitions, and the operators on them, over Dask or Spark.

engine, dask_engine, spark_engine   run a batch of pure tasks, and hold what they keep
connection, scratch                 start and stop them, and leave nothing behind
storage, blocks, cluster            where a block lives, and how tasks get at it
grid, partitioned                   a large value as a grid of blocks
axes, tiling, blockwise             any graph of operators with index maps, on a grid
job, forms/                         the operators that move cells, or need several passes
formula                             what a task computes
choice, dispatch, forecast          which of these runs a step, and what `-explain` says of it
"""
