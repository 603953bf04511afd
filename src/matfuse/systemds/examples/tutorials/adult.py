"""The Adult census data of Becker and Kohavi: 14 features of each person, and then the class of income."""

from __future__ import annotations

from pathlib import Path
from typing import Any
from zipfile import ZipFile

import pandas as pd

from matfuse.systemds.context import SystemDSContext
from matfuse.systemds.examples.tutorials.downloads import FOLDER, downloaded

FEATURES, LABEL = slice(0, 14), slice(14, 15)


class DataManager:
    def get_preprocessed_dataset(self, sds: SystemDSContext) -> tuple[Any, ...]:
        """The features and labels for training, and then those for testing."""
        return tuple(_frame(sds, split)[:, part] for split in ("train", "test") for part in (FEATURES, LABEL))

    def get_train_data(self, sds: SystemDSContext) -> Any:
        return _frame(sds, "train")[:, FEATURES]

    def get_train_labels(self, sds: SystemDSContext) -> Any:
        return _frame(sds, "train")[:, LABEL]

    def get_test_data(self, sds: SystemDSContext) -> Any:
        return _frame(sds, "test")[:, FEATURES]

    def get_test_labels(self, sds: SystemDSContext) -> Any:
        return _frame(sds, "test")[:, LABEL]

    def get_train_data_pandas(self) -> Any:
        return _table("train").iloc[:, FEATURES]

    def get_train_labels_pandas(self) -> Any:
        return _table("train").iloc[:, LABEL]

    def get_test_data_pandas(self) -> Any:
        return _table("test").iloc[:, FEATURES]

    def get_test_labels_pandas(self) -> Any:
        return _table("test").iloc[:, LABEL]

    def get_jspec(self, sds: SystemDSContext) -> Any:
        """The specification with which `transform_encode` makes numbers of the features."""
        return sds.read(_file("jspec.json"), data_type="scalar", value_type="string")

    def get_jspec_string(self) -> str:
        return _file("jspec.json").read_text()


def _frame(sds: SystemDSContext, split: str) -> Any:
    return sds.read(_file(f"{split}_data.csv"), data_type="frame")


def _table(split: str) -> Any:
    return pd.read_csv(_file(f"{split}_data.csv"))


def _file(name: str) -> Path:
    path = FOLDER / "adult" / name
    if not path.exists():
        with ZipFile(downloaded("adult/data.zip", "adult/data.zip")) as archive:
            archive.extractall(path.parent)
    return path
