"""Vector instructions for kernels, where the compiler's own vectorising is several times slower.

They are written as portable LLVM vectors, which the compiler splits to fit any processor.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from hpcspec.parallel.jit import intrinsic
from hpcspec.parallel.lowering import I32, Lowering, array_data, array_width, multiply_add, splat

LANES = 16
NARROW_LANES = 8
_CACHE_LINE = 64


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    skip = -raw.ctypes.data % _CACHE_LINE
    return raw[skip : skip + size].view(dtype).reshape(shape)


class _Vector(types.Type):
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"vector({element} x {lanes})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _row_vector(panel: Any) -> _Vector:
    """A uint16 panel holds bfloat16, the upper halves of float32, at twice the columns."""
    if panel.dtype == types.uint16:
        return _Vector(types.float32, 2 * LANES)
    return _Vector(panel.dtype, LANES)


def _lanes(start: int, stop: int) -> ir.Constant:
    return ir.Constant(ir.VectorType(I32, stop - start), list(range(start, stop)))


def _row_pointer(context: Any, builder: Any, signature: Any, arguments: Any, lanes: int) -> Any:
    data = array_data(context, builder, signature.args[0], arguments[0])
    row = context.cast(builder, arguments[1], signature.args[1], types.intp)
    stored = ir.VectorType(context.get_data_type(signature.args[0].dtype), lanes)
    return builder.gep(builder.bitcast(data, stored.as_pointer()), [row])


@intrinsic
def load(_typing: Any, panel: Any, row: Any) -> Lowering:
    """One row of a C-ordered panel: LANES floats, or twice as many bfloat16.

    Of the latter, every other one comes first, which spares a shuffle here and in `store`.
    """
    vector = _row_vector(panel)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _row_pointer(context, builder, signature, arguments, vector.lanes)
        value = builder.load(pointer, align=2)
        if panel.dtype != types.uint16:
            return value
        pairs = builder.bitcast(value, ir.VectorType(I32, LANES))
        lower_ones = builder.shl(pairs, splat(builder, I32(16), LANES))
        upper_ones = builder.and_(pairs, splat(builder, I32(-1 << 16), LANES))
        both = builder.shuffle_vector(lower_ones, upper_ones, _lanes(0, 2 * LANES))
        return builder.bitcast(both, context.get_value_type(vector))

    return vector(panel, row), lower


@intrinsic
def load_narrow(_typing: Any, panel: Any, row: Any) -> Lowering:
    """One row of a C-ordered panel of NARROW_LANES floats."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _row_pointer(context, builder, signature, arguments, NARROW_LANES)
        return builder.load(pointer, align=2)

    return _Vector(panel.dtype, NARROW_LANES)(panel, row), lower


@intrinsic
def store(_typing: Any, panel: Any, row: Any, vector: Any) -> Lowering:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        value = arguments[2]
        if panel.dtype == types.uint16:
            value = builder.bitcast(value, ir.VectorType(I32, vector.lanes))
            value = builder.add(value, splat(builder, I32(0x8000), vector.lanes))  # Rounds.
            first, second = (
                builder.shuffle_vector(value, value, _lanes(a, a + LANES)) for a in (0, LANES)
            )
            pairs = builder.or_(
                builder.lshr(first, splat(builder, I32(16), LANES)),
                builder.and_(second, splat(builder, I32(-1 << 16), LANES)),
            )
            value = builder.bitcast(pairs, ir.VectorType(ir.IntType(16), vector.lanes))
        pointer = _row_pointer(context, builder, signature, arguments, vector.lanes)
        builder.store(value, pointer, align=2)

    return types.void(panel, row, vector), lower


def _move_part(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """A masked load, or with a fourth argument a masked store, from a row's `column` on."""
    array, (_, row, column, *value) = signature.args[0], arguments
    width = array_width(context, builder, array, arguments[0])
    vector = ir.VectorType(context.get_data_type(array.dtype), LANES)
    first = builder.add(builder.mul(row, width), column)
    place = builder.gep(array_data(context, builder, array, arguments[0]), [first])
    left = splat(builder, builder.trunc(builder.sub(width, column), I32), LANES)
    mask = builder.icmp_signed("<", _lanes(0, LANES), left)
    operands = [*value, builder.bitcast(place, vector.as_pointer()), I32(1), mask]
    operands += [] if value else [ir.Constant(vector, None)]
    kind = ir.FunctionType(ir.VoidType() if value else vector, [each.type for each in operands])
    name = f"llvm.masked.{'store' if value else 'load'}.v{LANES}f{array.dtype.bitwidth}.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


@intrinsic
def load_part(_typing: Any, matrix: Any, row: Any, column: Any) -> Lowering:
    """LANES floats of a C-ordered matrix from that entry on, with zeros past the row's end."""
    return _Vector(matrix.dtype, LANES)(matrix, types.intp, types.intp), _move_part


@intrinsic
def load_run(_typing: Any, matrix: Any, row: Any, column: Any) -> Lowering:
    """`load_part` where the row has LANES entries left, which needs no mask."""
    vector = _Vector(matrix.dtype, LANES)

    def lower(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        first = builder.mul(arguments[1], array_width(context, builder, matrix, arguments[0]))
        data = array_data(context, builder, matrix, arguments[0])
        place = builder.gep(data, [builder.add(first, arguments[2])])
        return builder.load(
            builder.bitcast(place, context.get_value_type(vector).as_pointer()), align=1
        )

    return vector(matrix, types.intp, types.intp), lower


@intrinsic
def store_part(_typing: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Lowering:
    """The inverse of `load_part`, which leaves out the lanes past the row's end."""
    return types.void(matrix, types.intp, types.intp, vector), _move_part


@intrinsic
def lane_sum(_typing: Any, vector: Any) -> Lowering:
    def lower(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        total, half = arguments[0], vector.lanes
        while half := half // 2:
            parts = (_lanes(a, a + half) for a in (0, half))
            total = builder.fadd(*(builder.shuffle_vector(total, total, part) for part in parts))
        return builder.extract_element(total, I32(0))

    return vector.element(vector), lower


@intrinsic
def transpose_tile(
    _typing: Any, source: Any, first: Any, target: Any, place: Any, step: Any
) -> Lowering:
    """Store at the rows `place + i * step` of a panel the transpose of `first + i * step`."""

    def lower(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(context.get_data_type(source.dtype), LANES)

        def pointers(panel: Any, start: Any) -> list[Any]:
            data = builder.bitcast(array_data(context, builder, source, panel), vector.as_pointer())
            steps = (builder.mul(arguments[4], start.type(i)) for i in range(LANES))
            return [builder.gep(data, [builder.add(start, step)]) for step in steps]

        rows, half = [builder.load(row, align=4) for row in pointers(*arguments[:2])], LANES // 2
        zipped = [i + side for i in range(LANES) for side in (0, LANES)]
        orders = [ir.Constant(ir.VectorType(I32, LANES), zipped[a : a + LANES]) for a in (0, LANES)]
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(*pair, order) for pair in pairs for order in orders]
        for row, pointer in zip(rows, pointers(*arguments[2:4]), strict=True):
            builder.store(row, pointer, align=4)

    return types.void(source, types.intp, source, types.intp, types.intp), lower


def _fetch(builder: Any, pointer: Any, n_bytes: int) -> None:
    byte_pointer = ir.IntType(8).as_pointer()
    first = builder.bitcast(pointer, byte_pointer)
    kind = ir.FunctionType(ir.VoidType(), [byte_pointer, I32, I32, I32])
    fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    for offset in range(0, n_bytes, _CACHE_LINE):
        builder.call(fetch, [builder.gep(first, [I32(offset)]), I32(0), I32(3), I32(1)])


@intrinsic
def prefetch(_typing: Any, panel: Any, row: Any) -> Lowering:
    """Start fetching one row of a panel into the cache."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = _row_vector(panel).lanes
        pointer = _row_pointer(context, builder, signature, arguments, lanes)
        _fetch(builder, pointer, lanes * panel.dtype.bitwidth // 8)

    return types.void(panel, row), lower


@intrinsic
def prefetch_item(_typing: Any, array: Any, index: Any) -> Lowering:
    """Start fetching one item of a contiguous array. An index past its end does no harm."""

    def lower(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        place = context.cast(builder, arguments[1], index, types.intp)
        _fetch(builder, builder.gep(array_data(context, builder, array, arguments[0]), [place]), 1)

    return types.void(array, index), lower


@intrinsic
def convert(_typing: Any, vector: Any, like: Any) -> Lowering:
    """The vector in the precision of the array `like`."""
    result = _Vector(like.dtype, vector.lanes)

    def lower(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        change = builder.fpext if like.dtype.bitwidth > vector.element.bitwidth else builder.fptrunc
        return change(arguments[0], context.get_value_type(result))

    return result(vector, like), lower


@intrinsic
def subtract(_typing: Any, left: Any, right: Any) -> Lowering:
    return left(left, right), lambda _context, builder, _signature, pair: builder.fsub(*pair)


@intrinsic
def multiply(_typing: Any, left: Any, right: Any) -> Lowering:
    return left(left, right), lambda _context, builder, _signature, pair: builder.fmul(*pair)


@intrinsic
def divide(_typing: Any, left: Any, right: Any) -> Lowering:
    return left(left, right), lambda _context, builder, _signature, pair: builder.fdiv(*pair)


@intrinsic
def filled(_typing: Any, scalar: Any) -> Lowering:
    """LANES copies."""

    def lower(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return splat(builder, arguments[0], LANES)

    return _Vector(scalar, LANES)(scalar), lower


@intrinsic
def if_at_most(_typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Lowering:
    """`then` in the lanes where left <= right."""

    def lower(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<=", *arguments[:2]), *arguments[2:])

    return left(left, left, left, left), lower


@intrinsic
def positive_part(_typing: Any, vector: Any) -> Lowering:
    def lower(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        zero = ir.Constant(arguments[0].type, None)
        return builder.select(builder.fcmp_ordered(">", arguments[0], zero), arguments[0], zero)

    return vector(vector), lower


@intrinsic
def scale(_typing: Any, factor: Any, vector: Any) -> Lowering:
    def lower(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.fmul(splat(builder, arguments[0], vector.lanes), arguments[1])

    return vector(vector.element, vector), lower


@intrinsic
def add_scaled(_typing: Any, addend: Any, factor: Any, vector: Any) -> Lowering:
    """addend + factor * vector."""

    def lower(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        factors = splat(builder, arguments[1], vector.lanes)
        return multiply_add(builder, factors, arguments[2], arguments[0])

    return vector(vector, vector.element, vector), lower


@intrinsic
def add_product(_typing: Any, addend: Any, left: Any, right: Any) -> Lowering:
    """addend + left * right, lane by lane."""

    def lower(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return multiply_add(builder, arguments[1], arguments[2], arguments[0])

    return addend(addend, left, right), lower


@intrinsic
def count_ones(_typing: Any, word: Any) -> Lowering:
    return types.int64(types.uint64), lambda _context, builder, _signature, one: builder.ctpop(*one)


@intrinsic
def lowest_one(_typing: Any, word: Any) -> Lowering:
    """The position of the lowest set bit of a word that is not zero."""

    def lower(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.int64), lower
