"""`approximate` and `fit`."""

import time

import numpy as np

import reluc
from timing import once, ratio, row

Q = np.array([[1.5, 0.4], [0.4, 0.8]])
SQUARE = ([-1, -1], [1, 1])
SEEDS = 10


def quadratic(X):
    return ((X @ Q) * X).sum(axis=1) / 2


def bowl(X):
    return (X**2).sum(axis=1) / 2


def partitioning(X, y, pieces, rng, restarts=10, steps=50):
    """The peer, in plain numpy: least-squares partitioning from random Voronoi cells, to convergence."""
    Z, best, least = np.column_stack([X, np.ones(len(X))]), None, np.inf
    for _ in range(restarts):
        centres = X[rng.choice(len(X), pieces, replace=False)]
        cells = (X @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
        for _ in range(steps):
            members = (cells == j for j in np.unique(cells))
            planes = np.array([np.linalg.lstsq(Z[rows], y[rows])[0] for rows in members])
            table = Z @ planes.T
            previous, cells = cells, table.argmax(axis=1)
            if (loss := np.mean((table[np.arange(len(X)), cells] - y) ** 2)) < least:
                best, least = planes, loss
            if (previous == cells).all():
                break
    return lambda T: (T @ best[:, :-1].T + best[:, -1]).max(axis=1)


def bench_approximate():
    for pieces, target in [(16, "0.038"), (64, "0.0082"), (256, "0.45/N"), (1024, "0.45/N"), (4096, "0.45/N")]:
        start = time.perf_counter()
        bound = reluc.approximate(quadratic, SQUARE, pieces, gradient=lambda X: X @ Q).error_bound
        figure = f"{bound:.3g} = {bound * pieces:.3f}/N, in {time.perf_counter() - start:.2g} s"
        row(f"certified error on the quadratic, {pieces} planes", figure, target)
    steep = {
        "func": lambda X: np.exp(3 * X[:, 0]) + X[:, 1] ** 2,
        "gradient": lambda X: np.c_[3 * np.exp(3 * X[:, 0]), 2 * X[:, 1]],
    }
    ours, grid = (
        reluc.approximate(**steep, domain=SQUARE, pieces=256, method=method).error_bound
        for method in ("adaptive", "grid")
    )
    row("exp(3x) + y^2, 256 planes: share of the grid's error, both lifted", f"{ours / grid:.2g}", "about 0.1")


def bench_fit():
    reluc.inputs(1).warm_up()
    cases = [(quadratic, 2, 4096, 16, 0.0141), (quadratic, 2, 4096, 64, 0.00377), (bowl, 5, 5000, 32, 0.0906)]
    for func, d, n, pieces, target in cases:
        results = []
        for seed in range(SEEDS):
            rng = np.random.default_rng(seed)
            X, T = rng.uniform(-1, 1, (n, d)), rng.uniform(-1, 1, (100_000, d))
            for side in (reluc.fit, partitioning):
                start = time.perf_counter()
                model = side(X, func(X), pieces, **({"seed": seed} if side is reluc.fit else {"rng": rng}))
                results.append((time.perf_counter() - start, np.sqrt(np.mean((model(T) - func(T)) ** 2))))
        (ours, errors), (peer, peer_errors) = np.array(results[::2]).T, np.array(results[1::2]).T
        figure = f"{errors.max():.4g} (peer {peer_errors.min():.3g} to {peer_errors.max():.3g}); "
        figure += f"no worse on {(errors <= peer_errors).sum()} of {SEEDS}"
        row(f"`fit`, d = {d}, {pieces} pieces: worst test RMSE of {SEEDS} seeds", figure, target)
        ratio("its time against least-squares partitioning", np.median(ours), np.median(peer), "2x")
    rng = np.random.default_rng(0)
    X, T = rng.uniform(-1, 1, (4096, 2)), rng.uniform(-1, 1, (100_000, 2))
    fits = [reluc.fit(X, quadratic(X), 16, smooth=True, seed=seed) for seed in range(SEEDS)]
    worst = max(np.sqrt(np.mean((f(T) - quadratic(T)) ** 2)) for f in fits)
    row(
        "smooth `fit`, 16 pieces: worst test RMSE",
        f"{worst:.2g}, in {np.median([f.record.seconds for f in fits]):.2g} s",
        "1e-5",
    )
    X = rng.uniform(-1, 1, (10**6, 4))
    row("`fit` of a million rows, d = 4, 256 pieces", f"{once(lambda: reluc.fit(X, bowl(X), 256)):.2g} s")
