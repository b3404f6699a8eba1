import itertools
import math
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import reluc
from support.cases import integer_points, random_envelope, random_pieces

OPTIONS = [{}, {"optimize": False}, {"domain": (-4, 4)}, {"domain": (-np.inf, 5)}]


@pytest.mark.parametrize("seed", range(150))
def test_networks_equal_the_envelope_exactly(seed):
    f, X, y = random_envelope(seed, steps=12)
    assert_array_equal(f.reference(X), y)
    for options in OPTIONS:
        net = reluc.compile(f, **options)
        net.validate()
        assert_array_equal(net(X), y)


@pytest.mark.parametrize("seed", range(40))
def test_files_and_modules_equal_the_envelope_exactly(seed, tmp_path):
    f, X, y = random_envelope(seed)
    net = reluc.compile(f, **OPTIONS[seed // 2 % 4])
    assert_array_equal(net.to_torch()(torch.tensor(X)).detach(), y)
    for form, dtype in itertools.product(["relu", "dense"], ["float64", "float32"]):
        reluc.export(net, tmp_path / "f.onnx", form=form, dtype=dtype)
        assert_array_equal(reluc.load(tmp_path / "f.onnx")(X), y)


@pytest.mark.parametrize("d", [1, 2, 8, 40])
def test_units_and_depth_meet_their_bounds(d, rng):
    for m in [*range(1, 36), 63, 64, 65, 97, 129, 700, 1025]:
        levels = math.ceil(math.log2(m))
        f = (reluc.max_affine if m % 3 else reluc.min_affine)(*random_pieces(rng, m, d))
        net, textbook = reluc.compile(f), reluc.compile(f, optimize=False)
        assert net.depth <= levels
        assert net.units <= min(1.5 * m + (2 * d + 1) * levels, 3 * (m - 1) + 2 * levels)
        assert (textbook.units, textbook.depth) == (3 * (2**levels - 1), levels)
        X = rng.normal(size=(20, d))
        assert_allclose(net(X), f.reference(X), atol=1e-12)
        assert_allclose(textbook(X), f.reference(X), atol=1e-12)


def test_1024_pieces_in_the_plane(rng):
    f = reluc.max_affine(*random_pieces(rng, 1024, 2))
    assert reluc.compile(f).units == 1569
    assert reluc.compile(f, domain=(-1, 1)).units == 1023 + 511 + 2


def test_the_textbook_count_holds_for_constant_and_repeated_pieces():
    assert reluc.compile(reluc.max_affine(np.zeros((5, 2)), np.zeros(5)), optimize=False).units == 21


def test_repeated_and_parallel_pieces_cost_nothing():
    f = reluc.max_affine([[1, 2]] * 50 + [[3, 4]] * 50, [*range(50), *[0] * 50])
    net = reluc.compile(f)
    assert (net.depth, net([0, 0]), net([100, 0])) == (1, 49, 300)


def test_operands_are_paired_shallowest_first(rng):
    deep = reluc.min_affine(*random_pieces(rng, 16, 2))
    f = reluc.maximum([deep, *(a @ reluc.inputs(2) for a in rng.normal(size=(16, 2)))])
    assert reluc.compile(f).depth == 5


@pytest.mark.parametrize("optimize", [True, False])
def test_huge_losers_never_absorb_the_winner(optimize):
    zero = 0 * reluc.inputs(1)
    assert reluc.compile(reluc.maximum(zero + 0.1, -1e30), optimize=optimize)([1]) == 0.1
    assert reluc.compile(reluc.maximum(7, reluc.minimum(zero + 5, -1e30)), optimize=optimize)([1]) == 7
    for places in itertools.permutations(range(6), 2):
        b = -1e30 * np.arange(1, 7)
        b[list(places)] = 0.125, 7
        A = np.arange(6.0)[:, None]
        expected = (A[:, 0] + b).max()
        assert reluc.compile(reluc.max_affine(A, b), optimize=optimize)([1]) == expected
        assert reluc.compile(reluc.min_affine(-A, -b), optimize=optimize)([1]) == -expected


def test_a_chain_nested_10000_deep(rng):
    x, X = reluc.inputs(2), integer_points(rng, 2, 8)
    f, y, same = x[0], X[:, 0], x[0]
    for i, (a, b) in enumerate(zip(rng.integers(-9, 9, (10_000, 2)), rng.integers(0, 300, 10_000))):
        piece = a @ x + (b if i % 2 else -b)
        f = reluc.minimum(f, piece) if i % 2 else reluc.maximum(f, piece)
        y = np.minimum(y, X @ a + b) if i % 2 else np.maximum(y, X @ a - b)
        same = reluc.maximum(same, piece)
    assert_array_equal(reluc.compile(pickle.loads(pickle.dumps(f)))(X), y)
    assert reluc.compile(same).depth <= 14


def test_side_branches_of_a_chain_wait_for_their_turn():
    x = reluc.inputs(1)
    f = x
    for i in range(300):
        f = reluc.maximum(1 - f, reluc.minimum(x + i, i - x))
    assert reluc.compile(f).units < 10 * 300


def test_a_dag_that_doubles_60_times():
    f = reluc.inputs(1)
    y = X = np.arange(-70.0, 70)
    for _ in range(60):
        f, y = reluc.maximum(f - 1, -f) + 0 * f, np.maximum(y - 1, -y)
    net = reluc.compile(f)
    assert net.units <= 3 * 60
    assert_array_equal(net(X[:, None]), y)


def test_a_domain_refuses_points_outside_it():
    net = reluc.compile(abs(reluc.inputs(2)).sum(), domain=([0, -1], [1, 1]))
    assert net([1 + 5e-7, -1]) == pytest.approx(2)
    with pytest.raises(reluc.Error, match="point 1 is outside the domain: input 0"):
        net([[0, 0], [-1e-5, 0]])
    assert "valid there only" in str(net.report())


def test_layers_and_the_graph_view_spell_the_same_network(rng):
    f = reluc.max_affine(*random_pieces(rng, 9, 2))
    net, values = reluc.compile(f), np.array([0.3, -2.0])
    graph = net.to_networkx()
    known = {(0, 0): values[0], (0, 1): values[1]}
    for node in sorted(graph)[2:]:
        total = graph.nodes[node]["bias"] + sum(known[j] * w for j, _, w in graph.in_edges(node, data="weight"))
        known[node] = max(total, 0) if graph.nodes[node]["kind"] == "relu" else total
    assert len(graph) == 2 + net.units + 1
    assert known[net.depth + 1, 0] == pytest.approx(f(values))
    for i, (W, b) in enumerate(net.layers):
        values = W @ (values.clip(0) if i else values) + b
    assert values[0] == pytest.approx(known[net.depth + 1, 0])


def test_the_torch_module_is_small_and_differentiable(rng):
    A, b = random_pieces(rng, 5000, 2)
    module = reluc.compile(reluc.max_affine(A, b)).to_torch()
    assert sum(p.numel() for p in module.parameters()) < 10 * 5000
    x = torch.tensor([0.3, -0.2], dtype=torch.float64, requires_grad=True)
    module(x).backward()
    assert_allclose(x.grad, A[(A @ [0.3, -0.2] + b).argmax()])


@pytest.mark.parametrize("domain", [(-1e20, 1e20), (-1e20, np.inf), (0, 1e20)])
def test_a_very_wide_domain_rounds_no_small_input_away(domain):
    assert reluc.compile(reluc.parse("max(x, y, 0.5, -x)"), domain)([0.3, 0.7]) == pytest.approx(0.7, abs=1e-15)


@pytest.mark.parametrize("flag", [0, 1, 2, 1.0, None, np.True_])
def test_a_flag_counts_by_its_truth(flag):
    f = reluc.parse("max(x, -x, 1)")
    net = reluc.compile(f, optimize=flag, prune=flag)
    assert net.widths == reluc.compile(f, optimize=bool(flag)).widths
    assert_array_equal(net([[-3], [0], [3]]), [3, 1, 3])
