"""The bounds hold for the real lowering, and a wasteful one trips them, though its network is still right."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import reluc
from reluc import pipeline
from reluc.checks.bounds import depth_bound, unit_bound
from reluc.lower import carry, layers
from reluc.lower.layers import assemble
from reluc.lower.pair import pair
from reluc.lower.schedule import schedule
from support.cases import random_pieces
from support.recipes import domains, recipes, spares


@given(recipes(), domains, st.booleans(), spares)
def test_the_bounds_hold(recipe, domain, optimize, spare):
    f = recipe.envelope
    depth = depth_bound(f.program) + spare if optimize and spare else None
    net = reluc.compile(f, domain, optimize, depth=depth)
    assert net.units <= net.unit_bound and net.depth <= net.depth_bound


@given(st.integers(3, 400), st.integers(1, 40), st.integers(0, 6))
def test_the_closed_form_holds_with_chains_in_any_number_of_inputs(m, d, spare):
    f = reluc.max_affine(*random_pieces(np.random.default_rng(0), m, d))
    assert reluc.compile(f, depth=depth_bound(f.program) + spare).units <= unit_bound(f.program, spare=spare)


def nothing_ever_dies(monkeypatch):
    def wasteful(trees, optimize):
        timed = schedule(trees, optimize)
        return replace(timed, dies=np.full_like(timed.dies, trees.depth))

    monkeypatch.setattr(pipeline, "schedule", wasteful)


def every_max_is_padded(monkeypatch):
    monkeypatch.setattr(pipeline, "pair", lambda program, box, optimize, spare: pair(program, box, optimize=False))
    monkeypatch.setattr(pipeline, "assemble", lambda timed, box, optimize: assemble(timed, box, optimize=False))


def x_never_crosses(monkeypatch):
    def wasteful(rows, is_carried, box, waiting, optimize):
        return carry.choose_carries(rows, is_carried, box, None, optimize)

    monkeypatch.setattr(layers, "choose_carries", wasteful)


def lattice(rng):
    return reluc.max_affine(*random_pieces(rng, 9 * 33, 2), groups=np.arange(9 * 33) // 9)


def zigzag(rng):
    x = reluc.inputs(2)
    f = x[0]
    for i, (a, b) in enumerate(zip(*random_pieces(rng, 40, 2))):
        f = (reluc.maximum if i % 2 else reluc.minimum)(f, a @ x + b)
    return f


@pytest.mark.parametrize(
    ("waste", "build"),
    [
        (nothing_ever_dies, lattice),
        (nothing_ever_dies, zigzag),
        (every_max_is_padded, lattice),
        (x_never_crosses, zigzag),
    ],
)
def test_a_wasteful_lowering_of_a_nested_envelope_is_caught(waste, build, rng, monkeypatch):
    f = build(rng)
    bound = reluc.compile(f).unit_bound
    waste(monkeypatch)
    with pytest.raises(reluc.CheckFailed, match=f"past its bounds of {bound} "):
        reluc.compile(f)

    monkeypatch.setattr(pipeline, "require_within_bounds", lambda net: None)
    net = reluc.compile(f)
    X = rng.normal(size=(20, 2))
    assert_allclose(net(X), f.reference(X), atol=1e-9)
    assert net.units > bound and net.depth <= net.depth_bound


def test_the_bound_for_a_relu_network_is_its_units_and_x(rng):
    f = reluc.inputs(3)
    for _ in range(4):
        f = reluc.relu(rng.normal(size=(20, f.size)) @ f)
    assert reluc.compile(f.sum()).unit_bound == 4 * (20 + 2 * 3)
