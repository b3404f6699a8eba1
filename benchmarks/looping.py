"""A closed loop: one point for each call, from a process that has just started."""

import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

import reluc

CALLS = 4000
LAST = 1000  # The calls whose median is the time of a warm one.


def bench_loop():
    from timing import CORPUS, row  # The loop's own process has no use for onnxruntime.

    for path in sorted(CORPUS.glob("mpc/*.npz")):
        if "x_test" not in np.load(path):
            continue
        reluc.read(path, outputs=0).save("law.json")  # Reading a law may itself load the kernels.
        for call in ("value", "winner", "gradient", "network"):
            row(f"{path.stem}, {call}, {CALLS:,} calls", _in_new_process(path, call))
        with tempfile.TemporaryDirectory() as empty:
            row(f"{path.stem}, value, before numba has cached", _in_new_process(path, "value", NUMBA_CACHE_DIR=empty))


def _in_new_process(path, call, **settings):
    output = subprocess.check_output([sys.executable, __file__, path, call], env=os.environ | settings)
    seconds = np.array(json.loads(output))
    first = np.median(seconds[:20])
    last = np.median(seconds[-LAST:])
    return f"{seconds.sum():.2g} s in all; {first * 1e6:,.0f} µs at first, {last * 1e6:.3g} µs at last"


def _loop(path, call):
    f = reluc.read("law.json")
    X = np.resize(np.load(path)["x_test"], (CALLS, f.inputs))
    if call == "network":
        function = reluc.compile(f, (X.min(axis=0), X.max(axis=0)))
    else:
        function = {"value": f, "winner": f.winner, "gradient": f.gradient}[call]
    seconds = []
    for x in X:
        start = time.perf_counter()
        function(x)
        seconds.append(time.perf_counter() - start)
    return seconds


if __name__ == "__main__":
    print(json.dumps(_loop(*sys.argv[1:])))
