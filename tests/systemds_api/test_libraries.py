"""Algorithms, layers and the tutorials' data."""

import gzip
import inspect
import zipfile

import numpy as np
import pytest

from matfuse import library
from matfuse.systemds.examples.tutorials import adult, downloads, mnist
from matfuse.systemds.operator import Frame, List, Scalar, algorithm
from matfuse.systemds.operator.nn.affine import Affine
from matfuse.systemds.operator.nn.layer import Layer
from matfuse.systemds.operator.nn.relu import ReLU
from matfuse.systemds.operator.nn.sequential import Sequential

A = np.array([[1.0, -2], [3, 4], [-5, 0.5]])


def imported(statement):
    exec(statement.replace("from ", "from matfuse.systemds.operator."), names := {})
    return names


def test_the_installed_jar_serves_with_no_settings(sds):
    X = sds.from_numpy(A)
    assert "SystemDS.jar" in algorithm.lm.__doc__
    assert str(inspect.signature(algorithm.outlierByIQR)).startswith("(X, k, max_iterations, ")
    kinds = algorithm.getAccuracy(X, X), algorithm.frameSort(X.to_frame(), X), algorithm.ffTrain(X, X, "", "")
    assert [type(node) for node in kinds] == [Scalar, Frame, List]


def test_an_algorithm_has_a_module_of_its_own():
    assert imported("from algorithm.builtin.scale import scale")["scale"] is algorithm.scale
    assert imported("from algorithm.builtin import solve")["solve"].solve is algorithm.solve


def test_without_systemds_our_library_serves(sds, without_systemds):
    everything = imported("from algorithm import *")
    assert everything.keys() - {"__builtins__"} == {"cov", "solve", *library.names()} == set(dir(algorithm))
    assert str(library.FOLDER) in algorithm.winsorize.__doc__
    assert list(inspect.signature(algorithm.winsorize).parameters)[:2] == ["X", "verbose"]
    assert not hasattr(algorithm, "xgboost")
    for statement in "from algorithm import xgboost", "from algorithm.builtin.xgboost import xgboost":
        with pytest.raises(ImportError, match=r"no algorithm `xgboost`.*pip install systemds"):
            imported(statement)


@pytest.mark.parametrize(("variable", "folder"), [("MATFUSE_PATH", ""), ("SYSTEMDS_ROOT", "scripts/builtin")])
def test_the_users_path_comes_first(sds, tmp_path, monkeypatch, variable, folder):
    (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    (tmp_path / folder / "lm.dml").write_text("m_lm = function(int n) return (int m) { m = -n }")
    monkeypatch.setenv(variable, str(tmp_path))
    assert algorithm.lm(sds.scalar(3)).compute() == -3


def test_mistakes_in_a_call_are_explained(sds):
    with pytest.raises(ImportError, match="did you mean `kmeans`"):
        imported("from algorithm import kmaens")
    with pytest.raises(TypeError, match=r"'k'; it is pca\(X, K=2"):
        algorithm.pca(sds.from_numpy(A), k=1)
    with pytest.raises(TypeError, match="from_numpy"):
        algorithm.pca(A)


@pytest.mark.parametrize("has_gone_forward", [False, True])
def test_a_networks_gradient_is_that_of_its_result(sds, has_gone_forward):
    first, last = Affine(sds, 2, 5, seed=1), Affine(sds, 5, 1, seed=2)
    network, X = Sequential([first, ReLU(sds)], last), sds.from_numpy(A)
    network.forward(X if has_gone_forward else X * -1)
    W, V = first.weight.compute(), last.weight.compute()
    gradient = network.backward(sds.full((3, 1), 1), X).compute()
    assert np.allclose(gradient, ((A @ W > 0) * V.T) @ W.T)


def test_a_network_is_a_list_of_layers_that_users_may_define(sds):
    class Shift(Layer):
        def __init__(self, amount):
            super().__init__()
            self.amount = amount

        def _instance_forward(self, X):
            return X + self.amount

    network = Sequential(Shift(1), Shift(2), Shift(4))
    network.push(Shift(8))
    network[0] = Shift(16)
    del network[1]
    assert network.pop().amount == 8 and [layer.amount for layer in reversed(network)] == [4, 16]
    assert network.forward(sds.scalar(0)).compute() == 20
    for missing in network[0].backward, Shift.forward:
        with pytest.raises(NotImplementedError):
            missing(None)


def test_a_layer_can_name_one_of_apaches_files(sds):
    class Tanh(Layer):
        def _instance_forward(self, X):
            return self._source.forward(X)

    assert np.allclose(Tanh(sds, "tanh.dml").forward(sds.from_numpy(A)).compute(), np.tanh(A))


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder that stands in for the web site."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(downloads, "SITE", (tmp_path / "site").as_uri())
    for name in "mnist", "adult":
        (tmp_path / "site" / name).mkdir(parents=True)
    return tmp_path / "site"


def test_digits_are_downloaded_once(site):
    images = np.arange(12, dtype=np.uint8).reshape(2, 3, 2)
    remote = site / "mnist/t10k-images-idx3-ubyte.gz"
    remote.write_bytes(
        gzip.compress(bytes([0, 0, 8, 3]) + np.array(images.shape, ">u4").tobytes() + bytes(images))
    )
    assert np.array_equal(mnist.DataManager().get_test_data(), images)
    remote.unlink()
    assert np.array_equal(mnist.DataManager().get_test_data(), images)


def test_the_census_comes_as_nodes_and_as_tables(site, sds):
    header = ",".join([*"abcdefghijklmn", "income"])
    with zipfile.ZipFile(site / "adult/data.zip", "w") as archive:
        archive.writestr("train_data.csv", f"{header}\n{'1, ' * 14}low\n{'2, ' * 14}high\n")
        archive.writestr("test_data.csv", f"{header}\n{'2, ' * 14}high\n")
        archive.writestr("jspec.json", '{"dummycode": ["a"]}')
    data = adult.DataManager()
    X, Y, _, test_labels = data.get_preprocessed_dataset(sds)
    assert X.transform_encode(data.get_jspec(sds))[0].compute().shape == (2, 15)
    assert Y.compute()["income"].tolist() == ["low", "high"] and test_labels.nRow().compute() == 1
    assert data.get_train_data_pandas().shape == (2, 14) and list(data.get_test_labels_pandas()) == ["income"]
