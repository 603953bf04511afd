"""What each annotation accepts, and how the value then arrives."""

import pickle

import numpy as np
import pytest

from matfuse.ir import Facts
from matfuse.ops.core.primitive import Primitive
from matfuse.ops.definition import Builtin, operator
from matfuse.ops.signature import Parameter, facts_of, promised_by
from matfuse.support.errors import KindError
from matfuse.values import Dense, Matrix, Number, Scalar, Sparse, Tensor, Value

INTS, CUBE, SPARSE_INTS = (
    np.ones((2, 2), np.int64),
    np.ones((2, 2, 2)),
    Sparse.from_dense(np.eye(2, dtype=int)),
)


@pytest.mark.parametrize("value", [INTS, CUBE, SPARSE_INTS, np.ones((1, 1), np.float32)])
def test_only_tensor_takes_other_dtypes_and_ranks(value):
    for annotation in (Matrix, Dense, Matrix | Number, float):
        assert not Parameter.of("X", annotation).fits(facts_of(value), loosely=True)
    for annotation in (Tensor, Tensor | Scalar, Value):
        assert Parameter.of("X", annotation).fits(facts_of(value), loosely=False)
        assert Parameter.of("X", annotation).convert(value) is value


def test_a_postponed_annotation_is_refused_with_the_cause():
    with pytest.raises(TypeError, match="must not postpone its annotations"):
        Parameter.of("X", "Matrix")


def test_the_refusal_names_the_dtype():
    @operator()
    def halve(X: Matrix) -> Matrix:
        return X / 2

    with pytest.raises(KindError, match="must be a matrix of float64, not a matrix of int64"):
        halve.reference(INTS)


@pytest.mark.parametrize(
    ("annotation", "given", "arrives"),
    [
        (int, np.int64(2**62 + 1), 2**62 + 1),
        (int | None, np.float32(2.5), 2),
        (int, True, 1),
        (float, np.uint8(3), 3.0),
        (float, np.ones((1, 1)), 1.0),
        (bool, np.bool_(True), True),
        (Scalar, np.int32(3), 3),
        (Number, np.int32(3), np.int32(3)),
        (Number, np.complex64(1j), np.complex64(1j)),
        (Number, 3, 3),
        (Tensor | Scalar, np.complex128(1j), np.complex128(1j)),
    ],
)
def test_how_numbers_arrive(annotation, given, arrives):
    parameter = Parameter.of("x", annotation)
    assert parameter.fits(facts_of(given), loosely=True)
    assert (type(parameter.convert(given)), parameter.convert(given)) == (type(arrives), arrives)


def test_a_complex_number_is_not_a_double():
    assert not Parameter.of("x", float).fits(facts_of(np.complex128(1j)), loosely=True)


def test_only_dense_densifies():
    annotations = (Dense, Dense | None, Matrix, Tensor, Value, int)
    assert [Parameter.of("X", each).densifies for each in annotations] == [True, True] + [False] * 4


def test_what_return_annotations_promise():
    assert promised_by(tuple[Dense, int]) == Facts.several(Facts.matrix(), Facts.scalar(int))
    assert promised_by(Matrix) == Facts.matrix(sparse=None)
    assert promised_by(Tensor) == promised_by(Value) == Facts()


class Shift(Primitive):
    def __init__(self, by):
        self.name = f"shift {by}"


def test_a_primitive_is_a_builtin_that_pickles_by_its_arguments():
    assert isinstance(Shift(2), Builtin)
    assert pickle.loads(pickle.dumps(Shift(2))) is Shift(2) is not Shift(3)
