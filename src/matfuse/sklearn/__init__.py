"""scikit-learn's estimators, fitted by matfuse's library. Import them from here in place of `sklearn`.

Each has its namesake's parameters, defaults and fitted attributes. A setting that the library lacks is
refused by name. X may also be a Dask array, which stays on the workers.
"""

from importlib.util import find_spec as _find_spec

if _find_spec("sklearn") is None:
    raise ModuleNotFoundError(
        "matfuse.sklearn needs scikit-learn: install matfuse with its `sklearn` extra", name="sklearn"
    )

from matfuse.sklearn._als import ALS
from matfuse.sklearn._dbscan import DBSCAN
from matfuse.sklearn._forests import RandomForestClassifier, RandomForestRegressor
from matfuse.sklearn._kmeans import KMeans
from matfuse.sklearn._linear_classifiers import LinearSVC, LogisticRegression
from matfuse.sklearn._linear_regressors import Lasso, LinearRegression, PoissonRegressor, Ridge
from matfuse.sklearn._mixture import GaussianMixture
from matfuse.sklearn._nmf import NMF
from matfuse.sklearn._pca import PCA

__all__ = [
    "ALS",
    "DBSCAN",
    "NMF",
    "PCA",
    "GaussianMixture",
    "KMeans",
    "Lasso",
    "LinearRegression",
    "LinearSVC",
    "LogisticRegression",
    "PoissonRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "Ridge",
]
