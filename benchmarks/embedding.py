"""Exported C: one point of a real controller against solving its QP online, and its size against its regions."""

import importlib.util
import os
import shlex
import subprocess
import time
from pathlib import Path

import numpy as np
from scipy import linalg

import reluc
from timing import CORPUS, problem, row

CC = shlex.split(os.environ.get("CC", "cc"))
ROUNDS = 200

# Prints the seconds for one point, in the quickest of many passes over all the points.
CLOCK = """
#include <stdio.h>
#include <time.h>
#include "law.h"

static float x[POINTS][LAW_INPUTS], y[POINTS][LAW_OUTPUTS];

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

int main(void)
{
    double best = 1e9;
    if (fread(x, sizeof x, 1, stdin) != 1)
        return 1;
    for (double end = now() + 0.5; now() < end;) {
        double start = now();
        for (int i = 0; i < POINTS; i++)
            law(x[i], y[i]);
        double taken = now() - start;
        best = taken < best ? taken : best;
    }
    printf("%g", best / POINTS);
    return 0;
}
"""


def seconds_in_c(X, flags):
    """For one point of law.c."""
    Path("clock.c").write_text(CLOCK)
    subprocess.run([*CC, *flags.split(), f"-DPOINTS={len(X)}", "clock.c", "law.c", "-o", "clock"], check=True)
    return float(subprocess.run(["./clock"], input=X.astype("float32").tobytes(), capture_output=True).stdout)


def object_bytes():
    subprocess.run([*CC, "-O2", "-c", "law.c"], check=True)
    return int(subprocess.run(["size", "law.o"], capture_output=True, text=True).stdout.splitlines()[1].split()[0])


def condensed(law):
    """H and F of the QP that the law solves: the least u'Hu / 2 + (Fx)'u over all the moves u, within their limits."""
    A, B, steps = law["A"], law["B"], int(law["N"])
    powers = [np.linalg.matrix_power(A, k) for k in range(steps + 1)]
    from_moves = np.block([[powers[i - j] @ B if j <= i else 0 * B for j in range(steps)] for i in range(steps)])
    state_cost = linalg.block_diag(*[law["Q"]] * (steps - 1), law["P"])
    H = from_moves.T @ state_cost @ from_moves + linalg.block_diag(*[law["R"]] * steps)
    return H, from_moves.T @ state_cost @ np.vstack(powers[1:])


def seconds_in_daqp(law, X, starts_warm):
    """Each point's quickest solve by DAQP's own clock, which counts neither setup nor update; and its first move."""
    import daqp

    H, F = condensed(law)
    limit = np.tile(law["u_max"], int(law["N"]))
    model = daqp.Model()
    model.setup(H, F @ X[0], np.zeros((0, len(H))), limit, -limit)
    sense = None if starts_warm else np.zeros(len(H), np.intc)
    times = np.empty((ROUNDS, len(X)))
    moves = np.empty((len(X), len(law["u_max"])))
    for turn in range(ROUNDS):
        for i, x in enumerate(X):
            model.update(f=F @ x, sense=sense)
            u, _, _, info = model.solve()
            times[turn, i] = info["solve_time"]
            moves[i] = u[: moves.shape[1]]
    return times.min(axis=0), moves


def closed_loop(f, law):
    """The states of 25 runs of 20 steps. Each is near the one before, which suits a warm start."""
    states = [law["x_test"][:25] / 2]
    for _ in range(19):
        states.append(states[-1] @ law["A"].T + f(states[-1]) @ law["B"].T)
    return np.stack(states, axis=1).reshape(-1, f.inputs).clip(law["lo"], law["hi"])


def bench_c_law():
    if not CORPUS.exists():
        return
    path = CORPUS / "mpc" / "two_masses_2input.npz"
    law = dict(np.load(path))
    f = reluc.read(path)
    report = reluc.export(f, "law.c", dtype="float32", domain=(law["lo"], law["hi"]))
    regions = 4 * sum(law[name].size for name in "HhFg")
    built = object_bytes()
    figure = f"{regions / built:.3g}x ({built:,} bytes with its code, against {regions:,})"
    row("two_masses_2input as C, against its regions as float32 tables", figure, "3x")
    row("its tables, RAM and operations", f"{report.flash_bytes:,} B, {report.ram_bytes:,} B, {report.operations:,}")

    ours = {flags: seconds_in_c(law["x_test"], flags) for flags in ("-O2", "-O2 -march=native")}
    row("one point", "; ".join(f"{seconds * 1e6:.2f} µs with `{flags}`" for flags, seconds in ours.items()))
    if importlib.util.find_spec("daqp") is None:
        row("against DAQP", "not measured; pip install daqp")
        return
    for name, X, starts_warm in [("random states", law["x_test"], False), ("a closed loop", closed_loop(f, law), True)]:
        times, moves = seconds_in_daqp(law, X, starts_warm)
        np.testing.assert_allclose(moves, f(X), atol=1e-5)
        gains = times / ours["-O2"]
        figure = f"{gains.mean():.2g}x its mean of {times.mean() * 1e6:.2f} µs, {gains.max():.2g}x its slowest point"
        row(f"`-O2` against DAQP, {'warm' if starts_warm else 'cold'}, on {name}", figure, "5x")


def bench_c_pieces():
    A, b, X = problem(100_000, 8, n=16)
    start = time.perf_counter()
    report = reluc.export(reluc.max_affine(A, b), "law.c", dtype="float32")
    exporting = time.perf_counter() - start
    figure = f"{exporting:.2g} s to export and check; {report.ram_bytes:,} B of RAM"
    row("100,000 pieces in 8 inputs as C", f"{figure}; {seconds_in_c(X, '-O2') * 1e6:.0f} µs a point")
