"""Pruning, piecewise-affine laws and a chosen depth. The real files are read from the folder RELUC_CORPUS."""

import os
import time
from pathlib import Path

import highspy
import numpy as np
from scipy import sparse

import reluc
from reluc_models.formats import sarsop
from timing import once, problem, race, ratio, row

CORPUS = Path(os.environ.get("RELUC_CORPUS", "missing")).resolve()
SAMPLE = 300


def highs_a_piece(A, pieces):
    """The peer: one LP, max of `a @ x - t` under t >= all pieces on the simplex, re-solved warm for each piece."""
    (m, d), solver = A.shape, highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.addVars(d + 1, np.append(np.zeros(d), -np.inf), np.append(np.ones(d), np.inf))
    rows = sparse.csr_array(np.vstack([np.c_[A, -np.ones(m)], np.append(np.ones(d), 0)]))
    solver.addRows(
        m + 1,
        np.append(np.full(m, -np.inf), 1),
        np.append(np.zeros(m), 1),
        rows.nnz,
        rows.indptr[:-1],
        rows.indices,
        rows.data,
    )
    solver.run()
    start = time.perf_counter()
    for j in pieces:
        solver.changeColsCost(d + 1, np.arange(d + 1, dtype=np.int32), np.append(-A[j], 1.0))
        solver.run()
    return time.perf_counter() - start


def bench_pruning():
    if not CORPUS.exists():
        return row("pruning and laws on real files", "not measured: set RELUC_CORPUS")
    reluc.max_affine(*problem(9, 2)[:2]).warm_up().prune()
    for name, target in [("gouldian4_momdp", "1,400"), ("dialog_18998", "about 10,500")]:
        f = sarsop.read(CORPUS / "sarsop" / f"{name}.policy")["0"]
        A = f.runner.plan.head.A
        ours, peer = once(lambda f=f: f.prune("simplex")), highs_a_piece(A, range(len(A) // 2, len(A) // 2 + SAMPLE))
        row(f"{name}: pieces after pruning {f.pieces:,} on the simplex", f"{f.prune('simplex').pieces:,}", target)
        ratio(
            f"its time against warm HiGHS on the distinct pieces (scaled up from {SAMPLE})",
            ours,
            peer * len(A) / SAMPLE,
            "5x",
        )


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
