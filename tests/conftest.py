import os
import shutil
import subprocess
import sys
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Test workers share the cores, and idle BLAS threads spin.

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from support.samples import ROOT

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")  # A driver that needs no GPU will do.

# The same examples on every run and machine, however slow it is.
settings.register_profile("repeatable", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.register_profile("thorough", settings.get_profile("repeatable"), max_examples=5000)
settings.load_profile("repeatable")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "f.onnx"


@pytest.fixture
def corpus():
    if not os.environ.get("RELUC_CORPUS"):
        pytest.skip("RELUC_CORPUS does not name a folder of real files")
    return Path(os.environ["RELUC_CORPUS"])


@pytest.fixture(scope="session")
def webgpu(tmp_path_factory):
    """Skip the test if WebGPU does not work here. With RELUC_REQUIRE_WEBGPU set, as in CI, fail instead."""
    import reluc

    path = tmp_path_factory.mktemp("webgpu") / "line.onnx"
    reluc.export(reluc.parse("2*x + y"), path, dtype="float32")
    try:
        reluc.load(path, device="webgpu")
    except reluc.Error as error:
        if os.environ.get("RELUC_REQUIRE_WEBGPU"):
            raise
        pytest.skip(f"WebGPU does not work here; `.ci/run` shows how to get a driver that needs no GPU ({error})")


@pytest.fixture(autouse=True)
def webgpu_if_marked(request):
    if request.node.get_closest_marker("webgpu"):
        request.getfixturevalue("webgpu")


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """A folder named site, with the project's wheel unpacked in it."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    shutil.unpack_archive(next(folder.glob("*.whl")), folder / "site", "zip")
    return folder / "site"


@pytest.fixture
def cli(capfd, monkeypatch):
    """Run the command line in this process. Returns its exit status, stdout and stderr."""
    from reluc.cli import main

    def run(*args):
        monkeypatch.setattr("sys.argv", ["reluc", *map(str, args)])
        with pytest.raises(SystemExit) as stop:
            main()
        return (stop.value.code, *capfd.readouterr())

    return run
