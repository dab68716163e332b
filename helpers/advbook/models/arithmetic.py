"""Compiled arithmetic for a few pixels at a time, which rounds each row the same in any company.

BLAS does not, and greedy decoding turns a difference in the last bit into another image.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

# No option here lets the compiler change the order of a sum.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "nnan", "nsz"}}
compiled = numba.njit(cache=True, nogil=True, **_OPTIONS)

ROWS, COLUMNS = 4, 16  # of a tile of a matrix product, whose sums fill a CPU's vector registers
# A literal would turn 32-bit arithmetic into 64-bit.
ZERO, HALF, ONE = np.array([0, 0.5, 1], np.float32)
_LIMIT, _LOG2_E, _LN_2 = np.array([40, 1 / np.log(2), np.log(2)], np.float32)
_TAYLOR = tuple(np.array([1 / 720, 1 / 120, 1 / 24, 1 / 6, 1 / 2, 1, 1], np.float32))


def padded(values: np.ndarray, axis: int) -> np.ndarray:
    """Add zeros to an axis, up to a whole number of tiles."""
    extra = [(0, 0)] * values.ndim
    extra[axis] = 0, -values.shape[axis] % COLUMNS
    return np.pad(values, extra)


def tiled(kernel: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Lay a layer out for `affine`: by tile, the bias and then each input's weights."""
    matrix = padded(np.vstack([bias, kernel.reshape(-1, len(bias))]), 1)
    return np.stack(np.hsplit(matrix, matrix.shape[1] // COLUMNS))


@compiled
def affine(values: np.ndarray, layer: np.ndarray) -> np.ndarray:
    """Return `values @ kernel + bias`, for a `tiled` layer and a multiple of `ROWS` rows."""
    result = np.empty((len(values), len(layer) * COLUMNS), values.dtype)
    for tile in range(len(layer)):
        for row in range(0, len(values), ROWS):
            _multiply_tile(values, layer, result, row, tile)  # type: ignore[call-arg]
    return result


@intrinsic
def _multiply_tile(_: Any, values: Any, layer: Any, result: Any, row: Any, tile: Any) -> Any:
    """One tile of `affine`, in LLVM's vectors. From a plain loop it makes code half as fast."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        *arrays, row, tile = arguments
        values, layer, result = (
            (kind, context.make_array(kind)(context, builder, array))
            for kind, array in zip(signature.args, arrays, strict=False)
        )
        vector = ir.VectorType(context.get_value_type(values[0].dtype), COLUMNS)
        first_lane = ir.Constant(ir.VectorType(ir.IntType(32), COLUMNS), None)
        rows = [builder.add(row, row.type(step)) for step in range(ROWS)]

        def at(array: Any, *index: Any) -> Any:
            pointer = cgutils.get_item_pointer(context, builder, array[0], array[1], index)
            return builder.bitcast(pointer, vector.as_pointer()) if array is not values else pointer

        def weights(line: Any) -> Any:
            return builder.load(at(layer, tile, line, row.type(0)), align=4)

        sums = [cgutils.alloca_once_value(builder, weights(row.type(0))) for _ in rows]
        with cgutils.for_range(builder, builder.extract_value(values[1].shape, 1)) as loop:
            line = weights(builder.add(loop.index, row.type(1)))
            for each, total in zip(rows, sums, strict=True):
                value = builder.load(at(values, each, loop.index))
                value = builder.insert_element(vector(None), value, ir.IntType(32)(0))
                spread = builder.shuffle_vector(value, value, first_lane)
                product = builder.fmul(spread, line, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for each, total in zip(rows, sums, strict=True):
            column = builder.mul(tile, row.type(COLUMNS))
            builder.store(builder.load(total), at(result, each, column), align=4)

    return numba.void(values, layer, result, numba.intp, numba.intp), generate


@numba.njit(forceinline=True, **_OPTIONS)
def exp(x: Any) -> Any:
    """The exponential, within ±40. The C library's would keep a loop from using vectors."""
    x = min(max(x, -_LIMIT), _LIMIT)
    if isinstance(x, np.float64):
        return np.exp(x)
    whole = np.floor(x * _LOG2_E + HALF)
    rest, series = x - whole * _LN_2, ZERO
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    return series * np.int32((np.int32(whole) + 127) << 23).view(np.float32)  # times 2 ** whole
