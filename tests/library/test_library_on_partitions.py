import pytest
from clusters import cells_of, inline_cluster
from numpy.testing import assert_allclose
from support import dml_values

DATA = """
X = rand(rows=200, cols=3, seed=1)
S = rand(rows=60, cols=60, sparsity=0.1, min=1, max=2, seed=2)
y = rowSums(X)
c = 1 + (y > 1.5)
"""

# Every operator becomes tasks, so each algorithm gets only as many iterations as reach all of its loop.
CALLS = [
    "scale(X)",
    "dist(X)",
    "imputeByMode(replace(target=round(3 * X), pattern=0, replacement=NaN))",
    "imputeByMedian(replace(target=round(99 * X), pattern=7, replacement=NaN), matrix('1 0 0', 1, 3))",
    "univar(cbind(X, c), matrix('1 1 1 2', 1, 4))",
    "naiveBayes(D=X, C=c, verbose=FALSE)",
    "lmCG(X=X, y=y, icpt=1, maxi=2)",
    "lasso(X=X, y=y, maxi=2)",
    "glm(X=X, Y=y, vpow=1.0, icpt=1, moi=1, mii=1)",
    "multiLogReg(X=X, Y=c + (y > 2), maxi=1, maxii=1)",
    "l2svm(X=X, Y=c, maxIterations=2, maxii=1)",
    "kmeans(X=X, k=2, runs=1, max_iter=2, avg_sample_size_per_centroid=100, seed=1)",
    'gmm(X=X, n_components=2, init_params="random", iter=1, seed=1)',
    "als(X=S, rank=1, maxi=1)",
    "pnmf(X=S, rnk=2, maxi=2, seed=1)",
    "gnmf(X=S, rnk=2, maxi=2, seed=1)",
    "pageRank(G=S, max_iter=2, seed=1)",
    "components(G=S, maxi=2)",
    "shortestPath(G=S, maxi=2, sourceNode=1)",
]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.partition("(")[0])
def test_partitions_give_the_local_answer(call):
    script = f"{DATA}\nmodel = {call}"
    here = dml_values(script, outputs=["model"], mode="singlenode")["model"]
    with inline_cluster():
        there = cells_of(dml_values(script, outputs=["model"], mode="dask")["model"])
    assert_allclose(there, cells_of(here), rtol=1e-8)
