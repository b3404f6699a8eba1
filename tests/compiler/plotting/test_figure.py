import numpy as np
import pytest
from matplotlib.image import imread

import reluc
from support.cases import random_pieces


@pytest.mark.parametrize("kind", ["line", "cells", "contours", "error", "surface", "rate", "tree", "widths"])
def test_every_kind_draws_and_keeps_names_as_text(kind, tmp_path, rng):
    envelopes = [reluc.max_affine(*random_pieces(rng, m, 3)).named([r"$\frac{$", "b", "c"]) for m in (5, 9)]
    subject = envelopes if kind in ("rate", "error") else envelopes[0]
    reluc.plot(subject, tmp_path / "f.png", kind, target=lambda X: (X**2).sum(axis=1))
    assert imread(tmp_path / "f.png").std() > 0.02


def test_what_is_drawn_is_the_envelope(rng):
    f = reluc.max_affine(*random_pieces(rng, 7, 3))
    (ax,) = reluc.plot(f, inputs=1, at=[0.5, 0, 2], domain=(-3, 3)).axes
    x, y = ax.lines[0].get_data()
    np.testing.assert_allclose(y, f(np.c_[0.5 + 0 * x, x, 2 + 0 * x]))
    assert len(ax.collections[0].get_segments()) == 7
    maps = reluc.plot([f + 1, f - 3], kind="error", target=f).axes[:2]
    assert [ax.collections[0].get_clim() for ax in maps] == [pytest.approx((-3, 3))] * 2
    swapped = f.of(reluc.inputs(3)[::-1]).named(["c", "b", "a"])
    assert (
        reluc.plot(f.named(["a", "b", "c"]), kind="error", target=swapped).axes[0].collections[0].get_array().max()
        < 1e-12
    )
    net = reluc.compile(f)
    assert [bar.get_height() for bar in reluc.plot(net).axes[0].patches] == net.widths


def test_the_command(cli, tmp_path):
    assert cli("plot", "max(x, y, z)", "--inputs", "z,x", "--at", "0,0.5,0", "-o", tmp_path / "f.svg")[0] == 0
    assert "<svg" in (tmp_path / "f.svg").read_text()
    assert "needs a target" in cli("plot", "max(x, y)", "--kind", "error", "-o", tmp_path / "f.png")[2]


def test_nothing_is_drawn_outside_a_domain():
    f = reluc.parse("max(x, 2*x - 10, -x)")
    pruned = f.prune((3, 5))
    for figure in (
        reluc.plot(pruned),
        reluc.plot(pruned, domain=(-100, 100)),
        reluc.plot([f, pruned], domain=(-100, 100)),
        reluc.plot(f, target=pruned),
        reluc.plot(reluc.compile(f, (3, 5)), kind="line", domain=(-100, 100)),
    ):
        x, y = figure.axes[0].lines[0].get_data()
        assert (x[0], x[-1]) == (3, 5)
        np.testing.assert_allclose(y, x)
    with pytest.raises(reluc.Error, match="outside the domain"):
        reluc.plot(pruned, domain=(50, 100))
    with pytest.raises(reluc.Error, match="at = .* outside the domain"):
        reluc.plot(reluc.parse("max(x, y, 2*y - 9)").prune((0, 1)), inputs="x", at=[0, 50])


@pytest.mark.parametrize("kind", ["line", "cells", "contours", "error", "surface", "rate"])
def test_what_was_pruned_for_the_simplex_is_drawn_on_it(kind):
    f = reluc.parse("max(x, y, z, 0.2)")
    pruned = f.prune("simplex")
    assert pruned.domain.strict
    ax = reluc.plot(pruned, kind=kind, target=f + 1).axes[0]
    if kind == "line":
        x, y = ax.lines[0].get_data()
        np.testing.assert_allclose(y, np.maximum(x, (1 - x) / 2))
