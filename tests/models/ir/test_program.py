"""How a program prints, and what `validate` catches."""

from dataclasses import replace

import numpy as np
import pytest

import reluc


def test_a_small_program_reads_like_its_formula():
    f = reluc.parse("max(x, 2*y - 1)")
    assert str(reluc.stack(f, 3 - 0.5 * f, f).program).splitlines() == [
        "v0 = x",
        "v1 = -1 + 2*y",
        "v2 = max(v0, v1)",
        "v3 = v2  -> output 0",
        "v4 = 3 - 0.5*v2  -> output 1",
        "v5 = v2  -> output 2",
    ]
    assert str(f.smooth(0.25).program).endswith("v2 = logsumexp[tau=0.25](v0, v1)  -> output 0")


def test_names_stay_text():
    assert "\x1b" not in str(reluc.inputs(["a\x1b[2J", "b"]).max().program)


def test_every_stage_is_abridged_when_it_is_large(rng):
    f = reluc.max_affine(rng.normal(size=(3000, 40)), rng.normal(size=3000))
    net = reluc.compile(f)
    for stage in (f.program, f.plan, net.trees, net):
        lines = str(stage).splitlines()
        assert len(lines) <= 41 and max(map(len, lines)) < 1000
        assert "more ..." in str(stage) and "output 0" in lines[-1]


PROGRAM = reluc.parse("2 * max(x, y)").program


@pytest.mark.parametrize(
    ("damage", "invariant"),
    [
        ({"links": PROGRAM.links[::-1]}, "sorted by target"),
        ({"links": replace(PROGRAM.links, source=np.array([0, 3, 2]))}, "earlier step"),
        ({"links": replace(PROGRAM.links, coefficient=np.array([1, 5, 2]))}, "no coefficient"),
        ({"links": replace(PROGRAM.links, number=np.array([0, 1, 1]))}, "only members have numbers"),
        ({"is_max": np.array([False, True, True, False])}, "all sums or all maxima"),
        ({"outputs": np.array([2])}, "some output needs"),
    ],
)
def test_validate_names_the_broken_invariant(damage, invariant):
    PROGRAM.validate()
    with pytest.raises(AssertionError, match=invariant):
        replace(PROGRAM, **damage).validate()
