"""A failure that is no fault of the model is reported as what it is."""

import onnxruntime
import pytest

import reluc


def from_import(cause):
    """What an extension module raises if a signal arrives while it starts."""
    failure = ImportError("initialization failed")
    failure.__cause__ = cause
    return failure


@pytest.mark.parametrize(
    ("failure", "reported", "words"),
    [
        (from_import(SystemExit(143)), SystemExit, "143"),
        (from_import(KeyboardInterrupt()), KeyboardInterrupt, None),
        (MemoryError(), MemoryError, "out of memory"),
        (ImportError("state.so: failed to map segment from shared object"), MemoryError, "out of memory"),
        (RuntimeError("Exception during initialization: std::bad_alloc"), MemoryError, "out of memory"),
        (RuntimeError("pthread_create failed, error code: 12"), MemoryError, "out of memory"),
        (RuntimeError("Failed to allocate memory for requested buffer of size 9"), MemoryError, "out of memory"),
        (ImportError("libstdc++.so.6: version not found"), reluc.Error, "cannot be imported"),
    ],
)
@pytest.mark.parametrize("step", ["__init__", "run"])
def test_an_export_names_the_cause_and_leaves_the_old_file(step, failure, reported, words, path, monkeypatch):
    reluc.export(reluc.parse("max(x, 0)"), path)
    old = path.read_bytes()

    def fail(*args, **kwargs):
        raise failure

    monkeypatch.setattr(onnxruntime.InferenceSession, step, fail)
    with pytest.raises(reported, match=words):
        reluc.export(reluc.parse("max(x, 1)"), path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [old]
