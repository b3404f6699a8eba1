"""`f(X)`, against a matrix product and a row maximum."""

import numpy as np
import torch
from scipy.special import logsumexp

import reluc
from reluc_runtime.plain_outputs import plain_outputs
from timing import (
    CORPUS,
    GRID,
    best,
    gemm_reduce_max,
    mean_ratio,
    once,
    problem,
    race,
    ratio,
    row,
)


def peers(A, b, X):
    """numpy, torch and onnxruntime, each without needless copies."""
    At, tensors = np.ascontiguousarray(A.T), [torch.from_numpy(array) for array in (b, X, A.T)]

    def with_numpy():
        table = X @ At
        table += b
        return table.max(axis=1)

    return [with_numpy, lambda: torch.addmm(*tensors).amax(dim=1), gemm_reduce_max(A, b, X)]


def repeated(function, times):
    def run():
        for _ in range(times):
            function()

    return run


def bench_kernels():
    for dtype in ("float32", "float64"):
        square = np.random.default_rng(0).random((2048, 2048)).astype(dtype)
        products = [lambda M=square: M @ M, lambda M=torch.from_numpy(square): M @ M]  # noqa: B008
        rate = 2 * 2048**3 / min(map(best, products))
        ratios, scans, shares, winners = [], [], [], []
        for m, d in GRID:
            A, b, X = problem(m, d, dtype)
            f = reluc.max_affine(A, b)
            ours, peer = race(lambda f=f, X=X: f(X), peers(A, b, X))
            scan = best(lambda f=f, X=X: f.runner.evaluator(f.dtype).kernel.values(X))
            ratios.append(peer / ours)
            scans.append(peer / scan)
            winners.append(best(lambda f=f, X=X: f.winner(X)) / best(lambda f=f, X=X: f(X)))
            shares += [2 * m * d * len(X) / scan / rate] if m >= 1024 and d >= 8 else []
        mean_ratio(f"`f(X)` against the peer, {dtype}", ratios, "10x")
        mean_ratio(f"the same with no cell index, {dtype}", scans)
        figure = " ".join(f"{share:.0%}" for share in shares) + f" of {rate / 1e9:.0f} GFLOP/s"
        row(f"share of the matrix-product rate, m >= 1024, d >= 8, {dtype}", figure, "80%")
        row(f"`winner`'s time over the value's, worst, {dtype}", f"{max(winners):.2g}x", "at most 2x")


def bench_batches():
    for n in (1, 8, 64, 1024):
        ratios = []
        for m, d in [(64, 2), (64, 256), (1024, 8), (1024, 256), (16384, 8), (16384, 256)]:
            A, b, X = problem(m, d, "float32", n)
            f, times = reluc.max_affine(A, b).warm_up(), 1 + 2**18 // (m * n)
            ours, peer = race(
                repeated(lambda f=f, X=X: f(X), times), [repeated(p, times) for p in peers(A, b, X)], seconds=0.05
            )
            ratios.append(peer / ours)
        mean_ratio(f"`f(X)`, batch {n}: m = 64, 1024, 16384, each with few inputs and with 256", ratios, "1x each")


def bench_index():
    for d in (2, 3, 4):
        A, b, X = problem(16384, d, "float32")
        f = reluc.max_affine(A, b).warm_up()
        seconds = once(lambda f=f: f.warm_up((-1, 1)))
        ours, peer = race(lambda f=f, X=X: f(X), peers(A, b, X))
        many = problem(1, d, "float32", 2**20)[2]
        large = peer / len(X) * len(many) / best(lambda f=f, many=many: f(many))
        figure = f"{peer / ours:.0f}x on 1,024 points, {large:.0f}x a point on 2^20; built in {seconds:.2g} s"
        row(f"cell index, 16,384 pieces, d = {d}", figure, "200x" if d < 4 else "100x")
    A, b, X = problem(16384, 4, "float32", 2**18)
    for name, b, points in [("pieces through one point", 0 * b, X), ("skewed points", b, X**9 / (1.001 - X))]:  # noqa: B020
        f = reluc.max_affine(A, b)
        scan = best(lambda f=f, points=points: f.runner.evaluator(f.dtype).kernel.values(points))
        ratio(
            f"the first 4 calls against the full scan, {name}", once(repeated(lambda f=f, p=points: f(p), 4)), 4 * scan
        )


def bench_nested():
    A, b, X = problem(4096, 8, "float32")
    f = reluc.max_affine(A, b, np.arange(4096) // 8)
    times = race(
        lambda: f(X), [lambda: torch.addmm(*map(torch.from_numpy, (b, X, A.T))).view(-1, 512, 8).amin(2).amax(1)]
    )
    ratio("max of 512 mins of 8, d = 8, against torch", *times)
    smooth = reluc.max_affine(A, b).smooth(0.5)
    sides = [
        lambda: 0.5 * torch.addmm(*map(torch.from_numpy, (2 * b, X, 2 * A.T))).logsumexp(1),
        lambda: logsumexp(X @ A.T + b, 1),
    ]
    ratio("log-sum-exp of 4,096 pieces, d = 8, against torch and scipy", *race(lambda: smooth(X), sides))


def numpy_for_each_row(pieces, X, output):
    """The two ways to do it in numpy: sorting with a product for each output, and a gather from padded pieces."""

    def by_sorting():
        values = np.empty(len(X))
        order = output.astype(np.uint16).argsort(kind="stable")
        for (A, b), rows in zip(pieces, np.split(order, np.bincount(output).cumsum()[:-1])):
            table = A @ X[rows].T
            table += b[:, None]
            values[rows] = table.max(axis=0)
        return values

    longest = max(len(b) for _, b in pieces)
    if longest > 32:
        return [by_sorting]
    slopes = np.array([np.resize(A, (longest, X.shape[1])) for A, _ in pieces])
    intercepts = np.array([np.resize(b, longest) for _, b in pieces])
    return [by_sorting, lambda: (np.einsum("nmd,nd->nm", slopes[output], X) + intercepts[output]).max(axis=1)]


def bench_rows():
    rng = np.random.default_rng(0)
    cuts = [reluc.max_affine(*problem(300, 8, n=1, seed=node)[:2]) for node in range(260)]
    functions = {"260 nodes of 300 cuts": reluc.stack(cuts)}
    if CORPUS.exists():
        functions["robot_worker"] = reluc.read(CORPUS / "sarsop/robot_worker_momdp.policy")
        functions["gouldian4"] = reluc.read(CORPUS / "sarsop/gouldian4_momdp.policy")
        brazil = reluc.read(CORPUS / "sddp_jl/brazil_hydro.cuts.json", combine="max")
        functions["brazil_hydro"] = brazil.named(outputs=[f"node {name}" for name in brazil.output_names])
    for name, f in functions.items():
        head, group = plain_outputs(f.plan)[:2]
        groups = list(zip(np.split(head.A, head.offsets[1:-1]), np.split(head.b, head.offsets[1:-1])))
        pieces = [groups[g] for g in group]
        X = rng.dirichlet(np.ones(f.inputs), 10_000 if name == "gouldian4" else 100_000)
        output = rng.integers(f.size, size=len(X))
        f.warm_up()
        peers = numpy_for_each_row(pieces, X, output)
        times = race(lambda f=f, X=X, output=output: f(X, output=output), peers, rounds=1, seconds=0.1, least=2)
        ratio(f"`f(X, output=...)`, {name}, {len(X):,} points, against numpy", *times, "2x")
        one = best(repeated(lambda f=f, x=X[0]: f(x, output=1), 100), seconds=0.02) / 100
        row(f"one point a call, {name}", f"{one * 1e6:.2g} us")


def bench_action_values():
    A, b, X = problem(20_000, 9)
    policy = reluc.max_affine(A, b, actions=np.arange(len(b)) % 8).warm_up()
    ratio("`action_values`, 8 actions, against `f(X)`", *race(lambda: policy.action_values(X), [lambda: policy(X)]))
