"""What the interpreter cannot show: Triton's compiler builds the kernels for real cards, and they fit."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton", reason="Triton has no wheel for this platform")

MOST_SPILLED_BYTES = 256

# Every kernel and every way to a tile, and the tiles that come nearest to each card's shared memory.
COMPILE = """
import json
from support.gpu_compiler import call_of, compiled_by, described
from support.on_device import A100, H100, RTX_3090
for card, *call in [
    (H100, "flat", "gradient", 2, "float32", (1, 16, 17, 300_001)),
    (H100, "flat", "winner", 128, "float32"),
    (H100, "flat", "__call__", 128, "float64", (70_000,)),
    (H100, "index", "winner", 2, "float64"),
    (A100, "groups", "winner", 8, "float64"),
    (A100, "groups smooth", "__call__", 64, "float32"),
    (RTX_3090, "smooth", "__call__", 64, "float32"),
    (RTX_3090, "flat", "winner", 128, "float32", (9000,)),
]:
    kernels = compiled_by(call_of(*call), card)
    print(json.dumps([described(kernel)._asdict() | {"limit": card.shared_bytes} for kernel in kernels]))
"""


def test_the_kernels_compile_once_for_any_count_of_points_and_fit_their_cards(tmp_path):
    paths = os.pathsep.join([str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH", "")])
    env = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path), "PYTHONPATH": paths}
    lines = subprocess.check_output([sys.executable, "-c", COMPILE], env=env, text=True).splitlines()
    calls = [json.loads(line) for line in lines]
    kernels = [kernel for call in calls for kernel in call]
    names = {"scan_in_turn", "scan_bundles", "join_segments", "gather_slopes", "look_up"}
    assert {kernel["name"] for kernel in kernels} == names
    for kernel in kernels:
        assert kernel["shared_bytes"] <= kernel["limit"] and kernel["spilled_bytes"] <= MOST_SPILLED_BYTES
    scans = [kernel["binary"] for kernel in calls[0] if kernel["name"] == "scan_in_turn"]
    assert len(scans) == 4 and len(set(scans)) == 1
