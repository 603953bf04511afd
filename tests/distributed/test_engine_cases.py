"""The conformance cases, with every operator that can on workers."""

import pytest
from cases import case_id, cases_in, check_case
from clusters import inline_cluster

FOLDERS = cases_in("matrix", "rewrites", "random", "io")
WITHOUT_DISTRIBUTED_WORK = {"io/scalars", "matrix/distribution_functions"}


@pytest.mark.parametrize("case", FOLDERS, ids=case_id)
def test_case_on_an_engine(cluster, case, tmp_path):
    before = cluster.metrics.tasks
    check_case(case, ["-exec", cluster.engine.name], tmp_path)
    assert cluster.metrics.tasks > before or case_id(case) in WITHOUT_DISTRIBUTED_WORK


@pytest.mark.parametrize("case", cases_in("io", "frames", "ordinary_files"), ids=case_id)
def test_case_in_blocks_of_a_few_cells(case, tmp_path):
    """Cases are so small that their blocks would otherwise travel inside the tasks."""
    size = "40KB" if "binary" in case.stem else "256"
    with inline_cluster(tmp_path):
        check_case(case, ["-exec", "dask", "--block-size", size], tmp_path)
