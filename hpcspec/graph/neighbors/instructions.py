"""The innermost steps of the neighbour searches, as portable LLVM vectors."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from hpcspec.parallel.jit import intrinsic
from hpcspec.parallel.lowering import I32, Lowering, array_data, array_width, multiply_add, splat
from hpcspec.parallel.simd import LANES

LIST_LANES = 8
TILE_ROWS = 8
TILE_COLUMNS = 2 * LANES


@intrinsic
def insert_sorted(_typing: Any, values: Any, keys: Any, row: Any, value: Any, key: Any) -> Lowering:
    """Insert a pair into one row of C-ordered (float64, int64) lists, with no branch to mispredict.

    The last pair drops out. Up to LIST_LANES entries past the row are read and written back
    unchanged, so the arrays need that much room after their last row.
    """

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        index = context.get_value_type(types.intp)
        length = array_width(context, builder, values, arguments[0])
        first = builder.mul(arguments[2], length)
        starts = [array_data(context, builder, signature.args[i], arguments[i]) for i in (0, 1)]
        new = [splat(builder, scalar, LIST_LANES) for scalar in arguments[3:]]
        kinds = [new[0].type, new[1].type, ir.VectorType(ir.IntType(1), LIST_LANES)]
        carried = [cgutils.alloca_once_value(builder, ir.Constant(kind, None)) for kind in kinds]
        steps_back = list(range(LIST_LANES - 1, 2 * LIST_LANES - 1))
        one_back = ir.Constant(ir.VectorType(I32, LIST_LANES), steps_back)
        lanes = ir.Constant(kinds[1], list(range(LIST_LANES)))
        with cgutils.for_range_slice(builder, index(0), length, index(LIST_LANES)) as (place, _):
            pointers = [
                builder.bitcast(builder.gep(start, [builder.add(first, place)]), kind.as_pointer())
                for start, kind in zip(starts, kinds, strict=False)
            ]
            old = [builder.load(pointer, align=8) for pointer in pointers]
            tied = builder.and_(
                builder.fcmp_ordered("==", new[0], old[0]), builder.icmp_signed("<", new[1], old[1])
            )
            moves = builder.or_(builder.fcmp_ordered("<", new[0], old[0]), tied)
            left = splat(builder, builder.sub(length, place), LIST_LANES)
            moves = builder.and_(moves, builder.icmp_signed("<", lanes, left))
            before = []
            for earlier, now in zip(carried, [*old, moves], strict=True):
                before.append(builder.shuffle_vector(builder.load(earlier), now, one_back))
                builder.store(now, earlier)
            for i, pointer in enumerate(pointers):
                arriving = builder.select(before[2], before[i], new[i])
                builder.store(builder.select(moves, arriving, old[i]), pointer, align=8)

    return types.void(values, keys, types.intp, types.float64, types.int64), lower


def _add_pair_products(builder: Any, sums: Any, left: Any, right: Any) -> Any:
    """Each int32 lane of `left` and `right` holds two int16; add their two products to `sums`.

    Compilers know this form, and x86 has an instruction for it at twice the rate of float32.
    """
    narrow, wide = (ir.VectorType(kind, 2 * LANES) for kind in (ir.IntType(16), I32))
    products = builder.mul(*(builder.sext(builder.bitcast(x, narrow), wide) for x in (left, right)))
    picks = (ir.Constant(sums.type, list(range(first, 2 * LANES, 2))) for first in (0, 1))
    even, odd = (builder.shuffle_vector(products, products, pick) for pick in picks)
    return builder.add(sums, builder.add(even, odd))


def _bits_at_most(builder: Any, values: Any, limit: Any) -> Any:
    passed = builder.fcmp_ordered("<=", values, splat(builder, limit, LANES))
    return builder.bitcast(passed, ir.IntType(LANES))


@intrinsic
def lanes_at_most(_typing: Any, vector: Any, limit: Any) -> Lowering:
    """A bit for each of LANES floats that is at most `limit`."""

    def lower(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.zext(_bits_at_most(builder, *arguments), ir.IntType(64))

    return types.uint64(vector, types.float32), lower


@intrinsic
def store_rounded(_typing: Any, pairs: Any, place: Any, vector: Any) -> Lowering:
    """Round LANES floats to int16, into the `place`-th run of that many in an int32 array."""

    def lower(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        values, narrow = arguments[2], ir.VectorType(ir.IntType(16), LANES)
        # Adding this leaves the nearest whole number in the low bits.
        shifted = builder.fadd(values, splat(builder, ir.FloatType()(1.5 * 2**23), LANES))
        rounded = builder.trunc(builder.bitcast(shifted, ir.VectorType(I32, LANES)), narrow)
        data = array_data(context, builder, pairs, arguments[0])
        target = builder.gep(builder.bitcast(data, narrow.as_pointer()), [arguments[1]])
        builder.store(rounded, target, align=4)

    return types.void(pairs, types.intp, vector), lower


@intrinsic
def score_tile(
    _typing: Any, rows: Any, panels: Any, which: Any, terms: Any, scores: Any, masks: Any
) -> Lowering:
    """An int16 matrix product fused with a comparison, which spares a pass over the product.

    `rows` (TILE_ROWS, m or more) and P = panels[which] (m + 2, TILE_COLUMNS) hold pairs of int16
    as int32, but P's last two rows are float32: a factor and a constant for each column. `terms`
    has a factor and a limit for each row. The products times both factors, plus the constant, go
    to columns `which * TILE_COLUMNS` onwards of `scores`. The uint16 `masks` get a bit for each
    score that is at most its limit.
    """

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        index = context.get_value_type(types.intp)
        whole, real = ir.VectorType(I32, LANES), ir.VectorType(ir.FloatType(), LANES)
        halves = TILE_COLUMNS // LANES
        left, right, row_terms, out, bits = (
            array_data(context, builder, signature.args[i], arguments[i]) for i in (0, 1, 3, 4, 5)
        )
        row_width, panel_height, vectors_in_row = (
            array_width(context, builder, signature.args[i], arguments[i]) for i in (0, 1, 5)
        )
        depth = builder.sub(panel_height, index(2))
        right, out = (
            builder.bitcast(right, whole.as_pointer()),
            builder.bitcast(out, real.as_pointer()),
        )

        def place(major: Any, stride: Any, minor: Any) -> Any:
            return builder.add(builder.mul(major, stride), minor)

        def panel_vector(step: Any, half: int) -> Any:
            line = place(arguments[2], panel_height, step)
            return builder.load(
                builder.gep(right, [place(line, index(halves), index(half))]), align=4
            )

        def accumulate(some_rows: range, some_halves: range) -> dict[tuple[int, int], Any]:
            sums = {
                (row, half): cgutils.alloca_once(builder, whole)
                for row in some_rows
                for half in some_halves
            }
            for total in sums.values():
                builder.store(ir.Constant(whole, None), total)
            with cgutils.for_range(builder, depth) as loop:
                columns = {half: panel_vector(loop.index, half) for half in some_halves}
                for (row, half), total in sums.items():
                    pair = builder.load(
                        builder.gep(left, [place(row_width, index(row), loop.index)])
                    )
                    operands = (builder.load(total), splat(builder, pair, LANES), columns[half])
                    builder.store(_add_pair_products(builder, *operands), total)
            return {where: builder.load(total) for where, total in sums.items()}

        def finish(row: int, half: int, total: Any) -> None:
            factor, limit = (
                builder.load(builder.gep(row_terms, [index(2 * row + i)])) for i in (0, 1)
            )
            factors, constants = (
                builder.bitcast(panel_vector(builder.add(depth, index(i)), half), real)
                for i in (0, 1)
            )
            scaled = builder.fmul(builder.sitofp(total, real), factors)
            score = multiply_add(builder, scaled, splat(builder, factor, LANES), constants)
            at = place(vectors_in_row, index(row), place(arguments[2], index(halves), index(half)))
            builder.store(score, builder.gep(out, [at]), align=4)
            builder.store(_bits_at_most(builder, score, limit), builder.gep(bits, [at]))

        # The sums must stay in registers; without AVX-512 only a quarter of the tile fits.
        roomy = "+avx512f" in context.codegen().magic_tuple()[2]
        height, width = (TILE_ROWS, halves) if roomy else (TILE_ROWS // 2, 1)
        for top in range(0, TILE_ROWS, height):
            for side in range(0, halves, width):
                sums = accumulate(range(top, top + height), range(side, side + width))
                for (row, half), total in sums.items():
                    finish(row, half, total)

    return types.void(rows, panels, types.intp, terms, scores, masks), lower
