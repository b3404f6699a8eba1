"""Pruning, piecewise-affine laws and a chosen depth. The real files are read from the folder RELUC_CORPUS."""

import time

import highspy
import numpy as np
from scipy import sparse

import reluc
from reluc_models.io import sarsop
from timing import CORPUS, once, problem, race, ratio, row

SAMPLE = 300
FEWEST_LPS = 10
PEER_SECONDS = 0.2
DUAL_SIMPLEX = 1  # HiGHS's numbers for its strategies.
PRIMAL_SIMPLEX = 4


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


def highs_leads(A, b, domain, strategy):
    """The peer in many inputs: one LP for each piece's lead, re-solved warm. A slow run is scaled up from its start."""
    start = time.perf_counter()
    m, d = A.shape
    solver = highspy.Highs()
    for option, value in [("output_flag", False), ("presolve", "off"), ("simplex_strategy", strategy)]:
        solver.setOptionValue(option, value)
    lo, hi = {None: (-np.inf, np.inf), "simplex": (0, np.inf)}.get(domain, domain)
    solver.addVars(d + 1, np.append(np.full(d, lo), -np.inf), np.append(np.full(d, hi), np.inf))
    rows = sparse.csr_array(np.c_[A, -np.ones(m)])
    solver.addRows(m, np.full(m, -np.inf), -b, rows.nnz, rows.indptr[:-1], rows.indices, rows.data)
    if domain == "simplex":
        solver.addRow(1, 1, d, np.arange(d), np.ones(d))
    built = time.perf_counter()
    for done, i in enumerate(np.random.default_rng(0).permutation(m), 1):
        solver.changeColsCost(d + 1, np.arange(d + 1), np.append(-A[i], 1))
        solver.changeRowBounds(i, -np.inf, 1 - b[i])  # Its own row only keeps the lead finite.
        solver.run()
        solver.changeRowBounds(i, -np.inf, -b[i])
        if done >= FEWEST_LPS and time.perf_counter() - built > PEER_SECONDS:
            break
    return built - start + (time.perf_counter() - built) * m / done


def half_losing(m, d, nonzeros):
    """Random pieces with about so many slopes each. The second half lie under mixtures of the first."""
    rng = np.random.default_rng(0)
    A = rng.normal(size=(m // 2, d)) * (rng.random((m // 2, d)) < nonzeros / d)
    b = rng.normal(size=m // 2)
    mixed = rng.integers(m // 2, size=(m // 2, 3))
    return np.vstack([A, A[mixed].mean(axis=1)]), np.append(b, b[mixed].mean(axis=1) - 0.1)


def pruning_time(A, b, domain):
    return once(lambda: reluc.max_affine(A, b).prune(domain))


def growth_of_pruning(d):
    for domain in [(-1, 1), None, "simplex"][: 3 if d > 1 else 2]:
        times = []
        for m in (8000, 80_000):
            A, b, _ = problem(m, d, n=1)
            if domain == "simplex":
                A = np.random.default_rng(0).dirichlet(np.ones(d), m)
                b = -(A**2).sum(axis=1) / 2
            times.append(min(pruning_time(A, b, domain) for _ in range(2)))
        figure = f"{times[1] / times[0]:.3g}x ({times[0]:.2g} s, then {times[1]:.2g} s)"
        row(f"cost of pruning 80,000 winners against 8,000, d = {d}, domain {domain}", figure, "at most 20x")


def pruning_in_many_inputs(m, d):
    for kind, nonzeros in [("dense", d), ("sparse", 5)]:
        A, b = half_losing(m, d, nonzeros)
        for domain in [(-1, 1), None, "simplex"]:
            ours = min(pruning_time(A, b, domain) for _ in range(2))
            peer = min(highs_leads(A, b, domain, strategy) for strategy in (DUAL_SIMPLEX, PRIMAL_SIMPLEX))
            ratio(f"pruning {m:,} {kind} pieces in {d:,} inputs, domain {domain}, against warm HiGHS", ours, peer, "1x")


def bench_pruning():
    reluc.max_affine(*problem(9, 2)[:2]).warm_up().prune()
    for d in (1, 2, 3):
        growth_of_pruning(d)
    for m, d in [(20, 1000), (200, 300), (2000, 100)]:
        pruning_in_many_inputs(m, d)
    if not CORPUS.exists():
        return row("pruning and laws on real files", "not measured: set RELUC_CORPUS")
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
    reluc.read(CORPUS / "mpc" / "double_integrator.npz")  # This loads the LP solver.
    path = CORPUS / "mpc" / "two_masses_2input.npz"
    start = time.perf_counter()
    f = reluc.read(path)
    seconds = time.perf_counter() - start
    f.warm_up()
    law = dict(np.load(path))
    net = reluc.compile(f)
    X = np.tile(law["x_test"], (4, 1))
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
