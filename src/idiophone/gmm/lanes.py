"""Short vectors of float32 that a numba kernel can keep in registers. LLVM fits them to any processor.

Numba does not notice changes to this file: after one, delete its cache of the kernels that use it.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, models, register_model

# Callers leave out an intrinsic's first parameter, which a type checker cannot know.
_operation: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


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


def _repeat(builder: Any, value: Any, width: int) -> Any:
    first = builder.insert_element(ir.VectorType(ir.FloatType(), width)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), width)(None))


def loader(width: int) -> Callable[..., Any]:
    """Make `load(array, start)`, which reads `width` values of a C-ordered float32 array, with no check of bounds."""

    @_operation
    def load(typing: Any, array: Any, start: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.load(_address(context, builder, array, values[0], values[1], Lanes(width)), align=4)

        return Lanes(width)(array, types.intp), generate

    return load


@_operation
def store(typing: Any, array: Any, start: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, values[0], values[1], lanes), align=4)

    return types.void(array, types.intp, lanes), generate


@_operation
def add_scaled(typing: Any, total: Any, scale: Any, lanes: Any) -> Any:
    """`total + scale * lanes`, for one number `scale`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        product = builder.fmul(_repeat(builder, values[1], lanes.width), values[2], flags=["contract"])
        return builder.fadd(values[0], product, flags=["contract"])

    return total(total, types.float32, lanes), generate


@_operation
def greater(typing: Any, one: Any, other: Any) -> Any:
    """The greater of each pair of lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values), *values)

    return one(one, other), generate


@_operation
def greatest(typing: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        form = ir.FunctionType(ir.FloatType(), [values[0].type])
        reduce = get_or_insert_function(builder.module, form, f"llvm.vector.reduce.fmax.v{lanes.width}f32")
        return builder.call(reduce, values, fastmath=["nnan"])

    return types.float32(lanes), generate


@_operation
def bits_from(typing: Any, lanes: Any, threshold: Any) -> Any:
    """A word whose bit i is set where lane i is at least the threshold."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        passed = builder.fcmp_ordered(">=", values[0], _repeat(builder, values[1], lanes.width))
        return builder.zext(builder.bitcast(passed, ir.IntType(lanes.width)), ir.IntType(64))

    return types.int64(lanes, types.float32), generate


@_operation
def lowest_bit(typing: Any, word: Any) -> Any:
    """The place of the lowest set bit, in a word that has one."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate
