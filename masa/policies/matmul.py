"""Matrix products inside kernels, for blocks that stay in the cache between one layer and the next.

BLAS would bring a thread pool of its own, and rounds a row differently depending on the rows beside it.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic, models, register_model

from masa.core.jit import lean

ROWS, LANES = 4, 16
"""Products are made of tiles of this size, which fill half of the vector registers of AVX2."""

# AVX-512 has room for two tiles side by side, and needs both to keep busy. A tuple's length is part of its type, so
# these tell the compiler how many.
_ONE = (0,)
_MOST = _ONE * (2 if binding.get_host_cpu_features().get("avx512f") else 1)


class _LanesType(types.Type):
    """So many float32 values in registers. Numba's own vectoriser would keep a tile's sums in memory."""

    def __init__(self, count: int) -> None:
        super().__init__(f"lanes{count}")
        self.vector = ir.VectorType(ir.FloatType(), count)


register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), kind.as_pointer())


@intrinsic
def _load(_: Any, array: Any, at: Any, tiles: Any) -> Any:
    lanes = _LanesType(LANES * len(tiles))

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, lanes.vector), align=4)

    return lanes(array, types.intp, tiles), emit


@intrinsic
def _store(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, lanes.vector), align=4)

    return types.void(array, types.intp, lanes), emit


@intrinsic
def _add_scaled(_: Any, array: Any, at: Any, lanes: Any, total: Any) -> Any:
    """`array[at] * lanes + total`"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        factor = builder.load(_address(context, builder, signature, arguments, ir.FloatType()))
        vector = lanes.vector
        first = builder.insert_element(vector(None), factor, ir.IntType(32)(0))
        spread = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.count)(None))
        kind = ir.FunctionType(vector, [vector] * 3)
        fused = builder.module.declare_intrinsic(f"llvm.fmuladd.v{vector.count}f32", fnty=kind)
        return builder.call(fused, [spread, *arguments[2:]])

    return lanes(array, types.intp, lanes, total), emit


@intrinsic
def _add(_: Any, first: Any, second: Any) -> Any:
    return first(first, second), lambda context, builder, signature, arguments: builder.fadd(*arguments)


@lean
def add_rows(total: np.ndarray, matrix: np.ndarray, rows: int, columns: int) -> None:
    """Add each row of a flat matrix to `total`."""
    for j in range(0, columns, LANES):
        lanes = _load(total, j, _ONE)
        for i in range(rows):
            lanes = _add(lanes, _load(matrix, i * columns + j, _ONE))
        _store(total, j, lanes)


@lean
def multiply(
    out: np.ndarray,
    left: np.ndarray,
    strides: tuple[int, int],
    right: np.ndarray,
    start: np.ndarray,
    start_stride: int,
    shape: tuple[int, int, int],
) -> None:
    """out = left @ right + start, on flat float32 arrays, for a `shape` of (rows, depth, columns).

    `columns` is a multiple of LANES, and rows are rounded up to one of ROWS. `strides` are those of `left`. `start`
    repeats one row if its stride is 0.
    """
    wide = shape[2] - shape[2] % (LANES * len(_MOST))
    _multiply_columns(0, wide, _MOST, (out, left, strides, right, start, start_stride, shape))
    _multiply_columns(wide, shape[2], _ONE, (out, left, strides, right, start, start_stride, shape))


@lean
def _multiply_columns(first: int, stop: int, tiles: tuple, arguments: tuple) -> None:
    out, left, (down, across), right, start, start_stride, (rows, depth, columns) = arguments
    for j in range(first, stop, LANES * len(tiles)):
        for i in range(0, rows, ROWS):
            at = i * start_stride + j
            a, b = _load(start, at, tiles), _load(start, at + start_stride, tiles)
            c, d = _load(start, at + 2 * start_stride, tiles), _load(start, at + 3 * start_stride, tiles)
            for k in range(depth):
                lanes, at = _load(right, k * columns + j, tiles), i * down + k * across
                a, b = _add_scaled(left, at, lanes, a), _add_scaled(left, at + down, lanes, b)
                c, d = _add_scaled(left, at + 2 * down, lanes, c), _add_scaled(left, at + 3 * down, lanes, d)
            at = i * columns + j
            _store(out, at, a)
            _store(out, at + columns, b)
            _store(out, at + 2 * columns, c)
            _store(out, at + 3 * columns, d)
