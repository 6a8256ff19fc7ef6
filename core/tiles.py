"""The inner loops of matrix products, for compiled code. Numba's own loops do not keep their sums in registers."""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from llvmlite.binding import get_host_cpu_features
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16 if get_host_cpu_features().get("avx512f") else 8  # float32 in a register
TILE = (0,) * 2 * LANES  # a width for `add_tile`, of which six rows fill sixteen registers
WIDE_TILE = TILE * (LANES // 8)  # and one for all that there are, which takes a fifth less time with AVX-512
BITS = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, stable=True).astype(np.int32)  # a byte's 1s come first
_ROW = ir.VectorType(ir.FloatType(), LANES)


def _place(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


def _vector_at(context: Any, builder: Any, vector: Any, *where: Any) -> Any:
    return builder.bitcast(_place(context, builder, *where), vector.as_pointer())


def _row(context: Any, builder: Any, kind: Any, held: Any, row: int) -> Any:
    """Where a row of `LANES` numbers is, of an (array, start, stride)."""
    array, start, stride = cgutils.unpack_tuple(builder, held)
    index = builder.add(start, builder.mul(stride, context.get_constant(types.intp, row)))
    return _vector_at(context, builder, _ROW, kind[0], array, index)


def _repeated(builder: Any, number: Any, vector: Any) -> Any:
    first = builder.insert_element(vector(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.count)(None))


def _in_every_lane(builder: Any, pointer: Any, vector: Any) -> Any:
    builder.fence("acq_rel", "singlethread")  # it is no instruction, and stops early loads from spilling the sums
    return _repeated(builder, builder.load(pointer), vector)


def _plus_product(builder: Any, total: Any, left: Any, right: Any) -> Any:
    return builder.fadd(total, builder.fmul(left, right, flags=["contract"]), flags=["contract"])


@intrinsic
def add_tile(_: Any, out: Any, rows: Any, left: Any, right: Any, steps: Any, width: Any) -> Any:
    """For each (to, of) in `rows`, and each k in `steps`, in the memory of contiguous float32 arrays:

        out[to:][:len(width)] += left[of + k × left_stride] × right[start + k × right_stride:][:len(width)]

    `left` is (array, left_stride), and `right` is (array, start, right_stride). `width` is a tuple, whose length is
    known when compiling. A row that is named twice is added to once. No index is checked.
    """
    vector = ir.VectorType(ir.FloatType(), len(width))

    def build(context: Any, builder: Any, signature: Any, given: Any) -> None:
        place, lanes = partial(_place, context, builder), partial(_vector_at, context, builder, vector)
        pairs, (factors, left_stride), (terms, start, right_stride) = (
            cgutils.unpack_tuple(builder, held) for held in given[1:4]
        )
        targets, sources = zip(*(cgutils.unpack_tuple(builder, pair) for pair in pairs), strict=True)
        targets = tuple(lanes(out, given[0], to) for to in targets)
        sums = [cgutils.alloca_once_value(builder, builder.load(target, align=4)) for target in targets]
        with cgutils.for_range(builder, context.make_array(steps)(context, builder, given[4]).nitems) as loop:
            k = context.cast(builder, builder.load(place(steps, given[4], loop.index)), steps.dtype, types.intp)
            term = builder.load(lanes(right[0], terms, builder.add(start, builder.mul(k, right_stride))), align=4)
            for total, of in zip(sums, sources, strict=True):
                factor = _in_every_lane(
                    builder, place(left[0], factors, builder.add(of, builder.mul(k, left_stride))), vector
                )
                builder.store(_plus_product(builder, builder.load(total), factor, term), total)
        for total, target in zip(sums, targets, strict=True):
            builder.store(builder.load(total), target, align=4)

    return types.void(out, rows, left, right, steps, width), build


@intrinsic
def mix(_: Any, out: Any, matrix: Any, source: Any) -> Any:
    """out = matrix @ source, for rows of `LANES` numbers in the memory of contiguous float32 arrays.

    `out` and `source` are (array, start, stride). `matrix` is (array, shape), where the shape is a tuple of tuples,
    whose lengths are known when compiling. No index is checked.
    """
    rows, columns = len(matrix[1]), len(matrix[1][0])

    def build(context: Any, builder: Any, signature: Any, given: Any) -> None:
        place, lanes = partial(_place, context, builder), partial(_row, context, builder)
        number = partial(context.get_constant, types.intp)
        factors, totals = builder.extract_value(given[1], 0), [_ROW(None)] * rows
        for column in range(columns):
            term = builder.load(lanes(source, given[2], column), align=4)
            for row in range(rows):
                factor = _in_every_lane(builder, place(matrix[0], factors, number(row * columns + column)), _ROW)
                totals[row] = _plus_product(builder, totals[row], factor, term)
        for row, total in enumerate(totals):
            builder.store(total, lanes(out, given[0], row), align=4)

    return types.void(out, matrix, source), build


@intrinsic
def turn(_: Any, out: Any, source: Any) -> Any:
    """out = source.T, for squares of `LANES` rows, which are given as they are to `mix`."""
    half, order = LANES // 2, ir.VectorType(ir.IntType(32), LANES)
    zips = [order([first + lane // 2 + lane % 2 * LANES for lane in range(LANES)]) for first in (0, half)]

    def build(context: Any, builder: Any, signature: Any, given: Any) -> None:
        rows = [builder.load(_row(context, builder, source, given[1], row), align=4) for row in range(LANES)]
        for _ in range(half.bit_length()):
            rows = [builder.shuffle_vector(rows[row], rows[row + half], way) for row in range(half) for way in zips]
        for row, turned in enumerate(rows):
            builder.store(turned, _row(context, builder, out, given[0], row), align=4)

    return types.void(out, source), build


@intrinsic
def list_nonzero(_: Any, out: Any, source: Any, first: Any, bits: Any) -> Any:
    """Of eight float32, writes `first` + the place of each that is not 0, and returns how many those are.

    `out` and `source` are (array, start), and `bits` is `BITS`. Eight int32 are overwritten. No index is checked.
    """
    floats, whole = ir.VectorType(ir.FloatType(), 8), ir.VectorType(ir.IntType(32), 8)

    def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        eight = partial(_vector_at, context, builder)
        numbers = builder.load(eight(floats, source[0], *cgutils.unpack_tuple(builder, given[1])), align=4)
        mask = builder.bitcast(builder.fcmp_unordered("!=", numbers, floats(None)), ir.IntType(8))
        mask = builder.zext(mask, ir.IntType(64))
        places = builder.load(eight(whole, bits, given[3], builder.mul(mask, mask.type(8))), align=4)
        places = builder.add(places, _repeated(builder, context.cast(builder, given[2], first, types.int32), whole))
        builder.store(places, eight(whole, out[0], *cgutils.unpack_tuple(builder, given[0])), align=4)
        return builder.ctpop(mask)

    return types.uint64(out, source, first, bits), build
