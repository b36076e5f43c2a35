"""SIMD vectors of 32 float32 values for Numba kernels. LLVM lowers them to the CPU's vector registers.

Numba's auto-vectorizer keeps such accumulators in memory, and has no vector exp or log.
Vectors support `+`, `-`, `*` and `/`. Elementwise operations broadcast scalar operands.

The parameters of an `@intrinsic` are Numba types at compile time; its docstring describes the run-time call.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

from hybrid.core.jit import jit_inline

VECTOR_WIDTH = 32

_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), VECTOR_WIDTH)
_INT_VECTOR = ir.VectorType(ir.IntType(32), VECTOR_WIDTH)
_MANTISSA_BITS = ir.Constant(_INT_VECTOR, [23] * VECTOR_WIDTH)
_EXPONENT_BIAS = ir.Constant(_INT_VECTOR, [127] * VECTOR_WIDTH)


class _VectorType(types.Type):
    """The Numba type of a SIMD vector."""


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    """The Numba data model that represents `_VectorType` as an LLVM vector."""

    def __init__(self, model_manager: Any, numba_type: Any) -> None:
        super().__init__(model_manager, numba_type, _FLOAT_VECTOR)


_VECTOR = _VectorType("simd_vector")


def _to_vector(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    """Return `value` if it is a vector, and otherwise emit the IR that broadcasts it to one."""
    if numba_type == _VECTOR:
        return value
    scalar = context.cast(builder, value, numba_type, types.float32)
    vector = builder.insert_element(ir.Constant(_FLOAT_VECTOR, None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.Constant(_INT_VECTOR, None))


def _make_elementwise_intrinsic(
    emit_operation: Callable[..., Any], *operand_types: Any
) -> tuple[Any, Callable[..., Any]]:
    """Return the signature and the code generator of an elementwise intrinsic.

    `emit_operation(builder, *vectors)` emits its IR, with scalar operands already broadcast.
    """

    def generate_code(context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        vectors = [
            _to_vector(context, builder, operand_type, operand)
            for operand_type, operand in zip(operand_types, operands, strict=True)
        ]
        return emit_operation(builder, *vectors)

    return _VECTOR(*operand_types), generate_code


def _call_llvm_intrinsic(builder: Any, name: str, *vectors: Any) -> Any:
    """Emit a call of the vector form of the intrinsic `llvm.<name>`."""
    function_type = ir.FunctionType(_FLOAT_VECTOR, [_FLOAT_VECTOR] * len(vectors))
    function = cgutils.get_or_insert_function(
        builder.module, function_type, f"llvm.{name}.v{VECTOR_WIDTH}f32"
    )
    return builder.call(function, vectors)


def _get_vector_pointer(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """Emit a cast of the data pointer of `array` to a vector pointer."""
    data_pointer = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(data_pointer, _FLOAT_VECTOR.as_pointer())


def _is_contiguous_float32_row(numba_type: Any) -> bool:
    return numba_type == types.Array(types.float32, 1, "C")


@intrinsic
def load(_typing_context: Any, row: Any) -> Any:
    """Load a vector from the first `VECTOR_WIDTH` elements of the contiguous float32 array `row`."""

    def generate_code(context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, row, operands[0]), align=4)

    return (_VECTOR(row), generate_code) if _is_contiguous_float32_row(row) else None


@intrinsic
def store(_typing_context: Any, row: Any, vector: Any) -> Any:
    """Store `vector` in the first `VECTOR_WIDTH` elements of the contiguous float32 array `row`."""

    def generate_code(context: Any, builder: Any, _signature: Any, operands: Any) -> None:
        builder.store(operands[1], _get_vector_pointer(context, builder, row, operands[0]), align=4)

    return (types.void(row, _VECTOR), generate_code) if _is_contiguous_float32_row(row) else None


@intrinsic
def prefetch(_typing_context: Any, array: Any, index: Any) -> Any:
    """Prefetch `array[index]` of a contiguous array into the CPU cache. `index` may be out of bounds."""

    def generate_code(context: Any, builder: Any, _signature: Any, operands: Any) -> None:
        int32 = ir.IntType(32)
        data_pointer = context.make_array(array)(context, builder, operands[0]).data
        element_pointer = builder.gep(data_pointer, [context.cast(builder, operands[1], index, types.intp)])
        address = builder.bitcast(element_pointer, cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        # The constants select a read access, the highest temporal locality and the data cache.
        builder.call(function, [address, int32(0), int32(3), int32(1)])

    return types.void(array, index), generate_code


@intrinsic
def broadcast(_typing_context: Any, scalar: Any) -> Any:
    """Return the vector with `scalar` in every element."""
    return _make_elementwise_intrinsic(lambda builder, vector: vector, scalar)


@intrinsic
def multiply_add(_typing_context: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return `left * right + addend`, as a fused multiply-add where the CPU has one."""
    return _make_elementwise_intrinsic(
        lambda builder, *vectors: _call_llvm_intrinsic(builder, "fmuladd", *vectors), left, right, addend
    )


@intrinsic
def maximum(_typing_context: Any, left: Any, right: Any) -> Any:
    """Return the elementwise maximum of `left` and `right`."""

    def emit_maximum(builder: Any, left_vector: Any, right_vector: Any) -> Any:
        is_left_greater = builder.fcmp_ordered(">", left_vector, right_vector)
        return builder.select(is_left_greater, left_vector, right_vector)

    return _make_elementwise_intrinsic(emit_maximum, left, right)


@intrinsic
def _floor(_typing_context: Any, vector: Any) -> Any:
    """Round each element of `vector` down to an integer."""
    return _make_elementwise_intrinsic(
        lambda builder, operand: _call_llvm_intrinsic(builder, "floor", operand), vector
    )


@intrinsic
def _exp2_integer(_typing_context: Any, exponent: Any) -> Any:
    """Return `2 ** exponent` for integer-valued elements, by writing the IEEE 754 exponent bits."""

    def emit_exp2(builder: Any, operand: Any) -> Any:
        biased_exponent = builder.add(builder.fptosi(operand, _INT_VECTOR), _EXPONENT_BIAS)
        return builder.bitcast(builder.shl(biased_exponent, _MANTISSA_BITS), _FLOAT_VECTOR)

    return _make_elementwise_intrinsic(emit_exp2, exponent)


@intrinsic
def _extract_exponent(_typing_context: Any, vector: Any) -> Any:
    """Return `floor(log2(vector))` for positive elements, by reading the IEEE 754 exponent bits."""

    def emit_exponent(builder: Any, operand: Any) -> Any:
        biased_exponent = builder.lshr(builder.bitcast(operand, _INT_VECTOR), _MANTISSA_BITS)
        return builder.sitofp(builder.sub(biased_exponent, _EXPONENT_BIAS), _FLOAT_VECTOR)

    return _make_elementwise_intrinsic(emit_exponent, vector)


def _define_operator(python_operator: Callable[..., Any], instruction: str) -> None:
    """Overload the binary `python_operator` for vectors with the LLVM `instruction`."""

    @intrinsic
    def apply_operator(_typing_context: Any, left: Any, right: Any) -> Any:
        return _make_elementwise_intrinsic(
            lambda builder, *vectors: getattr(builder, instruction)(*vectors), left, right
        )

    # Numba requires this signature to equal the lambda's, so it can have no annotations.
    @overload(python_operator, inline="never")
    def resolve_overload(left, right):  # type: ignore[no-untyped-def]
        if _VECTOR not in (left, right):
            return None
        return lambda left, right: apply_operator(left, right)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")

_LN_2 = math.log(2)
# Taylor coefficients, highest degree first: of 2 ** x, and of 2 * atanh(x) / x as a polynomial in x ** 2.
_EXP_SERIES = tuple(np.float32(_LN_2**degree / math.factorial(degree)) for degree in range(5, -1, -1))
_ATANH_SERIES = tuple(np.float32(2 / degree) for degree in (9, 7, 5, 3, 1))


@jit_inline
def _evaluate_polynomial(coefficients: tuple, vector: Any) -> Any:
    """Evaluate a polynomial at `vector` by Horner's method. `coefficients` start at the highest degree."""
    value = broadcast(0)
    for coefficient in coefficients:
        value = multiply_add(value, vector, coefficient)
    return value


@jit_inline
def exp(vector: Any) -> Any:
    """Return the elementwise exponential of `vector`, with a relative error of 1e-5 for inputs up to 80.

    Inputs below -60 are clamped, which keeps the results far above the subnormal range.
    """
    exponent = maximum(vector, -60) * (1 / _LN_2)
    rounded_exponent = _floor(exponent + 0.5)
    return _evaluate_polynomial(_EXP_SERIES, exponent - rounded_exponent) * _exp2_integer(rounded_exponent)


@jit_inline
def log(vector: Any) -> Any:
    """Return the elementwise natural logarithm of the positive `vector`, with an absolute error of 1e-5."""
    exponent = _extract_exponent(vector)
    mantissa = vector * _exp2_integer(0 - exponent)
    ratio = (mantissa - 1) / (mantissa + 1)
    return multiply_add(exponent, _LN_2, ratio * _evaluate_polynomial(_ATANH_SERIES, ratio * ratio))
