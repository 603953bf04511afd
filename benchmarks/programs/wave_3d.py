"""A damped wave in a box: a seven-point stencil, stepped in place."""


def make(rng):
    now = rng.normal(size=(96, 96, 96))
    return now, now.copy(), rng.uniform(0.05, 0.1, size=now.shape), 60


def laplacian(u):
    return (
        u[2:, 1:-1, 1:-1]
        + u[:-2, 1:-1, 1:-1]
        + u[1:-1, 2:, 1:-1]
        + u[1:-1, :-2, 1:-1]
        + u[1:-1, 1:-1, 2:]
        + u[1:-1, 1:-1, :-2]
        - 6 * u[1:-1, 1:-1, 1:-1]
    )


def run(now, before, speed, steps):
    inside = (slice(1, -1),) * 3
    for _ in range(steps):
        before[inside] = 1.99 * now[inside] - 0.99 * before[inside] + speed[inside] * laplacian(now)
        before[0] = before[1]
        now, before = before, now
