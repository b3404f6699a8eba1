import os
import subprocess
import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from reluc_runtime.cpu.jit import NEXT_BLOCK, TALLY, Counters, Fields, Matrix, Vector, Written, compiled, share
from reluc_runtime.cpu.simd import claim


class Line(NamedTuple):
    slope: float
    intercepts: Vector


def apply_line(counters: Counters, line_fields: Fields[Line], X: Matrix, out: Written[Matrix]) -> None:
    line = Line(*line_fields)
    while True:
        row = claim(counters, NEXT_BLOCK)
        if row >= len(X):
            return
        for k in range(X.shape[1]):
            out[row, k] = line.slope * X[row, k] + line.intercepts[k]
        claim(counters, TALLY)


def write_unmarked(X: Vector) -> None:
    X[0] = 1


def test_annotations_give_the_types_and_threads_do_each_block_once():
    function = compiled(apply_line, np.dtype("float32"))
    X = np.arange(3000, dtype=np.float32).reshape(-1, 3)
    X.flags.writeable = False
    line = Line(slope=2.0, intercepts=np.float32([1, 2, 3]))
    out = np.empty_like(X)
    assert share(function, 4, tuple(line), X, out) == len(X)
    assert_array_equal(out, 2 * X + [1, 2, 3])
    with pytest.raises(TypeError):
        share(function, 1, tuple(line), X.astype(np.float64), out)


def test_an_array_is_read_only_unless_it_is_marked():
    with pytest.raises(numba.TypingError):
        compiled(write_unmarked)


def test_a_second_process_takes_the_kernel_from_the_disk_cache(tmp_path):
    code = (
        "import reluc; f = reluc.parse('min(max(x, y, 0), 1)').warm_up();"
        "print(len(f.runner.evaluator(f.dtype).kernel._function.stats.cache_hits))"
    )
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    hits = [subprocess.check_output([sys.executable, "-c", code], env=env, text=True).strip() for _ in range(2)]
    assert hits == ["0", "1"]


AFTER_THE_MAIN_THREAD = """
import atexit, sys, threading
import numpy as np
import reluc

def evaluate():
    rng = np.random.default_rng(0)
    A, b, X = rng.normal(size=(500, 8)), rng.normal(size=500), rng.normal(size=(20_000, 8))
    f = reluc.max_affine(A, b).prune((-9, 9))
    print(np.allclose(f.warm_up()(X), (X @ A.T + b).max(axis=1)))

if sys.argv[1] == "early":
    evaluate()
threading.Thread(target=lambda: (threading.main_thread().join(), evaluate())).start()
atexit.register(evaluate)
"""


@pytest.mark.parametrize(("first_use", "calls"), [("early", 3), ("late", 2)])
def test_a_large_call_works_after_the_main_thread_has_ended(first_use, calls):
    result = subprocess.run([sys.executable, "-c", AFTER_THE_MAIN_THREAD, first_use], capture_output=True, text=True)
    assert (result.stdout.split(), result.stderr) == (["True"] * calls, "")
