"""VNN-LIB 2. The model's outputs are p = 2a and q = -b, so each property can be restated in numpy."""

import itertools

import numpy as np
import pytest

import reluc
from support.properties import write_model

GRAPH = "(float[N, 2, 3] a, float b) => (float[N, 2, 3] p, float q) {p = Add(a, a) q = Neg(b)}"
IN_ORDER = """(declare-input A float32 [1, 2, 3]) (declare-input B real [])
    (declare-output P Real [2,3]) (declare-output Q float64 [])"""
BY_NAME = """(declare-input B float32 [] "b") (declare-input A float32 [1,2,3] "a") ; "a comment" (
    (declare-output Q float32 [] "q") (declare-output P float32 [2, 3])"""
BOX = "".join(f"(assert (and (>= A[0,{i}, {j}] -2.0) (<= A [0,{i},{j}] 2)))" for i, j in np.ndindex(2, 3))


@pytest.fixture
def read(tmp_path):
    def read(asserts, tensors=IN_ORDER, box=BOX + "(assert (>= B -2)) (assert (<= B 2))", change=lambda f: f):
        text = f"; first\r\n(vnnlib-version <2.0>)\n(declare-network f\n{tensors}\n)\n{box}\n{asserts}"
        (tmp_path / "p.vnnlib").write_text(text, "utf-8-sig")
        return reluc.read_property(tmp_path / "p.vnnlib", change(reluc.read(write_model(tmp_path / "m.onnx", GRAPH))))

    return read


@pytest.mark.parametrize("tensors", [IN_ORDER, BY_NAME])
@pytest.mark.parametrize(
    ("condition", "meaning"),
    [
        ("(<= P[1,0] Q)", lambda a, b: 2 * a[3] <= -b),
        ("(== P[0,2] (* 2 B))", lambda a, b: a[2] == b),
        ("(>= (- P[0,1] 1 A[0,1,2] (- Q)) (+ B B (* -1.0 0.5 B)))", lambda a, b: 2 * a[1] - 1 - a[5] - b >= 1.5 * b),
        ("(or (and (<= B 0) (>= Q 1)) (>= P[1,1] 2))", lambda a, b: (b <= -1) | (a[4] >= 1)),
        ("(and (< P[1,0] Q) (> B -2))", lambda a, b: 2 * a[3] <= -b),
        ("(or (> Q 1) (and (>= P[0,0] 0) (!= Q 0)))", lambda a, b: (-b >= 1) | (a[0] >= 0)),
    ],
)
def test_the_margin_is_at_most_0_on_the_unsafe_set_and_its_ties(condition, meaning, tensors, read, rng):
    X = rng.integers(-2, 3, (300, 7))  # Ties are common.
    unsafe = read(f"(assert {condition})", tensors)
    is_unsafe = unsafe.envelope(X) <= 0
    assert unsafe.adds_ties == any(f"({op} " in condition for op in ("<", ">", "!="))
    assert (is_unsafe == meaning(X.T[:6], X.T[6])).all()
    assert 0 < is_unsafe.sum() < len(X)


def test_bounds_land_in_row_major_order(read):
    entries = enumerate(itertools.product(range(2), range(3)))
    box = "".join(f"(assert (== A[0,{i},{j}] {position}))" for position, (i, j) in entries) + "(assert (== B 6))"
    assert read("(assert (<= Q 0))", BY_NAME, box).domain[0].tolist() == list(range(7))


def test_an_envelope_without_tensors_is_matched_only_in_order(read):
    assert read("(assert (<= Q 0))", change=lambda f: 3 * f).envelope([0, 0, 0, 0, 0, 0, 1]) == -3
    with pytest.raises(reluc.Error, match="by their ONNX names"):
        read("(assert (<= Q 0))", BY_NAME, change=lambda f: 3 * f)


@pytest.mark.parametrize(
    ("asserts", "tensors", "cause"),
    [
        ("(assert (>= B 2)) (assert (< B 2))", IN_ORDER, "no value"),
        ("(assert (<= P[0,3] 0))", IN_ORDER, r"line 8: .*P\[0, 3\] is not an entry"),
        ("(assert (<= P[1] 0))", IN_ORDER, "not an entry"),
        ("(assert (<= P 0))", IN_ORDER, "not an entry"),
        ("(assert (<= P[-1,0] 0))", IN_ORDER, "whole numbers"),
        ("(assert (<= Y_0 0))", IN_ORDER, "has declared"),
        ("(assert (<= (* B Q) 0))", IN_ORDER, "not linear"),
        ("(vnnlib-version <3.0>)", IN_ORDER, "1 and 2"),
        (f"(declare-network g {IN_ORDER})", IN_ORDER, "several networks"),
        (f"(declare-network g (equal-to f) {IN_ORDER})", IN_ORDER, "several networks"),
        ("", IN_ORDER + '(declare-hidden H float32 [1] "h")', "hidden"),
        ("", IN_ORDER.replace("[2,3]", "[3,2]"), "has the shape"),
        ("", IN_ORDER.replace("float64", "int32"), "type 'int32'"),
        ("", IN_ORDER.replace("Q", "A"), "twice"),
        ("", IN_ORDER.replace("(declare-input B real [])", ""), "1 input tensors"),
        ("", BY_NAME.replace('"q"', '"r;"'), "'r;'"),
    ],
)
def test_refusals(asserts, tensors, cause, read):
    with pytest.raises(reluc.Error, match=cause):
        read(asserts, tensors)


def test_an_open_input_is_named_as_the_file_spells_it(read):
    with pytest.raises(reluc.Error, match=r"A\[0, 1, 2\] is not bounded"):
        read("(assert (<= -2 B 2))", box=BOX.replace("(<= A [0,1,2] 2)", ""))
