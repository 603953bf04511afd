"""Write docs/library.md from the help texts of the library's DML files: python tools/library_docs.py"""

import re
from pathlib import Path

from matfuse import library

PAGE = Path(__file__).parent.parent / "docs" / "library.md"

FAMILIES = {
    "Regression": "lm lmDS lmCG lmPredict lasso steplm glm glmPredict",
    "Classification": """multiLogReg multiLogRegPredict l2svm l2svmPredict msvm msvmPredict
        naiveBayes naiveBayesPredict decisionTree decisionTreePredict randomForest randomForestPredict""",
    "Clustering": "kmeans kmeansPredict gmm gmmPredict dbscan dist",
    "Factorisation": "pca pcaTransform pcaInverse als alsCG alsDS alsPredict pnmf gnmf",
    "Graphs": "pageRank components shortestPath",
    "Preparation": """scale scaleApply normalize normalizeApply imputeByMean imputeByMedian imputeByMode
        winsorize outlierByIQR toOneHot split""",
    "Evaluation": "gridSearch confusionMatrix auc f1Score mae mse rmse cor univar",
    "Activations": "sigmoid softmax logSumExp",
}

OPENING = """\
<!-- Written by tools/library_docs.py from src/matfuse/library. Edit those, then run it. -->
# The library

Machine-learning functions written in DML, with the names, parameters, defaults and result layouts of
Apache SystemDS's. A script calls them with no `source`, Python calls them as `mf.lib.NAME`, and
`matfuse help NAME` prints an entry of this page.

```dml
X = rand(rows=100, cols=2, seed=1)
B = lm(X=X, y=X %*% matrix("1 2", rows=2, cols=1) + 3, icpt=1, verbose=FALSE)
print(toString(t(B)))
```
```text
1.000 2.000 3.000
```
```python
import numpy as np
import matfuse as mf

X = np.random.default_rng(1).random((100, 2))
B = mf.lib.lm(X, X @ [1, 2] + 3, icpt=1, verbose=False)
assert np.allclose(B, [[1], [2], [3]])
```

Labels count from 1, from Python too. Bad input stops at the calling line, with a message that names the
argument; functions that work cell by cell, or only apply a scaling or a factorisation, pass NaN through.
An algorithm that runs out of iterations
returns what it has and warns: on standard error, or in Python through `warnings`.
Nothing else is printed when `verbose` is `FALSE`.
Sparse features stay sparse unless the result itself is dense, as centred data are.
[`examples/`](../examples) has whole jobs.
"""

DIFFERENCES = """\
## Differences from SystemDS

The solvers differ, so iteration counts, progress messages and the results of a given seed do too.

| Function | In matfuse |
|---|---|
| `l2svmPredict` | `Y` is 1 or 0 by the sign of the score. SystemDS 3.4.0 returns all ones |
| `multiLogRegPredict` | The accuracy is NaN when `Y` is left out |
| `msvm` | A class with no rows gets a model that scores it low, not a column of -Infinity |
| `decisionTree`, `randomForest` | A categorical feature is split by equality, and not by order: see below |
| `lmPredict`, `glmPredict`, `multiLogReg` | An unannounced intercept and a class 0 earn a warning |
| `split` | Takes frames too. From Python, a table of numbers is a matrix |
| `glm` | `DISPERSION` is the estimate when `disp` is 0 |
| `pca` | Without centring, the components are `X`'s right singular vectors; SystemDS's differ slightly |
| `gridSearch` | With `cv`, the winner is fitted again on all rows |
| `gnmf` | Takes a `seed` |
| `winsorize` | `verbose` may be left out |

A model that either library fitted scores the same in the other, except for a tree or a forest that splits a
categorical feature:

| Fitted by | In matfuse's library | In Apache's |
|---|---|---|
| matfuse | right | refused: `table` fails on the negative feature that marks the split |
| matfuse, with `ctypes` of 1 for the features | right | right |
| Apache's library | right with `categories="order"` | right |
| matfuse 0.2 or earlier | right with `categories="equality"` | wrong, with no error: fit it again |

The last two can be the same matrix. Without `categories`, a model whose splits do not show its origin earns a
warning. It is then read by equality, unless it is a forest that is padded as Apache's are.
"""


def prose(text: str) -> str:
    """Escape what Markdown would take for emphasis, a link or a table's edge."""
    return re.sub(r"([*|\[])", r"\\\1", text.strip())


def table(heading: str, section: str) -> str:
    rows = [" ".join(row.split()).split(" ", 1) for row in re.split(r"\n(?=  \S)", section)]
    lines = [f"| `{name}` | {prose(meaning)} |" for name, meaning in rows]
    return "\n".join([f"| {heading} | |", "|---|---|", *lines])


def entry(name: str) -> str:
    signature, comment = library.help_text(name).split("\n\n", 1)
    summary, arguments, results = re.split(r"\n\n(?:Arguments|Results)\n", comment)
    parts = [f"### {name}", f"```r\n{signature}\n```", prose(summary)]
    return "\n\n".join([*parts, table("Argument", arguments), table("Result", results)]) + "\n"


def page() -> str:
    index = ["| Family | Functions |", "|---|---|"]
    sections = []
    for family, names in FAMILIES.items():
        links = ", ".join(f"[`{name}`](#{name.lower()})" for name in names.split())
        index.append(f"| {family} | {links} |")
        sections += [f"## {family}\n", *map(entry, names.split())]
    return "\n".join([OPENING, "\n".join(index) + "\n", DIFFERENCES, *sections])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
