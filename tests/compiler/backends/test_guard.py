"""A bare file that would be wrong outside its domain gives NaN there, on every runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reluc
from reluc_runtime.base.box import Box
from support.cases import LINEAR_AND_RELU, random_pieces, tangent_planes
from support.runtimes import in_onnxruntime, in_openvino, in_reference, in_tract, in_webgpu, with_dtypes

DTYPES = ["float32", "float64"]
FORMS = [
    {"form": "relu"},
    {"form": "fast"},
    {"form": "fast", "winner": True, "gradient": True},
    {"form": "fast", "winner": True, "gradient": True, "target": "gpu"},
]
RANGES = [(0, 1), (0, 1e-9), (-1e9, 0), (-0.3, 0.1), (1000, 1001), (2, 2), (0, np.inf), (-np.inf, -7.7)]


@pytest.fixture(autouse=True)
def blocks_from_two_points(monkeypatch):
    monkeypatch.setattr("reluc.backends.fast.FEW_VALUES", 0)


def at_every_level(path, X):
    """The outputs from onnxruntime, at each level of optimisation, and then point by point."""
    for level in onnxruntime.GraphOptimizationLevel.__members__.values():
        yield in_onnxruntime(path, X, level)
    session = reluc.load(path).session
    one_by_one = [session.run(None, {"x": x[None]}) for x in X]
    yield [np.concatenate(results) for results in zip(*one_by_one)]


def inside_and_outside(box, dtype):
    """The extreme points that are accepted; and points from the next number on to the largest, in one input each."""
    accepted = box.with_slack(dtype)
    largest = np.finfo(dtype).max
    middle = box.nearest.astype(dtype)
    inside = [middle]
    outside = []
    for sides, away in ((accepted.lo, -1), (accepted.hi, 1)):
        for j in np.isfinite(sides).nonzero()[0][:3]:
            side = np.dtype(dtype).type(sides[j])
            rounded = getattr(box.with_slack(np.float32), "lo" if away < 0 else "hi")[j]
            last = np.dtype(dtype).type(away * max(away * side, away * rounded))
            beyond = [np.nextafter(last, away * largest), last + away, away * 1e30, away * largest]
            for value, points in [(side, inside), (last, inside), *((value, outside) for value in beyond)]:
                points.append(np.where(np.arange(len(middle)) == j, value, middle))
    outside.append(np.full(len(middle), largest if np.isfinite(box.hi).any() else -largest))
    outside = np.array(outside, dtype)
    is_out = ((outside < accepted.lo) | (outside > accepted.hi)).any(axis=1)  # A step of 1 can round to nothing.
    return np.array(inside, dtype), outside[is_out]


def assert_guarded(run, path, reference, inside, outside):
    for y, *others in run(path, np.vstack([inside, outside])):
        assert_allclose(y[: len(inside)].squeeze(), reference(inside.astype(float)).squeeze(), rtol=1e-4, atol=1e-4)
        assert np.isnan(y[len(inside) :]).all()
        for other in others:
            assert_array_equal(other[len(inside) :], -1 if other.dtype.kind == "i" else np.nan)
            assert np.isfinite(other[: len(inside)]).all()


def two_outputs(lo, hi):
    """An envelope with a domain in its first input, whose second input is free; and its values."""
    x = reluc.inputs(2)
    f = reluc.stack([reluc.maximum(x[0], x[1]), abs(x[1])]).prune(([lo, -np.inf], [hi, np.inf]))
    return f, lambda X: np.c_[X.max(axis=1), abs(X[:, 1])]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("options", FORMS)
def test_every_output_is_nan_from_just_past_the_slack(options, dtype, path):
    for lo, hi in RANGES:
        f, reference = two_outputs(lo, hi)
        assert reluc.export(f, path, dtype=dtype, tolerance=1e3, **options).outside == "nan"
        onnx.checker.check_model(path, full_check=True)
        assert_guarded(at_every_level, path, reference, *inside_and_outside(f.domain, dtype))


@pytest.mark.parametrize(("run", "dtype"), with_dtypes(in_reference, in_openvino, in_tract, in_webgpu))
def test_no_runtime_folds_the_relu_guard_away(run, dtype, path):
    def once(path, X):
        return [run(path, X)]

    for lo, hi in RANGES:
        f, reference = two_outputs(lo, hi)
        reluc.export(f, path, dtype=dtype, tolerance=1e3)
        assert_guarded(once, path, reference, *inside_and_outside(f.domain, dtype))
        one_input = abs(reluc.inputs(1)).prune((lo, hi))  # Products with one term are simplified further.
        reluc.export(one_input, path, dtype=dtype, tolerance=1e3)
        assert_guarded(once, path, abs, *inside_and_outside(one_input.domain, dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("options", FORMS)
@pytest.mark.parametrize("inputs", [3, 60])
def test_the_strict_simplex(inputs, options, dtype, path, rng):
    A, b = random_pieces(rng, 12, inputs)
    f = reluc.max_affine(A, b).prune("simplex")
    reluc.export(f, path, dtype=dtype, **options)
    on = rng.dirichlet(np.ones(inputs), 40)
    inside = np.vstack([np.eye(inputs), on * (1 + 0.95e-6 * inputs), on * (1 - 0.95e-6 * inputs)]).astype(dtype)
    f.domain.require(inside)
    negative = np.r_[-0.01, 0.51, 0.5, np.zeros(inputs - 3)]
    outside = np.vstack([on * (1 + 2e-6 * inputs), on * (1 - 2e-6 * inputs), negative]).astype(dtype)
    assert_guarded(at_every_level, path, lambda X: (X @ A.T + b).max(axis=1), inside, outside)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [1e-9, 1, 1e9])
def test_a_lookup_covers_just_what_is_accepted(width, dtype, path, rng):
    A, b = tangent_planes(rng, 2000, 1)
    box = Box.of((-0.3 * width, 0.7 * width), 1)
    f = reluc.max_affine(A / width, b)
    assert reluc.export(f, path, form="fast", dtype=dtype, domain=box, winner=True).outside == "nan"
    assert_guarded(at_every_level, path, lambda X: (X @ A.T / width + b).max(axis=1), *inside_and_outside(box, dtype))


@pytest.mark.parametrize("options", FORMS)
def test_only_a_file_that_lost_something_is_guarded(options, path):
    f = reluc.parse("max(x, 2*x - 10, -x)")
    for domain, prune, outside in [((-1, 1), True, "nan"), ((-1, 1), False, "right"), ((-20, 20), True, "right")]:
        report = reluc.export(f, path, domain=domain, prune=prune, **options)
        assert report.outside == reluc.inspect(path).outside == outside
        y = onnxruntime.InferenceSession(path).run(["y"], {"x": np.full((100_000, 1), 100.0)})[0]
        assert_array_equal(y, np.nan if outside == "nan" else 190)
        assert (b"guard" in path.read_bytes()) == (outside == "nan")


def test_a_shallow_network_that_dropped_a_distant_piece_is_guarded(path):
    slopes = np.arange(20.0)
    f = reluc.max_affine(np.r_[slopes, 1e6][:, None], np.r_[-(slopes**2) / 2, -1e12])
    net = reluc.compile(f, domain=(0, 19), depth=1)
    assert reluc.export(net, path).outside == "nan"
    assert np.isnan(onnxruntime.InferenceSession(path).run(None, {"x": np.array([[1e7]])})[0])


def test_the_report_says_what_a_bare_file_does_outside(path):
    f = reluc.parse("max(x, 2*x - 10, -x)")
    assert "gives NaN" in str(reluc.export(f.prune((0, 1)), path))
    assert "still right" in str(reluc.export(f, path, domain=(0, 1)))
    assert "wrong without a sign" in str(reluc.export(f.prune((0, 1)), path, form="dense"))
    assert "wrong without a sign" in str(reluc.inspect(path))
    assert reluc.export(f, path).outside is None


@pytest.mark.parametrize("options", [{"form": "relu"}, {"form": "fast"}, {"form": "fast", "target": "gpu"}])
@pytest.mark.parametrize("inputs", [2, 40])
def test_read_and_inspect_leave_the_guard_out(inputs, options, path, rng):
    A, b = random_pieces(rng, 9, inputs)
    f = reluc.max_affine(A, b)
    guarded = f.prune((-1, 1))
    reluc.export(guarded, path, **options)
    read = reluc.read(path)
    X = rng.uniform(-1, 1, (50, inputs))
    assert_allclose([read(X), reluc.load(path)(X)], [(X @ A.T + b).max(axis=1)] * 2)
    assert read.domain.to_json() == guarded.domain.to_json()
    assert abs(read.program.leaf).max() < 1e3
    reluc.check(f, path)
    if options["form"] == "relu":
        report = reluc.inspect(path)
        assert (report.relus, report.relu_depth) == (guarded.pieces - 1, report.depth)
        assert set(report.operators) <= LINEAR_AND_RELU


@pytest.mark.parametrize("options", FORMS)
@pytest.mark.parametrize(("lo", "width"), [(0.1, 1e-9), (1.7e9 + 10, 100)])
def test_a_float64_box_too_narrow_for_float32_is_not_widened_for_it(lo, width, options, path):
    reluc.export(abs(reluc.inputs(1) - lo).prune((lo, lo + width)), path, tolerance=1e3, **options)
    inside = lo + width * np.array([[0.0], [0.5], [1.0]])
    outside = lo + width * np.array([[-1e-5], [1 + 1e-5]])
    assert_guarded(at_every_level, path, lambda X: X - lo, inside, outside)


def test_a_released_file_has_no_guard(path):
    reluc.export(reluc.parse("max(x, 0)"), path, domain=(0, 1))
    path.write_bytes(path.read_bytes().replace(b'"outside"', b'"unknown"'))
    assert "may be wrong without a sign" in str(reluc.inspect(path))
