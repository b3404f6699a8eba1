import json
import os
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reluc
from reluc.backends.c import code, tables
from support.c_files import CLANG, COMPILERS, Compiled, needs_compiler, object_of, run, undefined_symbols
from support.cases import integer_points, random_envelope, random_pieces, tangent_planes
from support.law_files import mpt_text

pytestmark = needs_compiler


@pytest.fixture
def path(tmp_path):
    return tmp_path / "law.c"


@pytest.fixture
def no_self_check(monkeypatch):
    """For tests that compile the file themselves, or never run it. It halves their time."""
    monkeypatch.setenv("CC", "no-such-compiler")


def every_kind_of_step(rng):
    """It has a head, dense and sparse sums, negations, and short and long maxima; and a winner."""
    x = reluc.inputs(6)
    lattice = reluc.max_affine(*random_pieces(rng, 60, 6), np.arange(60) % 6)
    return reluc.stack(reluc.max_affine(*random_pieces(rng, 300, 6)), lattice, reluc.clip(2 * x[0] + 1, -1, 1))


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("seed", range(20))
def test_c_equals_the_envelope_exactly(seed, path, monkeypatch, no_self_check):
    if seed % 3 == 0:
        monkeypatch.setattr(tables, "SMALL_PROGRAM", 0)
        monkeypatch.setattr(tables, "LONGEST_GROUP", 9)
    f, X, y = random_envelope(seed)
    has_winner = f.plan.no_winner is None
    reluc.export(f, path, dtype=["float32", "float64"][seed // 2 % 2], winner=has_winner, gradient=True)
    law = Compiled(path, compiler=COMPILERS[seed // 4 % len(COMPILERS)])
    assert_array_equal(law(X).squeeze(), y)
    if has_winner:
        assert_array_equal(law.winner(X).squeeze(), f.winner(X).squeeze())
    else:  # With no winner, either side of a kink will do.
        X = X + np.random.default_rng(seed).random(X.shape)
    assert_array_equal(law.gradient(X).squeeze(), f.gradient(X).squeeze())


def test_a_tie_goes_to_the_lowest_piece_among_many_groups(path, rng):
    A = rng.integers(-2, 3, (700, 5))
    b = rng.integers(-2, 3, 700)
    X = integer_points(rng, 5)
    reluc.export(reluc.min_affine(A, b), path, winner=True, gradient=True)
    law = Compiled(path)
    first = (X @ A.T + b).argmin(axis=1)
    assert_array_equal(law.winner(X)[:, 0], first)
    assert_array_equal(law.gradient(X)[:, 0], A[first])


@pytest.mark.parametrize("formula", ["3 + 0*x", "x", "-x", "max(x, 0)", "max(1, 2) + 0*x"])
def test_the_smallest_envelopes(formula, path, no_self_check):
    f = reluc.parse(formula)
    reluc.export(f, path, winner=True, gradient=True)
    law = Compiled(path)
    X = np.array([[-2.0], [0.0], [5.0]])
    assert_array_equal(law(X)[:, 0], f.reference(X))
    assert_array_equal(law.winner(X)[:, 0], f.winner(X))
    assert_array_equal(law.gradient(X)[:, 0], f.gradient(X))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_bad_point_gives_nan_and_never_a_saturated_control(dtype, path):
    reluc.export(reluc.parse("clip(4*x - 4*y, -1, 1)"), path, dtype=dtype, winner=True, gradient=True)
    law = Compiled(path)
    huge = np.finfo(dtype).max
    X = [[np.nan, 0], [0, np.nan], [np.inf, 0], [0, -np.inf], [huge, huge]]
    assert np.isnan(law(X)).all() and np.isnan(law.gradient(X)).all()
    assert_array_equal(law.winner(X), -1)
    assert_array_equal(law([[huge / 8, 0], [0.125, 0]]), [[1], [0.5]])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_outside_the_domain_is_nan(dtype, path):
    f = reluc.parse("max(x, y, 0)")
    report = reluc.export(f, path, dtype=dtype, domain={"x": (-0.1, 0.3), "y": (0, None)}, winner=True, gradient=True)
    law = Compiled(path)
    assert report.outside == "nan"
    assert_allclose(law([[-0.1, 0], [0.3, 0], [0, 1e30]])[:, 0], [0, 0.3, 1e30], rtol=1e-6)
    outside = [[-0.1001, 0], [0.3001, 1], [0, -1e-6], [np.nan, 1], [0, np.inf]]
    assert np.isnan(law(outside)).all() and np.isnan(law.gradient(outside)).all()
    assert_array_equal(law.winner(outside), -1)


def test_what_was_pruned_for_the_simplex_is_nan_off_it(path):
    f = reluc.max_affine([[1, 0], [0, 1], [0.4, 0.4], [0, 0]], [0, 0, 0, 0.45])
    reluc.export(f, path, dtype="float32", domain="simplex", prune=True)
    assert_allclose(Compiled(path)([[0.3, 0.7], [0.1, 0.1], [0.9, 0.9]])[:, 0], [0.7, np.nan, np.nan], rtol=1e-6)


def test_the_result_may_overwrite_the_point(path, no_self_check):
    reluc.export(reluc.parse("stack(max(x, y), x - y)"), path)
    x = np.array([1.0, 3.0])
    Compiled(path).library.law(x.ctypes, x.ctypes)
    assert_array_equal(x, [3, -2])


@pytest.mark.parametrize("compiler", COMPILERS)
def test_it_calls_no_library_and_the_report_has_its_size(compiler, path, rng):
    f = every_kind_of_step(rng)
    report = reluc.export(f, path, dtype="float32", domain=(-9, 9), winner=True, gradient=True)
    assert 0 < report.rounding_error < report.rounding_bound < 1e-3 and report.not_run is None
    for level in ("-O3", "-Os"):
        built = object_of(path, compiler, level, "-fno-stack-protector", "-fstack-usage")
        assert not undefined_symbols(built)
    flash, data, bss = map(int, run("size", built).splitlines()[1].split()[:3])
    assert report.flash_bytes < flash < report.flash_bytes + 5000 and data == bss == 0
    frames = [int(line.split("\t")[1]) for line in path.with_suffix(".su").read_text().splitlines()]
    assert abs(max(frames) - report.ram_bytes) < 256
    assert list(report.functions) == ["law", "law_winner", "law_gradient"]


def test_every_kind_of_step_is_right_and_has_no_undefined_behaviour(path, rng, no_self_check):
    f = every_kind_of_step(rng)
    reluc.export(f, path, winner=True, gradient=True)
    law = Compiled(path, "-O0", "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error")
    X = rng.normal(size=(50, 6))
    assert_allclose(law(X), f.reference(X))
    assert_array_equal(law.winner(X), f.winner(X))
    assert_array_equal(law.gradient(X), f.gradient(X))


@pytest.mark.parametrize("processor", ["cortex-m0", "cortex-m4"])
def test_it_compiles_for_a_microcontroller(processor, path, rng, no_self_check):
    has_fpu = processor == "cortex-m4"
    flags = [f"-mcpu={processor}", "-mthumb", "-O2", *(["-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"] if has_fpu else [])]
    compiler = shutil.which("arm-none-eabi-gcc") or CLANG
    if compiler is None:
        pytest.skip("there is no compiler for Cortex-M; `.ci/run` shows how to get one")
    flags.append("--target=arm-none-eabi" if compiler == CLANG else "-ffreestanding")  # gcc may come with no library.
    reluc.export(every_kind_of_step(rng), path, dtype="float32", domain=(-9, 9), winner=True, gradient=True)
    needed = undefined_symbols(object_of(path, compiler, *flags))
    # Without an FPU, the compiler's own helpers do the arithmetic. None of them may be for double.
    assert not {name for name in needed if "unwind" not in name and (has_fpu or not name.startswith("__aeabi_f"))}


def test_fast_math_is_a_compile_error(path, no_self_check):
    reluc.export(reluc.parse("max(x, y)"), path)
    with pytest.raises(AssertionError, match="-fno-fast-math"):
        object_of(path, COMPILERS[0], "-ffast-math")
    object_of(path, COMPILERS[0], "-Ofast", "-fno-fast-math")


@pytest.mark.skipif(not shutil.which("gcc"), reason="the flag is gcc's")
def test_double_weights_are_not_silently_compiled_as_floats(path, no_self_check):
    reluc.export(reluc.parse("max(0.1*x, y)"), path)
    with pytest.raises(AssertionError, match="needs_a_double_of_8_bytes"):
        object_of(path, "gcc", "-fsingle-precision-constant")


def test_many_pieces_take_little_ram_and_sparse_rows_stay_sparse(path, rng, no_self_check):
    report = reluc.export(reluc.max_affine(*tangent_planes(rng, 20_000, 2)), path, dtype="float32")
    assert report.ram_bytes < 2000 and report.flash_bytes < 1.01 * 20_000 * 3 * 4
    assert report.operations == 20_000 * 2 + 19_999
    x = reluc.inputs(500)
    assert reluc.export(abs(x[1:] - x[:-1]).max(), path, dtype="float32").flash_bytes < 20_000


def test_scratch_that_is_too_large_for_a_stack_is_static(path, rng, monkeypatch, no_self_check):
    monkeypatch.setattr(code, "MOST_STACK_BYTES", 1000)
    report = reluc.export(every_kind_of_step(rng), path, winner=True)
    assert not report.reentrant and "no two calls may overlap" in str(report)

    def static_bytes(*flags):
        return int(run("size", object_of(path, COMPILERS[0], *flags)).splitlines()[1].split()[2])

    assert abs(static_bytes() - report.ram_bytes) < 64
    assert static_bytes("-DLAW_STATIC_SCRATCH=0") == 0


def test_two_laws_link_into_one_cpp_program_whatever_their_names(tmp_path, no_self_check):
    if not shutil.which("g++"):
        pytest.skip("there is no C++ compiler")
    names = ["*/ #error", "/* ??/", "a\\\n#error", "\u202eθ$x", "*\\\n/", "/*/"]
    f = reluc.inputs(names).max()
    reluc.export(reluc.stack({"*/ y\\": f}), tmp_path / "2 dof-θ.c", dtype="float32", winner=True)
    reluc.export(reluc.parse("min(x, 2)"), tmp_path / "value.c", gradient=True)
    header = (tmp_path / "2 dof-θ.h").read_text("ascii")
    assert [json.loads(line.split("] ", 1)[1]) for line in header.splitlines() if "  x[" in line] == names
    (tmp_path / "main.cpp").write_text(
        '#include "2 dof-θ.h"\n#include "value.h"\n#include "value.h"\n'
        "int main() { float x[LAW_2_DOF_U03B8_INPUTS] = {1, 7}, y; double u = 5; law_2_dof_u03b8(x, &y); value(&u, &u);"
        "return !(y == 7 && u == 2); }",
        "utf-8",
    )
    objects = [object_of(file, COMPILERS[0]) for file in tmp_path.glob("*.c")]
    run("g++", "-Wall", "-Wextra", "-Werror", "-trigraphs", tmp_path / "main.cpp", *objects, "-o", tmp_path / "main")
    run(tmp_path / "main")


@pytest.mark.parametrize("stem", ["int", "class", "main", "abs", "expf", "y1", "index", "memcpy", "size_t", "stdint"])
def test_a_name_that_c_already_has_is_refused(stem, tmp_path):
    with pytest.raises(reluc.Error, match=f"such as {stem}_law.c"):
        reluc.export(reluc.parse("max(x, 0)"), tmp_path / f"{stem}.c")
    assert not contents(tmp_path)


@pytest.mark.parametrize(
    ("formula", "name", "options", "message"),
    [
        ("max(x, y)", "law.onnx", {"form": "c"}, "end the name in .c"),
        ("max(x, y)", "law", {"form": "c"}, "end the name in .c"),
        ("max(x, y)", "law.c.gz", {}, "end the name in .c"),
        ("max(x, y)", "law.h", {}, "end the name in .onnx or .c"),
        ("max(x, y)", "law.c", {"form": "relu"}, "the relu form is ONNX"),
        ("max(x, y)", "law.c", {"depth": 2}, "takes no depth"),
        ("max(x, y)", "law.c", {"target": "gpu"}, "runs on a CPU"),
        ("abs(x) + abs(y)", "law.c", {"winner": True}, "no single winning piece"),
        ("max(1e39*x, y)", "law.c", {"dtype": "float32"}, "past what float32 can hold"),
    ],
)
def test_what_cannot_be_written_is_refused(formula, name, options, message, tmp_path):
    with pytest.raises(reluc.Error, match=message):
        reluc.export(reluc.parse(formula), tmp_path / name, **options)
    assert not contents(tmp_path)


def test_a_smoothed_envelope_is_refused(path):
    with pytest.raises(reluc.Error, match="log-sum-exp"):
        reluc.export(reluc.parse("max(x, y)").smooth(0.1), path)


def test_a_header_that_is_not_ours_stays(path):
    path.with_suffix(".h").write_text("/* Mine. */")
    with pytest.raises(reluc.Error, match="did not write"):
        reluc.export(reluc.parse("max(x, y)"), path)
    assert contents(path.parent) == {"law.h": b"/* Mine. */"}


@pytest.mark.parametrize("source", ["law.c", "law.h"])
def test_the_controller_that_was_read_is_not_overwritten(source, path):
    path.with_name(source).write_text(mpt_text())
    old = contents(path.parent)
    with pytest.raises(reluc.Error, match="would overwrite"):
        reluc.export(reluc.read(path.with_name(source), outputs="u0"), path)
    assert contents(path.parent) == old


def test_numpys_print_options_cost_no_digits(path, no_self_check):
    with np.printoptions(legacy="1.13"):
        reluc.export(reluc.parse("max(123456.78*x, 0)"), path, dtype="float32")
    assert Compiled(path)([1]) == np.float32(123456.78)


@pytest.mark.parametrize("formula", ["max(1e-50*x, 1e-50*y)", "max(1e-44*x, 3e-44*y)", "max(1e30*x, y)"])
def test_what_float32_cannot_hold_is_refused_even_without_a_compiler(formula, path, no_self_check):
    with pytest.raises(reluc.CheckFailed, match="float64"):
        reluc.export(reluc.parse(formula), path, dtype="float32", domain=(-1e20, 1e20))
    assert not contents(path.parent)


def test_the_self_check_refuses_wrong_code_and_keeps_both_old_files(path, monkeypatch):
    reluc.export(reluc.parse("max(x, y)"), path)
    old = contents(path.parent)
    monkeypatch.setattr(code, "_in_type", lambda weights, dtype: 1.01 * weights)
    with pytest.raises(reluc.CheckFailed, match="is off by"):
        reluc.export(reluc.parse("max(x, y, 2*z)"), path)
    monkeypatch.setattr(code, "_c_type", lambda dtype: "nonsense")
    with pytest.raises(reluc.CheckFailed, match="failed to build"):
        reluc.export(reluc.parse("max(x, y, 2*z)"), path)
    assert contents(path.parent) == old


@pytest.mark.parametrize("suffix", [".c", ".h"])
@pytest.mark.parametrize("has_old_files", [False, True])
def test_if_one_file_cannot_take_its_name_neither_does(suffix, has_old_files, path, monkeypatch, no_self_check):
    if has_old_files:
        reluc.export(reluc.parse("max(x, y)"), path)
    old = contents(path.parent)
    replace = os.replace

    def failing(draft, final):
        if final.suffix == suffix:
            raise OSError("the disk is full")
        replace(draft, final)

    monkeypatch.setattr(os, "replace", failing)
    with pytest.raises(reluc.Error, match="the disk is full"):
        reluc.export(reluc.parse("max(x, y, z)"), path)
    assert contents(path.parent) == old


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false", "gcc -c", '"unclosed', ""])
def test_without_a_working_compiler_the_report_says_so_and_the_files_are_the_same(compiler, path, monkeypatch):
    f = reluc.parse("max(x, y)")
    monkeypatch.setenv("CC", compiler)
    if not compiler:
        monkeypatch.setenv("PATH", "")
    report = reluc.export(f, path)
    assert report.rounding_error is None and report.rounding_bound > 0
    assert f"not run: {report.not_run}" in str(report)
    unchecked = contents(path.parent)
    monkeypatch.undo()
    assert reluc.export(f, path).not_run is None
    assert contents(path.parent) == unchecked


def test_a_pruned_policy_keeps_its_numbers_and_its_header_has_the_budget(path, rng):
    A, b = tangent_planes(rng, 60, 2)
    f = reluc.max_affine(A, b, actions=[f"go */ {i}" for i in range(60)])
    report = reluc.export(f, path, domain=(-1, 1), error=0.05, winner=True)
    X = rng.uniform(-1, 1, (50, 2))
    law = Compiled(path)
    winners = law.winner(X)[:, 0]
    assert report.pruned > 0
    assert_allclose(law(X)[:, 0], (A[winners] * X).sum(axis=1) + b[winners])
    header = path.with_suffix(".h").read_text()
    assert f"at most {report.error_bound:.4g} from the true function" in header
    assert 'winner 59 is the action "go \\u002a/ 59"' in header


def test_the_command_line(cli, path):
    status, out, _ = cli("compile", "max(x, y, 0)", "-o", path, "--dtype", "float32", "--domain", "-1,1", "--json")
    report = json.loads(out)
    assert (status, report["form"], report["not_run"], report["reentrant"]) == (0, "c", None, True)
    assert report["functions"] == {"law": {"ram_bytes": report["ram_bytes"], "operations": report["operations"]}}
    assert 'x[1] "y" from -1 to 1' in path.with_suffix(".h").read_text()
    for command in (["inspect", path], ["check", "max(x, y, 0)", path], ["run", path, path]):
        status, _, err = cli(*command)
        assert status != 0 and "only a C compiler reads" in err
    with pytest.raises(reluc.Error, match="only a C compiler reads"):
        reluc.load(path)


def test_a_real_controller_is_a_third_of_its_regions(corpus, path):
    law = np.load(corpus / "mpc" / "two_masses_2input.npz")
    report = reluc.export(reluc.read(corpus / "mpc" / "two_masses_2input.npz"), path, dtype="float32", domain=(-3, 3))
    assert_allclose(Compiled(path)(law["x_test"]), law["u_qp"], atol=1e-4)
    assert 3 * report.flash_bytes < 4 * sum(law[name].size for name in "HhFg")
