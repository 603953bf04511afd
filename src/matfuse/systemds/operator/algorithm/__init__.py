"""A function for each algorithm on the search path: Apache's if SystemDS is installed, and else matfuse's."""

from __future__ import annotations

import sys
from typing import Any

from matfuse.systemds.operator.algorithm.finding import SubmoduleFinder, algorithm, algorithm_names

sys.meta_path.append(SubmoduleFinder(__name__))


def __getattr__(name: str) -> Any:
    return algorithm_names() if name == "__all__" else algorithm(name)


def __dir__() -> list[str]:
    return algorithm_names()
