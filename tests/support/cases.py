"""Random envelopes, each with a numpy function that computes the same thing without reluc."""

import numpy as np

import reluc

LINEAR_AND_RELU = {"Gemm", "MatMul", "Add", "Sub", "Mul", "Gather", "Split", "Concat", "Reshape", "Transpose", "Relu"}


def integer_points(rng, d, count=60):
    return rng.integers(-4, 5, (count, d)).astype(float)


def random_pieces(rng, m, d):
    return rng.normal(size=(m, d)), rng.normal(size=m)


def tangent_planes(rng, m, d):
    """Planes of |x|^2 / 2 on [-1, 1]^d: every one of them wins somewhere."""
    A = rng.uniform(-1, 1, (m, d))
    return A, -(A**2).sum(axis=1) / 2


def random_envelope(seed, steps=7):
    """An envelope with small integer weights, shared parts and several outputs, and its values at integer points."""
    rng = np.random.default_rng(seed)
    d = int(rng.integers(1, 5))
    X = integer_points(rng, d)

    def ints(*shape):
        return rng.integers(-2, 3, shape).astype(float)

    pool = [(reluc.inputs(d), X)]

    def pick():
        return pool[-1] if rng.random() < 0.5 else pool[rng.integers(len(pool))]

    def scalar():
        f, y = pick()
        i = int(rng.integers(f.size))
        return f[i], y[:, [i]]

    for _ in range(rng.integers(1, steps + 1)):
        (f, y), (g, z) = pick(), scalar()
        A, b = ints(m := rng.integers(1, 14), d), ints(m)
        W, c = ints(k := rng.integers(1, 6), f.size), ints(k)
        several = [scalar() for _ in range(rng.integers(1, 5))]
        fs, ys = [item[0] for item in several], np.hstack([item[1] for item in several])
        groups, table = rng.integers(0, 4, m), X @ A.T + b
        lattice = np.max([table[:, groups == group].min(axis=1) for group in set(groups)], axis=0)
        choices = [
            (reluc.max_affine(A, b), table.max(axis=1)),
            (reluc.min_affine(A, b), table.min(axis=1)),
            (reluc.max_affine(A, b, groups), lattice),
            (reluc.maximum(f, g), np.maximum(y, z)),
            (reluc.minimum(f, g, 1), np.minimum(np.minimum(y, z), 1)),
            (reluc.maximum(fs), ys.max(axis=1)),
            (reluc.minimum(fs), ys.min(axis=1)),
            (reluc.stack(fs), ys),
            (f + g, y + z),
            (2 - f * 2 - g, 2 - 2 * y - z),
            (W @ f + c, y @ W.T + c),
            (reluc.relu(W @ f + c), np.maximum(y @ W.T + c, 0)),
            (abs(f), abs(y)),
            (reluc.clip(f, -1, 2), y.clip(-1, 2)),
            (f.max() + f.min() - f.sum(), y.max(axis=1) + y.min(axis=1) - y.sum(axis=1)),
            (reluc.max_affine(W, c).of(f), (y @ W.T + c).max(axis=1)),
        ]
        f, y = choices[rng.integers(len(choices))]
        pool.append((f, y.reshape(len(X), -1)))
    f, y = reluc.stack(pool[-1][0], pool[-2][0]), np.hstack([pool[-1][1], pool[-2][1]])
    return (f, X, y) if seed % 2 else (pool[-1][0], X, pool[-1][1].squeeze())


Q = np.array([[1.5, 0.4], [0.4, 0.8]])


def quadratic(X):
    return ((X @ Q) * X).sum(axis=1) / 2


def bowl(X):
    return (X**2).sum(axis=1) / 2
