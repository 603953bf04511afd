"""The MNIST digits of LeCun, Cortes and Burges."""

from __future__ import annotations

import gzip
from typing import Any

import numpy as np

from matfuse.systemds.examples.tutorials.downloads import downloaded


class DataManager:
    """Images are arrays of n x 28 x 28 bytes, and labels count from 0."""

    def get_train_data(self) -> Any:
        return _array("train-images-idx3-ubyte.gz", "train_data.gz")

    def get_train_labels(self) -> Any:
        return _array("train-labels-idx1-ubyte.gz", "train_labels.gz")

    def get_test_data(self) -> Any:
        return _array("t10k-images-idx3-ubyte.gz", "test_data.gz")

    def get_test_labels(self) -> Any:
        return _array("t10k-labels-idx1-ubyte.gz", "test_labels.gz")


def _array(remote: str, local: str) -> Any:
    """An IDX file of bytes gives its rank in its fourth byte, then its sizes, and then its cells."""
    content = bytearray(gzip.decompress(downloaded(f"mnist/{remote}", f"mnist/{local}").read_bytes()))
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
