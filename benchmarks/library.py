"""Time the library beside Apache SystemDS's, on the same data. `scikit_learn.py` has the other peers.

    python benchmarks/library.py [--rows 1000000] [--only lm,pca] [--peers systemds]

Each fit runs once in a fresh process and is timed from inside, so compiling counts, but starting up
and making the data do not. Every model is scored by the same DML, and a time that bought a loss more
than 0.1% above the row's best is marked. SystemDS needs `pip install systemds==3.4.0` and Java 17;
PEER_PYTHON may name another Python that has it.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

SAME_QUALITY = 1e-3


class Problem(NamedTuple):
    size: str
    data: str  # DML that makes X and y from n
    fit: str  # DML that makes the model
    loss: str  # DML that scores the model
    systemds_fit: str | None = None  # where its number of iterations differs


def features(columns: int) -> str:
    """Correlated features, and a direction w to learn."""
    return f"""
        X = rand(rows=n, cols={columns}, min=-1, max=1, seed=1)
        X = X + rand(rows=n, cols=1, min=-0.5, max=0.5, seed=2)
        w = rand(rows={columns}, cols=1, min=-0.3, max=0.3, seed=3)
        noise = rand(rows=n, cols=1, min=-1, max=1, seed=4)
    """


BLOBS = """
    y = ceil(rand(rows=n, cols=1, min=1e-9, max={k}, seed=1))
    X = table(seq(1, n), y, n, {k}) %*% rand(rows={k}, cols=50, min=-{apart}, max={apart}, seed=2)
    X = X + rand(rows=n, cols=50, min=-1, max=1, seed=3)
"""
RATINGS = """
    seen = rand(rows=n, cols=2000, min=1, max=1, sparsity=0.005, seed=1)
    X = seen * (rand(rows=n, cols=5, min=0.2, max=1.4, seed=2) %*% t(rand(rows=2000, cols=5, seed=3)))
    y = matrix(0, 1, 1)
"""
PREDICTOR = "eta = X %*% B[1:ncol(X), ] + B[ncol(X) + 1, ]\n"


PROBLEMS = {
    "lm": Problem(
        "100 columns",
        features(100) + "y = X %*% w + 2 + noise",
        "B = lm(X=X, y=y, icpt=1, verbose=FALSE)",
        PREDICTOR + "loss = mean((y - eta) ^ 2)",
    ),
    "glm": Problem(
        "50 columns, Poisson",
        features(50) + "y = round(exp(X %*% w + 1) * (1 + noise))",
        "B = glm(X=X, Y=y, vpow=1.0, icpt=1, verbose=FALSE)",
        PREDICTOR + "loss = 2 * mean(y * (log(y + 1e-12) - eta) - y + exp(eta))",
    ),
    "multiLogReg": Problem(
        "50 columns, 5 classes",
        BLOBS.format(k=5, apart=0.2),
        "B = multiLogReg(X=X, Y=y, icpt=1, tol=1e-4, verbose=FALSE)",
        PREDICTOR + 'loss = mean(log(1 + rowSums(exp(eta))) - rowSums(eta * outer(y, t(seq(1, 4)), "==")))',
    ),
    "l2svm": Problem(
        "50 columns",
        features(50) + "y = 2 * (X %*% w + noise > 0.3) - 1",
        "B = l2svm(X=X, Y=y, intercept=TRUE, epsilon=1e-5)",
        PREDICTOR + "loss = (sum(max(1 - y * eta, 0) ^ 2) + sum(B ^ 2)) / nrow(X)",
    ),
    "kmeans": Problem(
        "50 columns, 10 clusters, 3 runs",
        BLOBS.format(k=10, apart=0.6),
        "[C, labels] = kmeans(X=X, k=10, runs=3, eps=1e-4, seed=1)",
        "loss = mean(rowSums(X ^ 2) + rowMins(-2 * (X %*% t(C)) + t(rowSums(C ^ 2))))",
    ),
    "pca": Problem(
        "100 columns, 10 components",
        features(100) + "X = X * (1 + t(w))\ny = noise",
        "[Z, V] = pca(X=X, K=10, scale=FALSE)",
        "loss = sum(colVars(X)) - sum(colVars(Z))",
    ),
    "als": Problem(
        "2,000 columns, 10 ratings a row, rank 10; 2 iterations against 5",
        RATINGS,
        '[U, V] = als(X=X, rank=10, regType="wL2", reg=0.05, maxi=2, check=FALSE, verbose=FALSE)',
        """loss = (sum((X != 0) * (U %*% V - X) ^ 2)
            + 0.05 * (sum(U ^ 2 * rowSums(X != 0)) + sum(V ^ 2 * colSums(X != 0)))) / nrow(X)""",
        '[U, V] = als(X=X, rank=10, regType="wL2", reg=0.05, maxi=5, verbose=FALSE)',
    ),
    "pnmf": Problem(
        "2,000 columns, 10 counts a row, rank 10; 13 iterations against 10",
        RATINGS,
        "[W, H] = pnmf(X=X, rnk=10, maxi=13, seed=1, verbose=FALSE)",
        "loss = (sum(t(colSums(W)) * rowSums(H)) - sum(X * log(W %*% H + 1e-15))) / nrow(X)",
        "[W, H] = pnmf(X=X, rnk=10, maxi=10, seed=1, verbose=FALSE)",
    ),
}


def script(problem: Problem, rows: int, fit: str) -> str:
    # The empty loops keep SystemDS from moving work across the clock readings.
    return f"""
        n = {rows}
        {problem.data}
        print(sum(X) + sum(y))
        while (FALSE) {{}}
        start = time()
        while (FALSE) {{}}
        {fit}
        while (FALSE) {{}}
        print("seconds " + ((time() - start) / 1e9))
        while (FALSE) {{}}
        {problem.loss}
        print("loss " + loss)
    """


def systemds_command() -> list[str]:
    locate = "import importlib.util as u; print(u.find_spec('systemds').submodule_search_locations[0])"
    python = os.environ.get("PEER_PYTHON", sys.executable)
    home = subprocess.check_output([python, "-c", locate], text=True).strip()
    heap = os.environ.get("SYSTEMDS_HEAP", "12g")
    java = ["java", f"-Xmx{heap}", f"-Xms{heap}", "--add-modules=jdk.incubator.vector"]
    classes = os.pathsep.join([f"{home}/SystemDS.jar", f"{home}/lib/*"])
    return [*java, "-cp", classes, "org.apache.sysds.api.DMLScript", "-exec", "singlenode"]


def measure(contestant: str, name: str, rows: int) -> tuple[float, float]:
    """Seconds and loss."""
    problem = PROBLEMS[name]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fit.dml")
        if contestant == "matfuse":
            path.write_text(script(problem, rows, problem.fit))
            command = [sys.executable, "-m", "matfuse", "-f", str(path)]
        else:
            path.write_text(script(problem, rows, problem.systemds_fit or problem.fit))
            command = [*systemds_command(), "-f", str(path)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    found = re.search(r"^seconds (\S+)$.*^loss (\S+)$", done.stdout, re.M | re.S)
    if found is None:
        sys.exit(f"{contestant} failed on {name}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return float(found[1]), float(found[2])


def table_row(name: str, results: list[tuple[float, float]]) -> str:
    best = min(result[1] for result in results)
    cells = [f"`{name}`, {PROBLEMS[name].size}"]
    for result in results:
        seconds, loss = result
        ratio = f" ({seconds / results[0][0]:.1f}x)" if result is not results[0] else ""
        worse = f", loss {loss / best - 1:.1%} higher" if loss > best * (1 + SAME_QUALITY) else ""
        cells.append(f"{seconds:.2f} s{ratio}{worse}")
    return "| " + " | ".join([*cells, f"{best:.6g}"]) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", default=",".join(PROBLEMS))
    parser.add_argument("--peers", default="systemds", choices=["systemds", ""])
    options = parser.parse_args()
    contestants = ["matfuse", *filter(None, options.peers.split(","))]
    print(f"| {options.rows:,} rows | {' | '.join(contestants)} | best loss |")
    print("|---" * (len(contestants) + 2) + "|")
    for name in options.only.split(","):
        results = [measure(contestant, name, options.rows) for contestant in contestants]
        print(table_row(name, results), flush=True)


if __name__ == "__main__":
    main()
