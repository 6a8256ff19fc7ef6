"""The inner loop of a matrix product, for compiled code. Numba's own loops do not keep their sums in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def add_tile(_: Any, out: Any, rows: Any, left: Any, right: Any, steps: Any, width: Any) -> Any:
    """For each (to, of) in `rows`, and each k in `steps`, in the memory of contiguous float32 arrays:

        out[to:][:len(width)] += left[of + k × left_stride] × right[start + k × right_stride:][:len(width)]

    `left` is (array, left_stride), and `right` is (array, start, right_stride). `width` is a tuple, whose length is
    known when compiling. A row that is named twice is added to once. No index is checked.
    """
    vector = ir.VectorType(ir.FloatType(), len(width))

    def build(context: Any, builder: Any, signature: Any, given: Any) -> None:
        def place(kind: Any, array: Any, index: Any) -> Any:
            return builder.gep(context.make_array(kind)(context, builder, array).data, [index])

        def lanes(*where: Any) -> Any:
            return builder.bitcast(place(*where), vector.as_pointer())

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
                factor = builder.load(place(left[0], factors, builder.add(of, builder.mul(k, left_stride))))
                factor = builder.insert_element(vector(None), factor, ir.IntType(32)(0))
                factor = builder.shuffle_vector(factor, factor, ir.VectorType(ir.IntType(32), len(width))(None))
                product = builder.fmul(factor, term, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for total, target in zip(sums, targets, strict=True):
            builder.store(builder.load(total), target, align=4)

    return types.void(out, rows, left, right, steps, width), build
