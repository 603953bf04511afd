from __future__ import annotations

from pathlib import Path
from urllib.request import urlretrieve

SITE = "https://systemds.apache.org/assets/datasets"
FOLDER = Path("systemds/examples/tutorials")  # under the working directory


def downloaded(remote: str, local: str) -> Path:
    path = FOLDER / local
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        urlretrieve(f"{SITE}/{remote}", partial)
        partial.replace(path)
    return path
