"""Input past a limit is refused at once, in a process that has little memory and little time."""

import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

pytest.importorskip("resource", reason="caps on memory and time need a Unix")

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from reluc.cli import main
main()
"""
VAST = 10**6


def model(nodes, weights=(), shape=(1, 2)):
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name in "xy"]
    weights = [w if isinstance(w, TensorProto) else numpy_helper.from_array(np.array(w[1]), w[0]) for w in weights]
    graph = helper.make_graph(
        [helper.make_node(op, i, o, **attributes) for op, i, o, attributes in nodes], "g", *ends, weights
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7).SerializeToString()


def lying_archive():
    content, array = io.BytesIO(), io.BytesIO()
    np.lib.format.write_array_header_1_0(array, {"descr": "<f8", "fortran_order": False, "shape": (VAST, VAST)})
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("A.npy", array.getvalue())
        archive.writestr("b.npy", array.getvalue())
    return content.getvalue()


def envelope(inputs, nodes):
    return json.dumps({"format": "reluc", "version": 1, "inputs": inputs, "nodes": nodes})


ENTITIES = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(12))
ADD = ("Add", "xw", "y", {})
CASES = {
    "vast weight": (model([ADD], [TensorProto(name="w", data_type=1, dims=[VAST, VAST])]), "cannot read the tensor"),
    "vast input": (model([("Relu", "x", "y", {})], shape=(1, VAST, VAST)), "limit"),
    "vast constant": (model([("ConstantOfShape", "s", "w", {}), ADD], [("s", [VAST, VAST])]), "limit"),
    "vast expansion": (model([("Expand", "xs", "y", {})], [("s", [VAST, VAST, 2])]), "limit"),
    "vast padding": (model([("Pad", "xs", "y", {})], [("s", [VAST] * 4)]), "limit"),
    "vast window": (
        model([("MaxPool", "x", "y", {"kernel_shape": [VAST], "pads": [VAST] * 2})], shape=(1, 1, 2)),
        "limit",
    ),
    "entities": (
        f'<?xml version="1.0"?><!DOCTYPE Policy [<!ENTITY e0 "x">{ENTITIES}]><Policy>&e12;</Policy>',
        "entities",
    ),
    "vast vectors": ('<Policy><AlphaVector vectorLength="99999999999"><SparseVector action="0"/>', "within"),
    "deep formula": ("abs(" * VAST + "x" + ")" * VAST, "nesting"),
    "deep JSON": ("[" * VAST + "]" * VAST, "nested too deeply"),
    "doubling JSON": (
        envelope(1, [{"op": "input"}] + [{"op": "max", "args": [0] * 999}] * 9999).replace(
            '"inputs": 1', '"inputs": 99999'
        ),
        "at most",
    ),
    "vast JSON": (envelope(10**12, [{"op": "input"}]), "at most"),
    "lying header": (f"begin\n{VAST**2} {VAST} integer\n1 2 3\nend\n", "header says"),
    "lying archive": (lying_archive(), "archive"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_refusal_is_quick_and_clear(name, tmp_path):
    content, cause = CASES[name]
    (tmp_path / "source").write_bytes(content if isinstance(content, bytes) else content.encode())
    result = subprocess.run(
        [sys.executable, "-c", CAPPED, "compile", "source", "-o", "f.onnx"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
    assert cause in result.stderr
