"""Reading only a part of a law."""

import numpy as np
import pytest

import reluc
from support.law_files import continuous_outputs, save_npz


@pytest.fixture
def law(tmp_path):
    save_npz(tmp_path / "law.npz")
    return tmp_path / "law.npz"


def test_a_jump_in_another_output_does_not_matter(law, rng):
    with pytest.raises(reluc.Error, match=r"law\.npz: "):
        reluc.read(law)
    X = rng.uniform(-2, 2, (50, 2))
    f = reluc.read(law, outputs=["u2", "u0"])
    assert f.output_names == ["u2", "u0"]
    assert f(X) == pytest.approx(continuous_outputs(X)[:, ::-1])
    assert reluc.read(law, outputs=[-1, 0, 0])(X) == pytest.approx(continuous_outputs(X)[:, [1, 0, 0]])
    with pytest.raises(reluc.Error, match="no output is named 'violation'"):
        reluc.read(law, outputs="violation")


def test_a_jump_outside_the_domain_does_not_matter(law):
    f = reluc.read(law, domain=(-0.25, 0.25))
    assert f([0.25, 0]) == pytest.approx([0.5, 5, 3.25])
    with pytest.raises(reluc.Error, match="outside the domain"):
        f([1, 0])


@pytest.mark.parametrize("outputs", [["violation"], ["violation", "u0"], ["u0"]])
def test_the_violation_is_chosen_as_any_output_is(law, outputs):
    f = reluc.read(law, feasibility=True, outputs=outputs)
    assert f.output_names == outputs
    assert f[0]([-1, 0]) <= 0 < f[0]([11, 0])


def test_float32_arrays(law):
    save_npz(law, np.dtype(">f4"))
    assert reluc.read(law, outputs=0)([0.25, 0]) == 0.5


def test_other_sources_take_only_outputs():
    assert reluc.read("stack(x, abs(x))", outputs=1)([-2]) == 2
    for option in ({"domain": (0, 1)}, {"tolerance": 1e-6}):
        with pytest.raises(reluc.Error, match="only a piecewise-affine law"):
            reluc.read("abs(x)", **option)
