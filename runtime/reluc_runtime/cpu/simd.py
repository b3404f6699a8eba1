"""Explicit SIMD for numba: `Lanes`, a value that holds one number for each of a tile's points.

The operations are portable LLVM, which each processor lowers to its own instructions; only the tile's width
depends on the target. Lanes are kept in flat arrays, one *slot* after another.

An `@intrinsic` can only be called from compiled code. Its Python body runs while that code is compiled. It receives
the types of the arguments, and returns its signature and a function that emits its instructions.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.codegen import get_host_cpu_features
from numba.core.typing import Signature
from numba.extending import intrinsic, models, register_jitable, register_model


def _tile_shape() -> tuple[int, int]:
    """The bytes in a vector register, and the vectors in a tile: four pieces' accumulators must fit in registers."""
    features = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
    if "+avx512f" in features:
        return 64, 4
    if "+avx" in features:
        return 32, 2
    if "+sse2" in features:
        return 16, 2
    return 16, 4  # Arm has twice the registers of SSE.


VECTOR_BYTES, VECTORS = _tile_shape()
TILE_BYTES = VECTOR_BYTES * VECTORS
ALIGNMENT = 4  # Loads and stores assume no more than this, so any array of floats can hold slots.

# Marks a helper that is compiled into its callers. It cannot allocate, because it does without numba's reference
# counts (`_nrt`): their atomic updates would cost more than a tile's arithmetic.
inline = register_jitable(forceinline=True, _nrt=False, error_model="numpy", no_cfunc_wrapper=True)


class Lanes(types.Type):
    """numba's type for a tile of floats. To LLVM it is an array of `VECTORS` vectors."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: object, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.ArrayType(_float_vector(lanes.dtype.bitwidth), VECTORS))


# Emitting instructions.

_Definition: TypeAlias = tuple[Signature, Callable[..., ir.Value | None]]


class _Call(NamedTuple):
    """One call of an intrinsic, as numba hands it over to be emitted."""

    context: BaseContext
    builder: ir.IRBuilder
    signature: Signature
    args: Sequence[ir.Value]

    def element_address(self) -> ir.Value:
        """For a call `f(array, index, ...)`, where `array[index]` lies. It spares numba's test for a negative index."""
        return self.builder.gep(self._data(), [self.args[1]])

    def slot_addresses(self) -> list[ir.Value]:
        """For a call `f(array, slot, ...)`, where each of the slot's vectors lies."""
        builder = self.builder
        slot = self.args[1]
        vector = _float_vector(self.signature.args[0].dtype.bitwidth)
        vectors = builder.bitcast(self._data(), vector.as_pointer())
        first = builder.gep(vectors, [builder.mul(slot, slot.type(VECTORS))])
        return [builder.gep(first, [slot.type(i)]) for i in range(VECTORS)]

    def _data(self) -> ir.Value:
        as_array = self.context.make_array(self.signature.args[0])
        return as_array(self.context, self.builder, self.args[0]).data


def _define(signature: Signature, emit: Callable[[_Call], ir.Value | None]) -> _Definition:
    return signature, lambda *fields: emit(_Call(*fields))


def _lanewise(lanes: Lanes, arguments: int, operation: Callable[..., ir.Value]) -> _Definition:
    """An intrinsic that applies `operation(builder, *vectors)` to the matching vectors of its arguments."""

    def emit(call: _Call) -> ir.Value:
        results = []
        for i in range(VECTORS):
            vectors = [call.builder.extract_value(arg, i) for arg in call.args]
            results.append(operation(call.builder, *vectors))
        return cgutils.pack_array(call.builder, results)

    return _define(lanes(*[lanes] * arguments), emit)


def _float_vector(bits: int) -> ir.VectorType:
    element = ir.FloatType() if bits == 32 else ir.DoubleType()
    return ir.VectorType(element, 8 * VECTOR_BYTES // bits)


def _bits(value: ir.Value) -> int:
    """The width of a float, or of a vector's floats."""
    element = value.type.element if isinstance(value.type, ir.VectorType) else value.type
    return 32 if isinstance(element, ir.FloatType) else 64


def _call_llvm(builder: ir.IRBuilder, name: str, *args: ir.Value) -> ir.Value:
    """Call one of LLVM's own functions, such as `llvm.log.v8f32`. Its arguments and its result have one type."""
    kind = args[0].type
    count = f"v{kind.count}" if isinstance(kind, ir.VectorType) else ""
    signature = ir.FunctionType(kind, [kind] * len(args))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{count}f{_bits(args[0])}")
    return builder.call(function, args)


def _multiply_add(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    return _call_llvm(builder, "fmuladd", a, b, c)


def _if_greater(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, then: ir.Value, otherwise: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


def _larger(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return _if_greater(builder, a, b, a, b)


def _in_every_lane(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    kind = _float_vector(_bits(scalar))
    in_first_lane = builder.insert_element(kind(ir.Undefined), scalar, ir.IntType(32)(0))
    all_zero = ir.VectorType(ir.IntType(32), kind.count)(None)
    vector = builder.shuffle_vector(in_first_lane, in_first_lane, all_zero)
    return cgutils.pack_array(builder, [vector] * VECTORS)


# Memory.


@intrinsic
def splat(_: object, array: types.Array, index: types.Integer) -> _Definition:
    """`array[index]` in every lane."""

    def emit(call: _Call) -> ir.Value:
        return _in_every_lane(call.builder, call.builder.load(call.element_address()))

    return _define(Lanes(array.dtype)(array, types.intp), emit)


@intrinsic
def full(_: object, array: types.Array, value: types.Number) -> _Definition:
    """A number in every lane, in the array's type."""
    return _define(Lanes(array.dtype)(array, array.dtype), lambda call: _in_every_lane(call.builder, call.args[1]))


@intrinsic
def load(_: object, array: types.Array, slot: types.Integer) -> _Definition:
    def emit(call: _Call) -> ir.Value:
        vectors = [call.builder.load(address, align=ALIGNMENT) for address in call.slot_addresses()]
        return cgutils.pack_array(call.builder, vectors)

    return _define(Lanes(array.dtype)(array, types.intp), emit)


@intrinsic
def store(_: object, array: types.Array, slot: types.Integer, lanes: Lanes) -> _Definition:
    def emit(call: _Call) -> None:
        for i, address in enumerate(call.slot_addresses()):
            call.builder.store(call.builder.extract_value(call.args[2], i), address, align=ALIGNMENT)

    return _define(types.void(array, types.intp, lanes), emit)


@intrinsic
def claim(_: object, counters: types.Array, index: types.Integer) -> _Definition:
    """Add 1 to a counter that threads share, and return what it was."""

    def emit(call: _Call) -> ir.Value:
        return call.builder.atomic_rmw("add", call.element_address(), ir.IntType(64)(1), "monotonic")

    return _define(types.int64(counters, types.intp), emit)


# Arithmetic.


@intrinsic
def fma(_: object, a: Lanes | types.Float, b: Lanes | types.Float, c: Lanes | types.Float) -> _Definition:
    """`a * b + c`, of lanes or of numbers, rounded alike for both."""
    if isinstance(a, Lanes):
        return _lanewise(a, 3, _multiply_add)
    return _define(a(a, a, a), lambda call: _multiply_add(call.builder, *call.args))


@intrinsic
def add(_: object, a: Lanes, b: Lanes) -> _Definition:
    return _lanewise(a, 2, ir.IRBuilder.fadd)


@intrinsic
def subtract(_: object, a: Lanes, b: Lanes) -> _Definition:
    return _lanewise(a, 2, ir.IRBuilder.fsub)


@intrinsic
def multiply(_: object, a: Lanes, b: Lanes) -> _Definition:
    return _lanewise(a, 2, ir.IRBuilder.fmul)


@intrinsic
def divide(_: object, a: Lanes, b: Lanes) -> _Definition:
    return _lanewise(a, 2, ir.IRBuilder.fdiv)


@intrinsic
def if_greater(_: object, a: Lanes, b: Lanes, then: Lanes, otherwise: Lanes) -> _Definition:
    """`then if a > b else otherwise`."""
    return _lanewise(a, 4, _if_greater)


@intrinsic
def larger(_: object, a: Lanes, b: Lanes) -> _Definition:
    """`a if a > b else b`. So it is b where either is NaN."""
    return _lanewise(a, 2, _larger)


@intrinsic
def log(_: object, a: Lanes) -> _Definition:
    return _lanewise(a, 1, lambda builder, x: _call_llvm(builder, "log", x))


@intrinsic
def exp2(_: object, a: Lanes) -> _Definition:
    """2^a for a <= 0."""
    return _lanewise(a, 1, _exp2)


class _FloatFormat(NamedTuple):
    mantissa_bits: int
    exponent_bias: int
    series_degree: int  # Enough for the Taylor series of 2^x to reach the last bit, where |x| <= 1/2.


_FORMATS = {
    32: _FloatFormat(mantissa_bits=23, exponent_bias=127, series_degree=7),
    64: _FloatFormat(mantissa_bits=52, exponent_bias=1023, series_degree=13),
}


def _exp2(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """2^x = 2^round(x) * 2^(x - round(x)). The first factor is made from bits, and the second is a Taylor series."""
    floats = x.type
    integers = ir.VectorType(ir.IntType(_bits(x)), floats.count)
    mantissa_bits, exponent_bias, series_degree = _FORMATS[_bits(x)]

    def constant(value: float) -> ir.Constant:
        return floats([value] * floats.count)

    def taylor_term(k: int) -> ir.Constant:
        return constant(math.log(2) ** k / math.factorial(k))

    x = _larger(builder, x, constant(-exponent_bias))  # That power's bits are all zero, so whatever is smaller gives 0.
    rounder = constant(1.5 * 2.0**mantissa_bits + exponent_bias)  # Adding it leaves round(x) + bias in the low bits.
    rounded = builder.fadd(x, rounder)
    fraction = builder.fsub(x, builder.fsub(rounded, rounder))

    series = taylor_term(series_degree)
    for k in reversed(range(series_degree)):
        series = _multiply_add(builder, series, fraction, taylor_term(k))

    power = builder.shl(builder.bitcast(rounded, integers), integers([mantissa_bits] * integers.count))
    return builder.fmul(series, builder.bitcast(power, floats))
