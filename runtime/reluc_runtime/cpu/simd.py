"""Explicit SIMD for numba: a value that holds one number for each of a tile's points.

The operations are portable LLVM, which each processor lowers to its own instructions; only the tile's width
depends on the target. Lanes are kept in flat arrays, one slot after another.
"""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, register_model


def _shape() -> tuple[int, int]:
    """The bytes in a vector register, and the vectors in a tile: four pieces' accumulators must fit in registers."""
    features = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
    if "+avx512f" in features:
        return 64, 4
    if "+avx" in features:
        return 32, 2
    return 16, (2 if "+sse2" in features else 4)


VECTOR_BYTES, VECTORS = _shape()
TILE_BYTES = VECTOR_BYTES * VECTORS


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


def _vector(bits: int, kind: Any = None) -> Any:
    return ir.VectorType(kind or (ir.FloatType() if bits == 32 else ir.DoubleType()), 8 * VECTOR_BYTES // bits)


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.ArrayType(_vector(lanes.dtype.bitwidth), VECTORS))


def _bits(value: Any) -> int:
    return 32 if isinstance(getattr(value.type, "element", value.type), ir.FloatType) else 64


def _llvm(builder: Any, name: str, *args: Any) -> Any:
    kind = args[0].type
    suffix = f"v{kind.count}" if isinstance(kind, ir.VectorType) else ""
    signature = ir.FunctionType(kind, [kind] * len(args))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}f{_bits(args[0])}")
    return builder.call(function, args)


def _each(like: Lanes, count: int, operation: Callable[..., Any]) -> tuple[Any, Any]:
    """An intrinsic's signature and code, for an operation on the matching vectors of `count` arguments."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = [operation(builder, *(builder.extract_value(arg, i) for arg in args)) for i in range(VECTORS)]
        return cgutils.pack_array(builder, vectors)

    return like(*[like] * count), code


def _element(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """The address of `array[index]`, without numba's test for a negative index."""
    return builder.gep(context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]])


def _slot(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    vectors = builder.bitcast(data, _vector(signature.args[0].dtype.bitwidth).as_pointer())
    first = builder.gep(vectors, [builder.mul(args[1], args[1].type(VECTORS))])
    return [builder.gep(first, [args[1].type(i)]) for i in range(VECTORS)]


def _spread(builder: Any, scalar: Any) -> Any:
    kind = _vector(_bits(scalar))
    first = builder.insert_element(kind(ir.Undefined), scalar, ir.IntType(32)(0))
    vector = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), kind.count)(None))
    return cgutils.pack_array(builder, [vector] * VECTORS)


@intrinsic
def splat(_: Any, array: Any, index: Any) -> Any:
    """`array[index]` in every lane."""
    return Lanes(array.dtype)(array, types.intp), lambda *call: _spread(call[1], call[1].load(_element(*call)))


@intrinsic
def full(_: Any, array: Any, value: Any) -> Any:
    """A number in every lane, in the array's type."""
    return Lanes(array.dtype)(array, array.dtype), lambda context, builder, signature, args: _spread(builder, args[1])


@intrinsic
def load(_: Any, array: Any, slot: Any) -> Any:
    def code(context: Any, builder: Any, *call: Any) -> Any:
        return cgutils.pack_array(builder, [builder.load(at, align=4) for at in _slot(context, builder, *call)])

    return Lanes(array.dtype)(array, types.intp), code


@intrinsic
def store(_: Any, array: Any, slot: Any, lanes: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for i, at in enumerate(_slot(context, builder, signature, args)):
            builder.store(builder.extract_value(args[2], i), at, align=4)

    return types.void(array, types.intp, lanes), code


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, of lanes or of numbers, rounded alike for both."""
    if isinstance(a, Lanes):
        return _each(a, 3, lambda builder, *args: _llvm(builder, "fmuladd", *args))
    return a(a, a, a), lambda context, builder, signature, args: _llvm(builder, "fmuladd", *args)


@intrinsic
def add(_: Any, a: Any, b: Any) -> Any:
    return _each(a, 2, lambda builder, x, y: builder.fadd(x, y))


@intrinsic
def subtract(_: Any, a: Any, b: Any) -> Any:
    return _each(a, 2, lambda builder, x, y: builder.fsub(x, y))


@intrinsic
def multiply(_: Any, a: Any, b: Any) -> Any:
    return _each(a, 2, lambda builder, x, y: builder.fmul(x, y))


@intrinsic
def divide(_: Any, a: Any, b: Any) -> Any:
    return _each(a, 2, lambda builder, x, y: builder.fdiv(x, y))


@intrinsic
def if_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return _each(a, 4, lambda builder, x, y, *choices: builder.select(builder.fcmp_ordered(">", x, y), *choices))


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    return _each(a, 2, lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y))


@intrinsic
def log(_: Any, a: Any) -> Any:
    return _each(a, 1, lambda builder, x: _llvm(builder, "log", x))


@intrinsic
def exp2(_: Any, a: Any) -> Any:
    """2^a for a <= 0: a Taylor series in the fraction of a, times a power of two made from its bits."""
    bits = a.dtype.bitwidth
    mantissa, bias, degree = (23, 127, 7) if bits == 32 else (52, 1023, 13)

    def operation(builder: Any, x: Any) -> Any:
        def constant(value: float) -> Any:
            return x.type([value] * x.type.count)

        lowest = constant(-bias)  # Its bits are all zero, so whatever is smaller gives 0.
        x = builder.select(builder.fcmp_ordered(">", x, lowest), x, lowest)
        rounder = constant(1.5 * 2.0**mantissa + bias)  # Adding it leaves round(x) + bias in the low bits.
        rounded = builder.fadd(x, rounder)
        fraction, series = builder.fsub(x, builder.fsub(rounded, rounder)), None
        for k in reversed(range(degree + 1)):
            term = constant(math.log(2) ** k / math.factorial(k))
            series = term if series is None else _llvm(builder, "fmuladd", series, fraction, term)
        integers = _vector(bits, ir.IntType(bits))
        power = builder.shl(builder.bitcast(rounded, integers), integers([mantissa] * integers.count))
        return builder.fmul(series, builder.bitcast(power, x.type))

    return _each(a, 1, operation)


@intrinsic
def claim(_: Any, counters: Any, index: Any) -> Any:
    """Add 1 to a counter that threads share, and return what it was."""

    def code(context: Any, builder: Any, *call: Any) -> Any:
        return builder.atomic_rmw("add", _element(context, builder, *call), ir.IntType(64)(1), "monotonic")

    return types.int64(counters, types.intp), code
