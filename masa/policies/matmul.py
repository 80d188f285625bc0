"""Matrix products inside kernels, for blocks that stay in the cache between one layer and the next.

BLAS would bring a thread pool of its own, and rounds a row differently depending on the rows beside it. Here each sum
runs along the depth in order, so neither the other rows nor the shape of a tile can change it.
"""

import itertools
import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from masa.core.jit import lean, lean_kernel

LANES = 16
"""The floats in one vector. The number of columns is always a multiple of it."""

_, _CPU, _FEATURES = cpu_target.target_context.codegen().magic_tuple()  # by which Numba keys its cache too
# The rows and vectors of a tile, whose sums must stay in half of the registers. The widest that fits is used first.
_TILES = ((4, 4), (4, 2), (8, 1)) if "+avx512f" in _FEATURES else ((4, 1),)
# The gain has been measured only on AMD's processors, and others may take longer over this instruction than over two.
_HAS_BFLOAT16 = "+avx512bf16" in _FEATURES and _CPU.startswith("znver")
_LEAST_DEPTH, _LEAST_COLUMNS = 32, 64  # of a product that repays the rounding
_VECTOR, _INDEX = ir.VectorType(ir.FloatType(), LANES), ir.IntType(64)
_ONE = np.ones(1, np.float32)


def aligned(*shape: int, zeros: bool = False) -> np.ndarray:
    """An array that begins on a cache line, as NumPy's need not. Torch's do, but large ones fault in slowly."""
    size = math.prod(shape)
    room = (np.zeros if zeros else np.empty)(size + LANES, np.float32)
    first = -room.__array_interface__["data"][0] // room.itemsize % LANES
    return room[first : first + size].reshape(shape)


def _emit_tile(builder: Any, rows: int, vectors: int, depth: Any, paired: bool, at: Any) -> None:
    """`at(matrix, row, column)` is an address, counted from the tile's corner."""

    def vector(matrix: str, row: Any, v: int) -> Any:
        return builder.bitcast(at(matrix, row, _INDEX(v * LANES)), _VECTOR.as_pointer())

    def added(total: Any, left: Any, right: Any) -> Any:
        name, arguments = f"llvm.fmuladd.v{LANES}f32", [left, right, total]
        if paired:
            words = ir.VectorType(ir.IntType(32), LANES)
            name = "llvm.x86.avx512bf16.dpbf16ps.512"
            arguments = [total, builder.bitcast(left, words), builder.bitcast(right, words)]
        kind = ir.FunctionType(_VECTOR, [each.type for each in arguments])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

    sums = {
        (r, v): cgutils.alloca_once_value(builder, builder.load(vector("start", _INDEX(r), v), align=4))
        for r, v in itertools.product(range(rows), range(vectors))
    }
    with cgutils.for_range(builder, depth) as k:
        right = [builder.load(vector("right", k.index, v), align=4) for v in range(vectors)]
        for (r, v), total in sums.items():
            first = builder.insert_element(_VECTOR(None), builder.load(at("left", _INDEX(r), k.index)), _INDEX(0))
            left = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))
            builder.store(added(builder.load(total), left, right[v]), total)
    for (r, v), total in sums.items():
        builder.store(builder.load(total), vector("out", _INDEX(r), v), align=4)


@intrinsic(prefer_literal=True)
def _product(_: Any, out: Any, left: Any, right: Any, start: Any, sizes: Any, paired: Any) -> Any:
    """Written in LLVM's terms, since Numba's own vectoriser would keep a tile's sums in memory."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows, depth, columns, down, across, start_stride = cgutils.unpack_tuple(builder, arguments[4])
        zero, one, first = _INDEX(0), _INDEX(1), _INDEX(0)
        strides = {"out": (columns, one), "left": (down, across), "right": (columns, one), "start": (start_stride, one)}
        data = {
            name: context.make_array(kind)(context, builder, array).data
            for name, kind, array in zip(strides, signature.args, arguments, strict=False)
        }

        def at(matrix: str, *place: Any) -> Any:
            corner = {"left": (i, zero), "right": (zero, j)}.get(matrix, (i, j))
            offsets = map(builder.mul, map(builder.add, corner, place), strides[matrix])
            return builder.gep(data[matrix], [builder.add(*offsets)])

        for height, vectors in _TILES:
            stop, split = (builder.and_(n, _INDEX(-size)) for n, size in ((columns, vectors * LANES), (rows, height)))
            with cgutils.for_range_slice(builder, first, stop, _INDEX(vectors * LANES)) as (j, _):
                for begin, end, step in ((zero, split, height), (split, rows, 1)):
                    with cgutils.for_range_slice(builder, begin, end, _INDEX(step)) as (i, _):
                        _emit_tile(builder, step, vectors, depth, paired.literal_value and _HAS_BFLOAT16, at)
            first = stop

    return types.void(out, left, right, start, types.UniTuple(types.int64, 6), paired), emit


@lean_kernel
def multiply(
    out: np.ndarray,
    left: np.ndarray,
    strides: tuple[int, int],
    right: np.ndarray,
    start: np.ndarray,
    start_stride: int,
    shape: tuple[int, int, int],
    room: np.ndarray,
) -> None:
    """out = left @ right + start, on flat float32 arrays, for a `shape` of (rows, depth, columns).

    `strides` are those of `left`, one of them 1. `start` repeats one row if its stride is 0. Given `room` for half of
    both factors, they may be rounded to bfloat16, which is 1.6 times as quick and good enough for a gradient.
    """
    (rows, depth, columns), (down, across) = shape, strides
    if not (_HAS_BFLOAT16 and len(room)) or depth % 2 or depth < _LEAST_DEPTH or columns < _LEAST_COLUMNS:
        _product(out, left, right, start, (rows, depth, columns, down, across, start_stride), False)
        return
    rounded = room[depth // 2 * columns :]
    _pair_rows(room, right, depth, columns)
    if across == 1:
        halves, words, down = rounded.view(np.uint16), left.view(np.uint32), down // 2
        for k in range(2 * rows * down):
            halves[k] = (words[k] + 0x8000) >> 16
    else:
        _pair_rows(rounded, left, depth, across)
    _product(out, rounded, room, start, (rows, depth // 2, columns, down, across, start_stride), True)


@lean
def _pair_rows(pairs: np.ndarray, matrix: np.ndarray, rows: int, columns: int) -> None:
    """Round each two rows of a flat matrix into one, whose entries hold a bfloat16 from both."""
    for i in range(0, rows, 2):
        out, low = pairs[i // 2 * columns :].view(np.uint32), matrix[i * columns :].view(np.uint32)
        high = low[columns:]
        for j in range(columns):
            out[j] = np.uint32(low[j] + 0x8000) >> 16 | (high[j] + 0x8000) & 0xFFFF0000


@lean
def add_rows(total: np.ndarray, matrix: np.ndarray, rows: int, columns: int) -> None:
    """Add each row of a flat matrix to `total`."""
    _product(total, _ONE, matrix, total, (1, rows, columns, 0, 0, 0), False)
