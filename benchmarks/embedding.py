"""Exported C: one point of a real controller against solving its QP online, and its size against its regions."""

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
DAQP = os.environ.get("DAQP")  # The folder of its source that holds src and include.
DAQP_FLAGS = "-O3 -fassociative-math -fno-signed-zeros -fno-trapping-math"  # Those of its own build.

# Writes the seconds for one point, in the quickest of many passes over all the points; and then the results.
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
    float seconds = best / POINTS;
    fwrite(&seconds, sizeof seconds, 1, stdout);
    fwrite(y, sizeof y, 1, stdout);
    return 0;
}
"""

# The same function as law.c, by solving the QP. It is set up once, and each state changes only its linear term.
ONLINE = """
#include "api.h"
#include "utils.h"
#include "law.h"
#include "problem.h"

static double f[MOVES], u[MOVES];
static int inactive[MOVES];
static DAQPProblem qp = {.n = MOVES, .m = MOVES, .ms = MOVES, .H = H, .f = f, .bupper = hi, .blower = lo};
static DAQPWorkspace work;

void law(const float *x, float *y)
{
    DAQPResult result = {.x = u};
    if (!work.qp) {
        qp.sense = inactive;
        setup_daqp(&qp, &work, NULL);
    }
    for (int i = 0; i < MOVES; i++) {
        f[i] = 0;
        for (int k = 0; k < LAW_INPUTS; k++)
            f[i] += F[i * LAW_INPUTS + k] * x[k];
    }
    daqp_update_ldp(DAQP_UPDATE_v | (STARTS_WARM ? 0 : DAQP_UPDATE_sense), &work, &qp);
    daqp_solve(&result, &work);
    for (int i = 0; i < LAW_OUTPUTS; i++)
        y[i] = u[i];
}
"""


def timed(X, *arguments):
    """The seconds for one point of the `law` that the compiler builds from these arguments, and its results."""
    Path("clock.c").write_text(CLOCK)
    subprocess.run([*CC, f"-DPOINTS={len(X)}", "clock.c", *arguments, "-o", "clock"], check=True)
    done = subprocess.run(["./clock"], input=X.astype("float32").tobytes(), capture_output=True, check=True)
    written = np.frombuffer(done.stdout, "float32")
    return written[0], written[1:].reshape(len(X), -1)


def seconds_in_c(X, flags):
    return timed(X, "law.c", *flags.split())[0]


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


def build_daqp(law):
    """The compiler's arguments for a `law` that calls DAQP."""
    H, F = condensed(law)
    limit = np.tile(law["u_max"], int(law["N"]))
    lines = [f"#define MOVES {len(H)}"]
    for name, array in {"H": H, "F": F, "lo": -limit, "hi": limit}.items():
        lines.append(f"static const double {name}[] = {{{', '.join(map(repr, array.ravel().tolist()))}}};")
    Path("problem.h").write_text("\n".join(lines) + "\n")
    Path("online.c").write_text(ONLINE)
    flags = [*DAQP_FLAGS.split(), f"-I{DAQP}/include"]
    sources = sorted(Path(DAQP, "src").glob("*.c"))
    subprocess.run([*CC, *flags, "-c", *sources], check=True)
    return [*flags, "online.c", *(f"{source.stem}.o" for source in sources), "-lm"]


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
    if DAQP is None:
        row("against DAQP", "not measured; set DAQP to the folder of its C source")
        return
    online = build_daqp(law)
    for name, X, starts_warm in [("random states", law["x_test"], False), ("a closed loop", closed_loop(f, law), True)]:
        seconds, moves = timed(X, f"-DSTARTS_WARM={starts_warm:d}", *online)
        np.testing.assert_allclose(moves, f(X), atol=1e-5)
        figure = f"{seconds / ours['-O2']:.2g}x its {seconds * 1e6:.2f} µs"
        row(f"`-O2` against DAQP, {'warm' if starts_warm else 'cold'}, on {name}", figure, "5x")


def bench_c_pieces():
    A, b, X = problem(100_000, 8, n=16)
    start = time.perf_counter()
    report = reluc.export(reluc.max_affine(A, b), "law.c", dtype="float32")
    exporting = time.perf_counter() - start
    figure = f"{exporting:.2g} s to export and check; {report.ram_bytes:,} B of RAM"
    row("100,000 pieces in 8 inputs as C", f"{figure}; {seconds_in_c(X, '-O2') * 1e6:.0f} µs a point")
