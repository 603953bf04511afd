"""The programs of `unchanged.py` at a hundredth, once and ten times their size: time and memory.

    python benchmarks/fuse_sizes.py [--only a,b] [--scales 0.01,1,10]

Each runner calls a program in a fresh process, up to ten times or for three seconds. `gain` is NumPy's best
later call over ours, and `cold` its first over ours. `memory` is our process's peak over NumPy's, in MB more.
"""

import argparse
import json
import resource
import subprocess
import sys
import time

import numpy as np
import unchanged


def arguments(name, scale, rng):
    """With about `scale` times the cells of the program's own."""

    def side(size, rank):
        return max(round(size * scale ** (1 / rank)), 2)

    match name:
        case "array_response":
            return rng.uniform(-5, 5, (side(256, 1), 2)), np.exp(2j * np.pi * rng.random(side(256, 1)))
        case "factorise_by_sgd":
            users, items, ratings, *factors = unchanged.load(path_of(name)).make(rng)
            return *[np.resize(each, side(len(each), 1)) for each in (users, items, ratings)], *factors
        case "gauss_seidel":
            A = rng.normal(size=(side(200, 2),) * 2)
            return A @ A.T + len(A) / 50 * np.eye(len(A)), rng.normal(size=len(A))
        case "householder_qr":
            return (rng.normal(size=(side(1200, 2), side(600, 2))),)
        case "integer_images":
            return (rng.integers(0, 256, (side(200, 1), 400, 400, 3), dtype=np.uint8),)
        case "reaction_diffusion":
            v = (rng.random((side(600, 2),) * 2) < 0.05).astype(np.float32) * 0.25
            return 1 - v, v
        case "tensor_factorisation":
            shape = [side(size, 3) for size in (160, 140, 120)]
            return rng.random(shape), [rng.random((size, 12)) for size in shape]
        case "time_warping":
            return np.cumsum(rng.normal(size=side(900, 2))), np.cumsum(rng.normal(size=side(1000, 2)))
    now = rng.normal(size=(side(96, 3),) * 3)
    return now, now.copy(), rng.uniform(0.05, 0.1, now.shape), 60


def path_of(name):
    return unchanged.HERE / "programs" / f"{name}.py"


def child(name, scale, runner):
    run, seconds = unchanged.decorated(unchanged.load(path_of(name)), "run", runner), []
    while len(seconds) < 10 and sum(seconds[1:]) < 3:
        given = arguments(name, float(scale), np.random.default_rng(0))
        start = time.perf_counter()
        run(*given)
        seconds.append(time.perf_counter() - start)
        del given
    print(
        json.dumps([seconds[0], min(seconds[1:]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024])
    )


def measure(*job):
    command = [sys.executable, __file__, "--child", *job]
    return json.loads(subprocess.run(command, env=unchanged.ENV, capture_output=True, check=True).stdout)


def main():
    if sys.argv[1:2] == ["--child"]:
        return child(*sys.argv[2:])
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--only", default=",".join(sorted(path.stem for path in path_of("").parent.glob("*.py")))
    )
    parser.add_argument("--scales", default="0.01,1,10")
    options = parser.parse_args()
    print(f"{'program':24}{'scale':>6}{'numpy':>10}{'gain':>9}{'cold':>8}{'memory':>8}")
    for name in options.only.split(","):
        for scale in options.scales.split(","):
            plain, ours = measure(name, scale, "numpy"), measure(name, scale, "fuse:2:False")
            figures = (
                f"{plain[1]:10.4f}{plain[1] / ours[1]:9.2f}{plain[0] / ours[0]:8.2f}{ours[2] - plain[2]:8.0f}"
            )
            print(f"{name:24}{scale:>6}{figures}", flush=True)


if __name__ == "__main__":
    main()
