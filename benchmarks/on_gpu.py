"""`f(X)` on CUDA tensors, against eager torch."""

import torch

import reluc
from timing import problem, race, ratio, row


def bench_gpu():
    if not torch.cuda.is_available():
        row("Triton kernels against eager and compiled torch", "not measured: no CUDA device", "2x; 1.3x at d = 128")
        return

    def waited(function):
        return lambda: (function(), torch.cuda.synchronize())

    for m, d in [(1024, 2), (4096, 8), (4096, 32), (4096, 128)]:
        arrays = problem(m, d, "float32", 2**18)
        f, (A, b, X) = reluc.max_affine(*arrays[:2]), (torch.tensor(array, device="cuda") for array in arrays)
        forms = [
            lambda A=A, b=b, X=X: torch.addmm(b, X, A.T).amax(1),
            lambda A=A, b=b, X=X: ((X[:, None] * A).sum(2) + b).amax(1),
        ]
        times = race(waited(lambda f=f, X=X: f(X)), [waited(form) for form in (forms[0], *map(torch.compile, forms))])
        ratio(f"Triton against eager and compiled torch, m = {m}, d = {d}", *times, "2x" if d <= 32 else "1.3x")
