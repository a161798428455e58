"""Pieces of LLVM code that intrinsics share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir

I32 = ir.IntType(32)
Lowering = tuple[Any, Callable[..., Any]]


def array_data(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    return context.make_array(array_type)(context, builder, array).data


def array_width(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """The length of the second axis."""
    return builder.extract_value(context.make_array(array_type)(context, builder, array).shape, 1)


def splat(builder: Any, scalar: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, lanes), None)
    first = builder.insert_element(empty, scalar, I32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(I32, lanes), None))


def multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    product = builder.fmul(left, right, flags=["contract"])
    return builder.fadd(product, addend, flags=["contract"])
