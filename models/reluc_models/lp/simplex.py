"""Many small linear programs at once, by the dual simplex method on a dense basis inverse."""

import numpy as np

from reluc_runtime.cpu.jit import (
    NEXT_BLOCK,
    Counters,
    Float64Matrix,
    Float64Vector,
    Int64Matrix,
    Written,
)
from reluc_runtime.cpu.simd import claim

FEASIBLE = 1e-13  # A violation below this, times the point's size, is rounding.
PIVOT = 1e-11
STRETCH = 256  # A scan takes the worst row of each stretch into the working set.
CLAIMED = 16


def solve(
    counters: Counters,
    columns: Float64Matrix,
    h: Float64Vector,
    ranges: Int64Matrix,
    C: Float64Matrix,
    lo: Float64Matrix,
    hi: Float64Matrix,
    values: Written[Float64Vector],
    points: Written[Float64Matrix],
    bases: Written[Int64Matrix],
    multipliers: Written[Float64Matrix],
) -> None:
    """See `problems.maximise`. `columns` is G transposed. A basis holds rows, or -1 for a side of the box."""
    n, room = C.shape[1], 4096
    inverse, rhs, y, w, row, z = np.empty((n, n)), np.empty(n), np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    working, ids, excess = np.empty((room, n + 1)), np.empty(room, np.int64), np.empty(STRETCH)
    for _ in range(0, len(C), CLAIMED):
        first = claim(counters, NEXT_BLOCK) * CLAIMED
        for problem in range(first, min(first + CLAIMED, len(C))):
            box, size, value = problem % len(lo), 0, np.nan
            # The box's best corner is optimal while the rows are ignored. Each pivot then brings in a violated one.
            inverse[:] = 0
            for k in range(n):
                up = C[problem, k] >= 0
                inverse[k, k], rhs[k] = (1.0, hi[box, k]) if up else (-1.0, -lo[box, k])
                y[k], bases[problem, k] = abs(C[problem, k]) + 1e-17 * (1 + k / n), -1
            for _step in range(100 + 50 * n):
                largest = 1.0
                for k in range(n):
                    total = 0.0
                    for i in range(n):
                        total += inverse[i, k] * rhs[i]
                    z[k], largest = total, max(largest, abs(total))
                noise = FEASIBLE * largest
                for i in range(n):  # The basis rows hold with equality, so what they miss by is rounding too.
                    if bases[problem, i] >= 0:
                        total = -rhs[i]
                        for k in range(n):
                            total += columns[k, bases[problem, i]] * z[k]
                        noise = max(noise, 4 * abs(total))
                worst, entering, side = noise, -1, -1
                for i in range(size):
                    total = -working[i, n]
                    for k in range(n):
                        total += working[i, k] * z[k]
                    if total > worst:
                        worst, entering = total, i
                for k in range(n):
                    if max(z[k] - hi[box, k], lo[box, k] - z[k]) > worst:
                        worst, side = max(z[k] - hi[box, k], lo[box, k] - z[k]), k
                if entering < 0 and side < 0:
                    for part in range(3):
                        for start in range(ranges[problem, 2 * part], ranges[problem, 2 * part + 1], STRETCH):
                            count = min(STRETCH, ranges[problem, 2 * part + 1] - start)
                            for i in range(count):
                                excess[i] = -h[np.uint64(start + i)]
                            for k in range(n):
                                factor = z[k]
                                for i in range(count):
                                    excess[i] += columns[k, np.uint64(start + i)] * factor
                            at, most = -1, noise
                            for i in range(count):
                                if excess[i] > most:
                                    at, most = start + i, excess[i]
                            if at >= 0 and (size < room or most > worst):
                                size = min(size, room - 1)
                                for k in range(n):
                                    working[size, k] = columns[k, at]
                                working[size, n], ids[size] = h[at], at
                                if most > worst:
                                    worst, entering = most, size
                                size += 1
                    if entering < 0:
                        value = 0.0
                        for k in range(n):
                            value += C[problem, k] * z[k]
                        break
                for k in range(n):
                    row[k] = working[entering, k] if side < 0 else (k == side) * np.sign(z[side] - hi[box, side])
                leaving, ratio, biggest = -1, np.inf, 0.0
                for i in range(n):
                    total = 0.0
                    for k in range(n):
                        total += row[k] * inverse[i, k]
                    w[i], biggest = total, max(biggest, abs(total))
                for i in range(n):
                    if w[i] > PIVOT * biggest and (y[i] + 1e-18) / w[i] < ratio:
                        leaving, ratio = i, (y[i] + 1e-18) / w[i]
                if leaving < 0:
                    value = -np.inf
                    break
                for k in range(n):
                    inverse[leaving, k] /= w[leaving]
                for i in range(n):
                    if i != leaving:
                        y[i] = max(y[i] - ratio * w[i], 0.0)
                        for k in range(n):
                            inverse[i, k] -= w[i] * inverse[leaving, k]
                y[leaving], bases[problem, leaving] = ratio, ids[entering] if side < 0 else -1
                if side < 0:
                    rhs[leaving] = working[entering, n]
                else:
                    rhs[leaving] = hi[box, side] if row[side] > 0 else -lo[box, side]
            values[problem] = value
            for k in range(n):
                points[problem, k], multipliers[problem, k] = z[k], y[k]
