"""Short vectors of float32 that a kernel can keep in registers. LLVM fits them to any processor.

They have `+`, `-` and `*`, with each other or with one number. Kernels reach this module as `core.kernels.lanes`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# Callers leave out an intrinsic's first parameter, which a type checker cannot know.
_operation: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic(prefer_literal=True)
_FUSED = ["contract"]
LOWEST_EXPONENT = -80.0  # clear of the denormal numbers


class Lanes(types.Type):
    def __init__(self, width: int) -> None:
        super().__init__(f"Lanes({width})")
        self.width = width


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(ir.FloatType(), lanes.width))


def _address(context: Any, builder: Any, array_type: Any, array: Any, start: Any, lanes: Lanes) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [start]), context.get_value_type(lanes).as_pointer())


def _as_lanes(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Each argument as lanes, with a number repeated in all of them."""
    width = next(each.width for each in (*signature.args, signature.return_type) if isinstance(each, Lanes))

    def repeated(kind: Any, value: Any) -> Any:
        number = context.cast(builder, value, kind, types.float32)
        first = builder.insert_element(ir.VectorType(ir.FloatType(), width)(None), number, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), width)(None))

    pairs = zip(signature.args, values, strict=False)
    return [value if isinstance(kind, Lanes) else repeated(kind, value) for kind, value in pairs]


def _call(builder: Any, name: str, result: Any, values: list[Any], fastmath: tuple[str, ...] = ()) -> Any:
    form = ir.FunctionType(result, [each.type for each in values])
    function = get_or_insert_function(builder.module, form, f"llvm.{name}.v{values[-1].type.count}f32")
    return builder.call(function, values, fastmath=fastmath)


def _define_arithmetic(operation: Callable[..., Any], instruction: str) -> None:
    @type_callable(operation)
    def result(context: Any) -> Any:
        return lambda one, other: next((each for each in (one, other) if isinstance(each, Lanes)), None)

    @lower_builtin(operation, Lanes, Lanes)
    @lower_builtin(operation, Lanes, types.Number)
    @lower_builtin(operation, types.Number, Lanes)
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*_as_lanes(context, builder, signature, values), flags=_FUSED)


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")


@_operation
def full(typing: Any, number: Any, width: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _as_lanes(context, builder, signature, values[:1])[0]

    return Lanes(width.literal_value)(types.float32, width), generate


@_operation
def load(typing: Any, array: Any, start: Any, width: Any) -> Any:
    """`width` values of a C-ordered float32 array, as if it were flat, with no check of bounds."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, values[0], values[1], signature.return_type), align=4)

    if array.dtype != types.float32 or array.layout != "C":
        return None
    return Lanes(width.literal_value)(array, types.intp, width), generate


@_operation
def store(typing: Any, array: Any, start: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, values[0], values[1], lanes), align=4)

    return types.void(array, types.intp, lanes), generate


@_operation
def where_greater(typing: Any, one: Any, other: Any, then: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        values = _as_lanes(context, builder, signature, values)
        return builder.select(builder.fcmp_ordered(">", *values[:2]), *values[2:])

    return one(one, other, then, otherwise), generate


@_operation
def greater(typing: Any, one: Any, other: Any) -> Any:
    """The greater of each pair of lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values), *values)

    return one(one, other), generate


@_operation
def greatest(typing: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, "vector.reduce.fmax", ir.FloatType(), [*values], ("nnan",))

    return types.float32(lanes), generate


@_operation
def total(typing: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, "vector.reduce.fadd", ir.FloatType(), [ir.FloatType()(0), *values], ("reassoc",))

    return types.float32(lanes), generate


@_operation
def sqrt(typing: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, "sqrt", values[0].type, [*values])

    return lanes(lanes), generate


@_operation
def exp(typing: Any, lanes: Any) -> Any:
    """For lanes of 0 or less: a power of two, made from its bits, times a short series in what is left."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats, integers = values[0].type, ir.VectorType(ir.IntType(32), lanes.width)

        def affine(value: Any, scale: Any, offset: float) -> Any:
            return builder.fadd(builder.fmul(value, scale, flags=_FUSED), floats(offset), flags=_FUSED)

        lowest = floats(LOWEST_EXPONENT)
        exponent = builder.select(builder.fcmp_ordered(">", values[0], lowest), values[0], lowest)
        octaves = builder.fptosi(affine(exponent, floats(1 / math.log(2)), -0.5), integers)
        whole = builder.fmul(builder.sitofp(octaves, floats), floats(math.log(2)), flags=_FUSED)
        rest, series = builder.fsub(exponent, whole, flags=_FUSED), floats(0.0)
        for order in range(6, -1, -1):
            series = affine(series, rest, 1 / math.factorial(order))
        power = builder.shl(builder.add(octaves, integers(127)), integers(23))
        return builder.fmul(series, builder.bitcast(power, floats))

    return lanes(lanes), generate


@_operation
def bits_from(typing: Any, lanes: Any, threshold: Any) -> Any:
    """A word whose bit i is set where lane i is at least the threshold."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        passed = builder.fcmp_ordered(">=", *_as_lanes(context, builder, signature, values))
        return builder.zext(builder.bitcast(passed, ir.IntType(lanes.width)), ir.IntType(64))

    return types.uint64(lanes, types.float32), generate


@_operation
def lowest_bit(typing: Any, word: Any) -> Any:
    """The place of the lowest set bit, in a word that has one."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(1))

    return types.uint64(types.uint64), generate
