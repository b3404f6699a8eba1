"""The GPU's path, through the public methods. With a CUDA device these tests run on it."""

import weakref

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

import reluc
from reluc_runtime import tensors
from reluc_runtime.base.box import Box
from reluc_runtime.gpu import card, evaluator, in_torch
from reluc_runtime.tensor_domain import is_plainly_inside
from support.cases import random_envelope, random_pieces, tangent_planes
from support.on_device import DEVICE, HAS_CUDA, as_on_a_gpu, evaluator_of, on_device

pytestmark = pytest.mark.filterwarnings("error:reluc is using", "ignore::RuntimeWarning")
pytest.importorskip("triton", reason="Triton has no wheel for this platform")
needs_cuda = pytest.mark.skipif(not HAS_CUDA, reason="needs a CUDA device")
both_types = pytest.mark.parametrize("dtype", ["float32", "float64"])


@pytest.fixture
def kernels(monkeypatch):
    as_on_a_gpu(monkeypatch)
    monkeypatch.setattr(evaluator, "SMALL_TABLE", 0)


@pytest.fixture(params=["kernels", "torch"])
def way(request, monkeypatch):
    as_on_a_gpu(monkeypatch, kernels=request.param == "kernels")
    monkeypatch.setattr(evaluator, "SMALL_TABLE", 0)


def integers(rng, dtype, m, d, n):
    return (rng.integers(-2, 3, shape).astype(dtype) for shape in [(m, d), m, (n, d)])


def assert_as_on_the_cpu(f, X):
    for method in (f, f.winner, f.gradient):
        result = on_device(method, X)
        assert result.dtype == method(X).dtype
        assert_array_equal(result, method(X), strict=True)


def with_odd_points(X):
    X = X.copy()
    X[1, 0] = np.nan
    X[2, 0] = np.inf
    X[3, -1] = -np.inf
    X[4, [0, -1]] = np.inf
    return X


@both_types
@pytest.mark.parametrize(
    ("m", "d", "n"), [(3, 1, 1), (50, 2, 600), (290, 3, 5), (1100, 9, 3), (70, 20, 140), (70, 100, 5), (300, 150, 9)]
)
def test_flat_maxima_with_ties(m, d, n, dtype, kernels, rng):
    A, b, X = integers(rng, dtype, m, d, n)
    table = X @ A.T + b
    f, winners = (reluc.max_affine(A, b), table.argmax(1)) if d % 2 else (reluc.min_affine(A, b), table.argmin(1))
    assert_array_equal(on_device(f, X), table[np.arange(n), winners])
    assert_array_equal(on_device(f.winner, X), winners)
    assert_array_equal(on_device(f.gradient, X), A[winners])
    assert evaluator_of(f).kernels.job.is_whole


@pytest.mark.parametrize(("m", "d", "dtype"), [(9, 2, "float32"), (140, 1, "float64"), (5, 4, "float32")])
def test_nan_and_infinity_are_as_on_the_cpu(m, d, dtype, way, rng):
    A, b, X = integers(rng, dtype, m, d, 7)
    assert_as_on_the_cpu(reluc.max_affine(A, b), with_odd_points(X))
    assert_as_on_the_cpu(reluc.min_affine(-1 - abs(A), b), with_odd_points(X))


def test_an_infinite_input_among_many(way, rng, monkeypatch):
    monkeypatch.setattr("reluc_runtime.gpu.tiles.FLOAT64_CHOICES", ())  # So three inputs count as many.
    A, b, X = integers(rng, "float64", 6, 3, 7)
    assert_as_on_the_cpu(reluc.max_affine(A, b), with_odd_points(X))


def test_values_near_the_largest_float32_survive_splitting(kernels):
    largest = np.finfo(np.float32).max
    A = np.float32([[1, 0, 0, 0], [0.5, 0, 0, 1], [-1, 0, 0, 0]])
    X = np.float32([[largest, 1, 1, 1], [-largest, 0, 0, 0], [1, 2, 3, 4]])
    f = reluc.max_affine(A, np.zeros(3, "float32"))
    assert_array_equal(on_device(f, X), [largest, largest, 4.5])
    assert_array_equal(on_device(f.winner, X), [0, 2, 1])
    steep = reluc.max_affine(A * largest, np.zeros(3, "float32"))
    assert_array_equal(on_device(steep, np.float32([[0.5, 0, 0, 0]])), [largest / 2])


@pytest.mark.parametrize("seed", range(12))
def test_nested_envelopes(seed, way):
    f, X, y = random_envelope(seed)
    assert_array_equal(on_device(f, X), y)
    X[3, 0] = np.nan
    assert_array_equal(on_device(f.gradient, X), f.gradient(X))


def test_the_tail_ignores_an_infinite_input_that_it_does_not_use(way, rng):
    A, b, X = integers(rng, "float64", 5, 2, 7)
    f = reluc.stack(reluc.max_affine(A, b), reluc.inputs(2)[1] + 1, reluc.relu(reluc.inputs(2)[0] - 1))
    assert_as_on_the_cpu(f, with_odd_points(X))


@pytest.mark.parametrize(
    ("m", "groups", "d", "dtype"), [(90, 30, 2, "float64"), (700, 150, 8, "float32"), (60, 9, 130, "float32")]
)
def test_a_max_of_mins_of_mixed_sizes_is_one_job(m, groups, d, dtype, kernels, rng):
    A, b, X = integers(rng, dtype, m, d, 9)
    group = rng.integers(0, groups, m)
    table = X @ A.T + b
    lows = np.column_stack([table[:, group == own].min(axis=1) for own in group])
    winners = ((table == lows) & (lows == lows.max(axis=1, keepdims=True))).argmax(axis=1)
    f = -reluc.max_affine(A, b, group)
    assert_array_equal(on_device(f, X), -lows.max(axis=1))
    assert_array_equal(on_device(f.winner, X), winners)
    assert_array_equal(on_device(f.gradient, X), -A[winners])
    assert evaluator_of(f).kernels.job.is_nested


def test_a_max_of_mins_at_odd_points(kernels, rng):
    A, b, X = integers(rng, "float32", 12, 2, 7)
    assert_as_on_the_cpu(reluc.max_affine(A, b, np.arange(12) % 5), with_odd_points(X))


@pytest.mark.parametrize(("d", "dtype"), [(2, "float64"), (5, "float32")])
def test_small_and_large_groups_in_one_head(d, dtype, kernels, rng):
    A, b, X = integers(rng, dtype, 1300, d, 5)
    parts = np.split(np.arange(1300), [3, 7, 12, 15, 20, 200])
    f = reluc.stack([reluc.max_affine(A[rows], b[rows]) for rows in parts])
    table = X @ A.T + b
    assert_array_equal(on_device(f, X).T, [table[:, rows].max(axis=1) for rows in parts])
    assert_array_equal(on_device(f.winner, X).T, [table[:, rows].argmax(axis=1) for rows in parts])


@pytest.mark.parametrize(
    ("m", "d", "tau", "dtype"), [(29, 3, 1e-9, "float32"), (300, 9, 0.5, "float64"), (1100, 9, 30.0, "float32")]
)
def test_log_sum_exp(m, d, tau, dtype, kernels, rng):
    A, b, X = (array.astype(dtype) for array in (*random_pieces(rng, m, d), rng.normal(size=(7, d))))
    X[1, 0] = np.nan
    expected = -tau * logsumexp(-(X.astype(float) @ A.T + b) / tau, axis=1)
    assert_allclose(on_device(reluc.min_affine(A, b).smooth(tau), X), expected, rtol=100 * np.finfo(dtype).eps)


def test_log_sum_exp_at_odd_points(way, rng):
    A, b, X = integers(rng, "float64", 6, 2, 7)
    f = reluc.max_affine(np.minimum(A, [0, 2]), b).smooth(0.5)
    assert_allclose(on_device(f, with_odd_points(X)), f(with_odd_points(X)))


@pytest.mark.parametrize("d", [3, 9])
def test_log_sum_exp_over_ragged_groups(d, kernels, rng):
    f = reluc.max_affine(*random_pieces(rng, 60, d), rng.integers(0, 9, 60)).smooth(0.01)
    X = rng.normal(size=(30, d))
    assert_allclose(on_device(f, X), f.reference(X))
    assert_allclose(on_device(f.gradient, X), f.gradient(X), atol=1e-12)


@pytest.mark.parametrize(("d", "dtype"), [(2, "float32"), (3, "float64")])
def test_the_index_serves_points_inside_and_outside_its_box(d, dtype, kernels, rng):
    A = rng.integers(-64, 65, (2000, d)) / 64  # With these and the points below, every sum is exact.
    A, b = A.astype(dtype), (-(A**2).sum(axis=1) / 2).astype(dtype)
    X = (rng.integers(-64, 65, (100, d)) / 64).astype(dtype)
    X[5] = np.nan
    X[[7, 9, 99], 0] = 3
    X[40:60, -1] = -2
    f = reluc.min_affine(-A, -b).warm_up((-1, 1))
    table = X @ A.T + b
    assert_array_equal(on_device(f, X), -table.max(axis=1))
    assert_array_equal(on_device(f.winner, X), np.where(np.isnan(X[:, 0]), -1, table.argmax(axis=1)))
    assert evaluator_of(f).kernels.index._copy is not None


def test_the_index_serves_several_groups(kernels, rng):
    A, b = tangent_planes(rng, 1400, 1)
    f = reluc.stack(reluc.max_affine(A[:690], b[:690]), reluc.min_affine(-A[690:], -b[690:])).warm_up((-1, 1))
    X = np.array([[0.3], [np.nan], [-0.7], [1.5]])
    assert_array_equal(on_device(f.winner, X), f.winner(X))
    assert evaluator_of(f).kernels.index._copy is not None


def test_the_index_leaves_an_infinite_point_to_the_careful_scan(kernels, monkeypatch):
    monkeypatch.setattr("reluc_runtime.cpu.limits.LEAST_PIECES", 1)
    monkeypatch.setattr("reluc_runtime.gpu.index.DeviceIndex.useful", True)
    f = reluc.parse("max(x, 2*y, -1)").warm_up((-1, 1))
    assert_as_on_the_cpu(f, with_odd_points(np.zeros((5, 2))))


def test_the_index_builds_itself_once_it_has_paid_and_follows_the_points(kernels, rng):
    f = reluc.max_affine(*tangent_planes(rng, 2000, 2))
    on_device(f.winner, np.zeros((1, 2)))
    index = evaluator_of(f).kernels.index
    X = torch.rand(1 << 14, 2, dtype=torch.float64, device=DEVICE)
    assert not index.prepare(X) and not index.index.grids
    assert any(index.prepare(X) for _ in range(200_000))
    X -= 1
    assert any(index.prepare(X) and index.index.grids[0].lo[0] < -0.9 for _ in range(400_000))


def test_layouts_of_points_and_autograd(way, rng):
    A, b, X = integers(rng, "float32", 9, 4, 6)
    f = reluc.max_affine(A, b)
    points = torch.tensor(X, device=DEVICE)
    unaligned = torch.cat([points[0, :1], points.ravel()])[1:].view(6, 4)
    for same in (points, points.T.contiguous().T, points.repeat_interleave(2, 0)[::2], unaligned, points.half()):
        assert f(same).tolist() == f(X).tolist()
    assert f(points[0]).shape == () and f.gradient(points[0]).shape == (4,)
    assert [method(points[:0]).shape for method in (f, f.winner, f.gradient)] == [(0,), (0,), (0, 4)]
    (3 * f(points.requires_grad_())).sum().backward()
    assert_array_equal(points.grad.cpu(), 3 * f.gradient(X))


@pytest.mark.filterwarnings("ignore::UserWarning:torch")
def test_a_compiled_function_may_be_the_first_to_call_an_envelope(kernels):
    f = reluc.parse("max(x, y, 1)")
    g = reluc.parse("min(x, y)")
    compiled = torch.compile(lambda X: 2 * f(X) + g.winner(X), backend="eager")
    assert on_device(compiled, np.array([[3.0, 2.0], [0.0, 0.0]])).tolist() == [7, 2]


def test_a_tracked_result_may_be_changed_in_place(way):
    f = reluc.parse("max(x, y) + abs(x)")
    with torch.inference_mode():  # The tables that this call makes must serve autograd too.
        f.gradient(torch.zeros(1, 2, device=DEVICE))
    X = torch.tensor([[-1.0, 2.0]], dtype=torch.float64, device=DEVICE, requires_grad=True)
    y = f(X)
    y *= 2
    y.sum().backward()
    assert X.grad.tolist() == [[-2, 2]]


def test_a_graph_records_the_index_that_its_warm_up_used_and_keeps_it(kernels, rng, monkeypatch):
    A, b = tangent_planes(rng, 2000, 2)
    f = reluc.max_affine(A, b).warm_up((-1, 1))
    X = rng.uniform(-1, 1, (5, 2))
    points = torch.tensor(X, device=DEVICE)
    f.winner(points)
    grids = weakref.ref(evaluator_of(f).kernels.index._copy)
    f.warm_up((-2, 2))
    with monkeypatch.context() as patch:
        patch.setattr(card, "can_read", lambda X: False)
        patch.setattr(torch, "tensor", None)  # A graph cannot record the sending of a table.
        assert f.winner(points).tolist() == (X @ A.T + b).argmax(axis=1).tolist()
    f.winner(points)
    assert grids() not in (None, evaluator_of(f).kernels.index._copy)


def test_a_graph_gives_no_result_outside_the_domain(way, monkeypatch):
    f = reluc.parse("max(x, 2*y, 5*x - 9)").prune((-1, 1))
    X = np.array([[1.0, 0.0], [3.0, 0.0], [0.0, 0.5]])
    monkeypatch.setattr(card, "can_read", lambda X: False)
    assert_array_equal(on_device(f, X), [1, np.nan, 1])
    assert_array_equal(on_device(f.winner, X), [0, -1, 1])
    assert_array_equal(on_device(f.to_torch().requires_grad_(False).to(DEVICE), X), [1, np.nan, 1])


@both_types
def test_the_extremes_show_that_points_are_inside_a_domain(dtype):
    box = Box(np.array([0.0, -np.inf]), np.array([0.1, 5.0]))
    for points, expected in [
        ([[0.1, -1e30], [0, 5]], True),
        ([[0.2, 0], [0, 0]], False),
        ([[0, 0], [-0.1, 0]], False),
        ([[np.nan, 0], [7, 0]], False),
    ]:
        assert is_plainly_inside(box, torch.tensor(np.array(points, dtype), device=DEVICE)) == expected


def test_stored_products_come_in_batches(way, rng, monkeypatch):
    monkeypatch.setattr(in_torch, "BATCH_VALUES", 100)
    A, b, X = integers(rng, "float32", 20, 130, 11)
    assert_as_on_the_cpu(reluc.max_affine(A, b), X)
    assert_as_on_the_cpu(2 * reluc.max_affine(A + 3, b) + 1, X)


@pytest.fixture
def tf32():
    torch.set_float32_matmul_precision("high")
    yield
    assert torch.get_float32_matmul_precision() == "high"
    torch.set_float32_matmul_precision("highest")


class Products(torch.overrides.TorchFunctionMode):
    """Notes the type of each matrix product."""

    def __init__(self):
        super().__init__()
        self.types = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function.__name__ in ("mm", "addmm", "matmul", "__matmul__"):
            self.types.add(result.dtype)
        return result


def with_products_everywhere(rng):
    wide = reluc.max_affine(*random_pieces(rng, 20, 130))
    network = reluc.relu(rng.normal(size=(6, 6)) @ reluc.relu(rng.normal(size=(6, 130)) @ reluc.inputs(130))).max()
    return [f.astype("float32") for f in (wide, wide.smooth(1.0), network + wide)]


def assert_accurate(f, X):
    assert_allclose(on_device(f, X), f.reference(X), rtol=1e-5, atol=1e-5)
    assert_allclose(on_device(f.gradient, X), f.gradient(X.astype(float)), rtol=1e-4, atol=1e-4)


def test_no_product_is_in_float32_while_that_may_mean_tf32(way, tf32, rng):
    with Products() as products:
        for f in with_products_everywhere(rng):
            assert_accurate(f, rng.normal(size=(5, 130)).astype("float32"))
    assert products.types == {torch.float64}


def test_autocast_changes_nothing(way, rng):
    with torch.autocast(DEVICE.type, torch.bfloat16):
        for f in with_products_everywhere(rng):
            assert_accurate(f, rng.normal(size=(5, 130)).astype("float32"))


def test_torch_takes_over_with_a_warning_if_triton_fails(kernels, monkeypatch):
    monkeypatch.setattr("reluc_runtime.gpu.kernels.scan_in_turn", None)
    f = reluc.parse("max(x, y, 1)")
    with pytest.warns(UserWarning, match="Triton failed"):
        assert on_device(f, np.array([[2.0, 3.0]])) == 3
    assert on_device(f.winner, np.array([[2.0, 3.0]])) == 1


@pytest.mark.parametrize(("hip", "capability"), [("6.4", (9, 4)), (None, (7, 5))])
def test_rocm_and_old_cards_have_no_kernels(hip, capability, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert card.card_for_kernels(torch.device("cuda", 0)) is None


def test_mps_is_told_how_to_get_float32():
    tensors.require_type(torch.float32, torch.device("mps"))
    with pytest.raises(reluc.Error, match=r'astype\("float32"\)'):
        tensors.require_type(torch.float64, torch.device("mps"))


@needs_cuda
@both_types
@pytest.mark.parametrize("d", [2, 4, 7, 9, 20, 36, 100, 600])
def test_accuracy_on_a_card_at_any_count_of_points(d, dtype, rng):
    A, b = (array.astype(dtype) for array in tangent_planes(rng, 4001, d))
    f = reluc.max_affine(A, b)
    for n in (1, 250, 16, 5001, 130_001):
        X = rng.uniform(-1, 1, (n, d)).astype(dtype)
        table = X[-250:].astype(float) @ A.T + b
        won = np.take_along_axis(table, on_device(f.winner, X)[-250:, None], axis=1)[:, 0]
        for values in (on_device(f, X)[-250:], won):
            assert_allclose(values, table.max(axis=1), rtol=0, atol=8 * d * np.finfo(dtype).eps)


@needs_cuda
def test_points_with_more_entries_than_int32_counts(rng):
    if torch.cuda.mem_get_info()[0] < 24 << 30:
        pytest.skip("needs 24 GiB on the device")
    A, b, last = integers(rng, "float32", 9, 16, 100)
    X = torch.zeros((1 << 27) + 100, 16, device=DEVICE)
    X[-100:] = torch.tensor(last)
    assert_array_equal(reluc.max_affine(A, b).gradient(X)[-100:].cpu(), A[(last @ A.T + b).argmax(axis=1)])


@needs_cuda
@pytest.mark.parametrize("kind", ["scanned", "indexed", "pruned"])
def test_a_plain_max_can_be_recorded_in_a_cuda_graph(kind, rng):
    d = 2 if kind == "indexed" else 9
    A, b = tangent_planes(rng, 50 if kind == "pruned" else 5000, d)
    X = rng.uniform(-1, 1, (300, d))
    f = reluc.max_affine(A, b)
    f = f.prune((-1, 1)) if kind == "pruned" else f.warm_up((-1, 1))
    points = torch.zeros(X.shape, dtype=torch.float64, device=DEVICE)
    f.winner(points)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        winners = f.winner(points)
    points.copy_(torch.tensor(X))
    graph.replay()
    assert_array_equal(winners.cpu(), (X @ A.T + b).argmax(axis=1))
