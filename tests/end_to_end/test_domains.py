"""Whatever is made from a function with a domain refuses the points outside it."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import reluc
from reluc_runtime.tensor_domain import is_outside

SOURCE = reluc.parse("max(x, 2*x - 10, -x)")
PRUNED = SOURCE.prune((0, 1))
NETWORK = reluc.compile(SOURCE, (0, 1))
ON_SIMPLEX = reluc.parse("max(x, y, 3*x + 3*y - 4)").prune("simplex")


def on_tensors(function, **options):
    return lambda X: function(torch.tensor(X, **options)).detach()


MADE = {
    "itself": lambda: PRUNED,
    "lists": lambda: lambda X: PRUNED(X.tolist()),
    "nested": lambda: reluc.minimum(PRUNED, 5) + abs(PRUNED) - PRUNED,
    "reference": lambda: PRUNED.reference,
    "pickle": lambda: pickle.loads(pickle.dumps(PRUNED)),
    "tensors": lambda: on_tensors(PRUNED),
    "autograd": lambda: on_tensors(PRUNED, requires_grad=True),
    "module": lambda: on_tensors(PRUNED.to_torch()),
    "module's envelope": lambda: PRUNED.to_torch().to_envelope(),
    "network's module": lambda: on_tensors(NETWORK.to_torch()),
    "network from torch": lambda: reluc.from_torch(NETWORK.to_torch()),
}


@pytest.mark.parametrize("name", MADE)
def test_values_are_right_inside_and_refused_outside(name):
    f = MADE[name]()
    assert_allclose(f(np.array([[0.5], [np.nan], [1]])), [0.5, np.nan, 1])
    for X in ([100.0], [[100.0]], [[0.5], [100.0]]):
        with pytest.raises(reluc.Error, match="outside the domain"):
            f(np.array(X))


@pytest.mark.parametrize("method", ["winner", "gradient", "hessian"])
@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_the_other_results_are_refused_too(method, convert):
    with pytest.raises(reluc.Error, match="outside the domain"):
        getattr(PRUNED, method)(convert([100.0]))


def test_the_simplex_is_kept_to():
    for f in (ON_SIMPLEX, ON_SIMPLEX.to_torch(), reluc.compile(ON_SIMPLEX).to_torch()):
        assert f(np.array([0.25, 0.75])) == 0.75
        with pytest.raises(reluc.Error, match="sum to 1"):
            f(np.array([1.0, 1.0]))


def test_the_check_for_other_devices_agrees():
    X = torch.tensor([[0.5, 0.5], [1, 1], [2, -1], [np.nan, 0]])
    assert is_outside(ON_SIMPLEX.domain, X).any(dim=1).tolist() == [False, True, True, False]


def test_where_torch_cannot_refuse_it_gives_nan():
    module, X = PRUNED.to_torch(), torch.tensor([[0.5], [100.0]])
    exported = torch.export.export(module, (X,)).module()
    for values in (torch.vmap(module)(X), exported(X)):
        assert_allclose(values.detach(), [0.5, np.nan])
    with pytest.raises(reluc.Error, match="outside the domain"):
        torch.func.grad(module)(X[1])


def test_a_trained_network_comes_back_with_its_domain():
    module = NETWORK.to_torch()
    with torch.no_grad():
        module.layers[-1].bias += 1
    f = reluc.from_torch(module)
    assert (f([0.5]), f.domain.to_json(), f.input_names) == (1.5, [[0], [1]], ["x"])


def test_a_networks_module_refuses_a_point_that_rounding_spoils():
    module = reluc.compile(reluc.parse("min(x, y)")).to_torch()
    assert module.to_envelope()([0.3, 1e20]) == 0.3
    with pytest.raises(reluc.Error, match="so far out"):
        module(np.array([0.3, 1e20]))


def test_a_part_with_a_domain_is_not_read_as_holding_everywhere():
    with pytest.raises(reluc.Error, match="holds only on a domain"):
        reluc.from_torch(torch.nn.Sequential(torch.nn.Tanh(), PRUNED.to_torch()), 1)


@pytest.mark.parametrize(
    ("f", "cost", "least"),
    [(PRUNED, [0, 1], 0), (PRUNED, [-2, 1], -1), (SOURCE.prune((2, None)), [0, 1], 2), (ON_SIMPLEX, [0, 0, 1], 0.5)],
)
def test_an_epigraph_keeps_to_the_domain(f, cost, least):
    assert linprog(cost, *f.epigraph(), bounds=(None, None)).fun == pytest.approx(least)


def test_a_plot_shows_the_domain():
    assert reluc.plot(PRUNED).axes[0].get_xlim() == (0, 1)


@pytest.mark.parametrize(
    ("domain", "lo", "hi"),
    [
        ([(2, 3)], [2], [3]),
        ([(0, 1), (2, 3), (4, 5)], [0, 2, 4], [1, 3, 5]),
        ({"b": (0, 1), "a": (2, 3)}, [0, 2], [1, 3]),
        (({"b": 0, "a": 2}, {"a": 3, "b": 1}), [0, 2], [1, 3]),
        (reluc.parse("x - 2").prune((1, 5)), [1], [2]),
    ],
)
def test_approximate_reads_a_domain_as_the_rest_do(domain, lo, hi):
    box = reluc.approximate(lambda X: (X**2).sum(axis=1), domain, pieces=1).error.box
    assert_allclose([box.lo, box.hi], [lo, hi])


def test_approximate_refuses_two_pairs():
    with pytest.raises(reluc.Error, match="two ways"):
        reluc.approximate(lambda X: (X**2).sum(axis=1), [(0, 1), (2, 3)], pieces=1)


def test_a_float32_point_that_rounding_took_far_outside_is_refused(path):
    start = 1.7e9  # Float32 numbers are 128 apart here.
    f = reluc.parse(f"max(x - {start}, 5)").prune((start + 10, start + 110))
    reluc.export(f, path)
    for evaluate in (f, reluc.load(path)):
        assert evaluate([start + 10]) == pytest.approx(10)
        with pytest.raises(reluc.Error, match="outside"):
            evaluate(np.float32([start + 10]))
