"""Pruning, piecewise-affine laws and a chosen depth. The real files are read from the folder RELUC_CORPUS."""

import time

import highspy
import numpy as np
from scipy import sparse

import reluc
from reluc_models.io import sarsop
from timing import CORPUS, once, problem, race, ratio, row

SAMPLE = 300


def highs_a_piece(A, pieces):
    """The peer, in its quickest form: the dual LP, min of t with `weights @ A + t >= a`, re-solved warm for each a.

    It is even handed the winners as A, which a real run would have to find.
    """
    (m, d), solver = A.shape, highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("presolve", "off")
    solver.addVars(m + 1, np.append(np.zeros(m), -np.inf), np.full(m + 1, np.inf))
    solver.changeColCost(m, 1.0)
    rows = sparse.csr_array(np.vstack([np.c_[A.T, np.ones(d)], np.append(np.ones(m), 0)]))
    sides = np.append(A[0], 1), np.append(np.full(d, np.inf), 1)
    solver.addRows(d + 1, *sides, rows.nnz, rows.indptr[:-1], rows.indices, rows.data)
    solver.run()
    start = time.perf_counter()
    for piece in pieces:
        for k in range(d):
            solver.changeRowBounds(k, piece[k], np.inf)
        solver.run()
    return time.perf_counter() - start


def bench_pruning():
    if not CORPUS.exists():
        return row("pruning and laws on real files", "not measured: set RELUC_CORPUS")
    reluc.max_affine(*problem(9, 2)[:2]).warm_up().prune()
    for name, target in [("gouldian4_momdp", "1,400"), ("dialog_18998", "about 10,500")]:
        f = sarsop.read(CORPUS / "sarsop" / f"{name}.policy")["0"]
        A, winners = (g.plan.head.A for g in (f, f.prune("simplex")))
        ours, peer = once(lambda f=f: f.prune("simplex")), highs_a_piece(winners, A[len(A) // 2 :][:SAMPLE])
        row(f"{name}: pieces after pruning {f.pieces:,} on the simplex", f"{f.prune('simplex').pieces:,}", target)
        ratio(
            f"its time against warm HiGHS on the distinct pieces (scaled up from {SAMPLE})",
            ours,
            peer * len(A) / SAMPLE,
            "5x",
        )


def bench_pruning_to_an_error():
    if not CORPUS.exists():
        return
    reluc.max_affine(*problem(99, 2)[:2]).warm_up().prune((-1, 1), error="1%")
    for name, targets in [("gouldian4_momdp", (11, 56, 256)), ("dialog_18998", (200, 1280, 3700))]:
        f = sarsop.read(CORPUS / "sarsop" / f"{name}.policy")["0"]
        for option, target in [
            *zip(({"error": share} for share in ("1%", "0.1%", "0.01%")), targets),
            ({"pieces": targets[1]}, ""),
        ]:
            start = time.perf_counter()
            small = f.prune("simplex", **option)
            figure = f"{small.pieces:,} pieces, error {small.error_bound:.3g}, in {time.perf_counter() - start:.2g} s"
            row(f"{name} with {option}", figure, target)


def bench_laws():
    if not CORPUS.exists():
        return
    path, start = CORPUS / "mpc" / "two_masses_2input.npz", time.perf_counter()
    f, law = reluc.read(path).warm_up(), dict(np.load(path))
    seconds, net, X = time.perf_counter() - start, reluc.compile(f), np.tile(law["x_test"], (4, 1))
    error = abs(net(law["x_test"]) - law["u_test"]).max()
    figure = f"{net.units:,} units, depth {net.depth}, error {error:.2g}, read in {seconds:.2g} s"
    row("two_masses_2input", figure, "3,000 units; 1e-8")

    def search():
        for part in np.split(X, 100):
            region = np.maximum.reduceat(part @ law["H"].T - law["h"], law["offsets"], axis=1).argmin(axis=1)
            np.einsum("nkd,nd->nk", law["F"][region], part) + law["g"][region]

    ratio("2,000 of its states against numpy's region search", *race(lambda: f(X), [search]), "20x")


def bench_depth():
    for m, d, depth, target in [
        (1024, 2, None, "1,569"),
        (1024, 2, 11, "1,345"),
        (100_000, 2, 2, "8m"),
        (2000, 3, 2, ""),
    ]:
        A, b, X = problem(m, d, n=100)
        net = reluc.compile(f := reluc.max_affine(A, b), depth=depth)
        figure = f"{net.units:,} units, depth {net.depth}, error {abs(net(X) - f.reference(X)).max():.1g}"
        row(f"{m:,} pieces, d = {d}, `depth={depth}`", figure, target)
