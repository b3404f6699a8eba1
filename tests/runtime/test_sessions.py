"""Loading and running ONNX files."""

import json
import os
import pickle
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reluc
from reluc_runtime import devices, sessions
from support.cases import random_pieces


@pytest.fixture
def f(rng):
    return reluc.max_affine(*random_pieces(rng, 37, 3))


def test_load_casts_batches_and_pickles(f, path, rng, monkeypatch):
    reluc.export(f, path, dtype="float32", domain=(-3, 3))
    model = reluc.load(path)
    path.unlink()
    monkeypatch.setitem(sessions.BATCH_VALUES, "cpu", 100)
    X = rng.integers(-3, 4, (77, 3))
    assert_allclose(pickle.loads(pickle.dumps(model))(X), f(X), atol=1e-5)
    assert model(X[:0]).shape == (0,)
    assert_array_equal(np.isnan(model([[0, 0, np.nan], [0, 0, 0]])), [True, False])
    X[70, 1] = 4
    with pytest.raises(reluc.Error, match="point 70 is outside"):
        model(X)


def test_a_gpu_never_falls_back_to_the_cpu(f, path, monkeypatch):
    reluc.export(f, path)
    with pytest.raises(reluc.Error, match='dtype="float32"'):
        reluc.load(path, device="webgpu")
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    monkeypatch.setattr(devices, "_installed", lambda package: True)
    with pytest.raises(reluc.Error, match="force-reinstall --no-deps onnxruntime-gpu"):
        reluc.load(path, device="cuda")


def test_cuda_is_asked_for_without_tf32(f, path, monkeypatch):
    reluc.export(f, path)
    asked, real = [], onnxruntime.InferenceSession

    def falls_back(content, options, providers, **settings):
        asked.extend(providers)
        return real(content, providers=["CPUExecutionProvider"])

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(onnxruntime, "InferenceSession", falls_back)
    with pytest.raises(reluc.Error, match="could not start its cuda provider"):
        reluc.load(path, device="cuda")
    assert asked == [("CUDAExecutionProvider", {"use_tf32": "0"})]


@pytest.mark.parametrize(("setting", "expected"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_telemetry_is_off_unless_turned_on(setting, expected):
    env = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"} | setting
    code = "import os, reluc; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True).strip() == expected


def test_a_newer_file_asks_for_an_upgrade(f, path):
    reluc.export(f, path)
    model = onnx.load(path)
    model.metadata_props[0].value = json.dumps({"version": 99})
    onnx.save(model, path)
    with pytest.raises(reluc.Error, match="upgrade"):
        reluc.load(path)


@pytest.mark.parametrize("points_type", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("count", [1, 5, 64, 20_000])
def test_one_odd_entry_is_noticed_in_any_batch(count, points_type, path, rng):
    X = rng.random((count, 3)).astype(points_type)
    last = count - 1
    f = reluc.minimum(*reluc.inputs(3)[:2])

    def with_entry(column, value):
        odd = X.copy()
        odd[last, column] = value
        return odd

    reluc.export(f, path, dtype="float32", domain=(0, 1))
    model = reluc.load(path)
    expected = X[:, :2].min(axis=1)
    assert_allclose(model(X), expected, atol=1e-6)
    assert_allclose(model(with_entry(2, np.nan)), np.r_[expected[:last], np.nan], atol=1e-6)  # That input is unused.
    with pytest.raises(reluc.Error, match=f"point {last} is outside") as outside:
        model(with_entry(1, 1.01))
    assert pickle.loads(pickle.dumps(outside.value)).refusal.point == last

    reluc.export(f, path, dtype="float32")
    with pytest.raises(reluc.Error, match=f"point {last}, .* so far out") as far:
        reluc.load(path)(with_entry(1, np.finfo(points_type).max))
    assert far.value.refusal.point == last


def test_a_point_off_the_simplex_is_refused_though_within_its_sides(f, path):
    reluc.export(f.prune("simplex"), path)
    with pytest.raises(reluc.Error, match="point 1 .* sum to 1"):
        reluc.load(path)([[0.5, 0.5, 0], [0.5, 0.5, 0.5]])
