"""NumPy archives."""

import numpy as np
import pytest

import reluc
from support.cases import random_pieces


def test_npz(tmp_path, rng):
    A, b = random_pieces(rng, 5, 2)
    np.savez(tmp_path / "f.npz", A=A, b=b)
    assert reluc.read(tmp_path / "f.npz")([1, 2]) == pytest.approx((A @ [1, 2] + b).max())
    np.savez(tmp_path / "f.npz", A=np.array([None]), b=b)
    with pytest.raises(reluc.Error, match="archive of numbers"):
        reluc.read(tmp_path / "f.npz")
