"""A dense layer and its gradients, compiled. On small networks torch spends more on calls and copies than on sums.

Activations are [batch, room], where the columns past the layer's own are zeros.
"""

import numpy as np
from numba import njit

from .tiles import TILE, add_tile

KINDS = ("none", "relu", "tanh")
_LANES = len(TILE)
_BLOCK = 192  # samples that are worked on together, so that they stay in cache

# tanh(x) / x is the ratio of these polynomials in x², to float32's precision. The coefficients are Eigen's.
_ABOVE = np.array(
    [-2.76076848e-16, 2.0001879e-13, -8.60467152e-11, 5.12229709e-8, 1.48572236e-5, 6.37261929e-4, 4.89352456e-3], "f"
)
_BELOW = np.array([1.19825839e-6, 1.18534706e-4, 2.26843463e-3, 4.89352519e-3], "f")
_FLAT = np.float32(7.9053111)  # from where it is 1

_compiled = njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")


@_compiled
def _tanh(x: np.float32) -> np.float32:
    x = min(max(x, -_FLAT), _FLAT)
    above, below = _ABOVE[0], _BELOW[0]
    for term in range(1, len(_ABOVE)):
        above = above * (x * x) + _ABOVE[term]
    for term in range(1, len(_BELOW)):
        below = below * (x * x) + _BELOW[term]
    return x * above / below


@_compiled
def _add_product(out: np.ndarray, left: np.ndarray, right: np.ndarray, rows: np.ndarray, steps: np.ndarray) -> None:
    """out[rows] += left[rows][:, steps] @ right[steps]. `out` is contiguous, and has room for whole lanes."""
    last, room, (down, along) = len(rows) - 1, out.shape[1], (left.strides[0] // 4, left.strides[1] // 4)
    panel = np.zeros((len(right), _LANES), np.float32)
    for column in range(0, right.shape[1], _LANES):
        part = right[:, column : column + _LANES]
        if part.shape[1] == _LANES:
            for step in steps:
                for lane in range(_LANES):
                    panel[np.uint64(step), lane] = part[np.uint64(step), lane]
        else:
            panel[:] = 0
            for lane in range(part.shape[1]):
                for step in steps:
                    panel[step, lane] = part[step, lane]
        for first in range(0, len(rows), 6):
            a, b, c = rows[first], rows[min(first + 1, last)], rows[min(first + 2, last)]
            d, e, f = rows[min(first + 3, last)], rows[min(first + 4, last)], rows[min(first + 5, last)]
            six = (
                (a * room + column, a * down),
                (b * room + column, b * down),
                (c * room + column, c * down),
                (d * room + column, d * down),
                (e * room + column, e * down),
                (f * room + column, f * down),
            )
            add_tile(out, six, (left, along), (panel, 0, _LANES), steps, TILE)


@_compiled
def _zeros(rows: int, columns: int) -> np.ndarray:
    return np.zeros((rows, -(-columns // _LANES) * _LANES), np.float32)


@_compiled
def forward(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, kind: int) -> np.ndarray:
    """activation(x @ weight.T + bias)"""
    (outputs, inputs), y = weight.shape, _zeros(len(x), len(weight))
    for first in range(0, len(x), _BLOCK):
        block = y[first : first + _BLOCK]
        _add_product(block, x[first:], weight.T, np.arange(len(block)), np.arange(inputs))
        for sample in range(len(block)):
            row = block[sample]
            for unit in range(outputs):
                total = row[unit] + bias[unit]
                row[unit] = _tanh(total) if kind == 2 else np.float32(0) if kind == 1 and total < 0 else total
    return y


@_compiled
def _live(slope: np.ndarray, units: int) -> np.ndarray:
    bits, words = np.zeros(units, np.uint32), slope.view(np.uint32)
    for sample in range(len(slope)):
        for unit in range(units):
            bits[unit] |= words[sample, unit] & np.uint32(0x7FFFFFFF)  # all but the sign
    return np.nonzero(bits)[0]


@_compiled
def backward(
    x: np.ndarray, y: np.ndarray, slope: np.ndarray, weight: np.ndarray, kind: int, inner: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From the gradient of y, which it overwrites, to those of x (if the layer is `inner`), the weight and the bias.

    After a rectifier, units with no gradient in a whole block are passed over. Often most have none.
    """
    outputs, inputs = weight.shape
    of_x, of_weight = _zeros(len(x) * inner, inputs), _zeros(outputs, inputs)
    of_bias = np.zeros(outputs, np.float32)
    for first in range(0, len(x), _BLOCK):
        block = slope[first : first + _BLOCK]
        for sample in range(len(block)):
            row, made = block[sample], y[first + sample]
            if kind == 1:
                for unit in range(outputs):
                    row[unit] *= np.float32(not made[unit] <= 0)
            elif kind == 2:
                for unit in range(outputs):
                    row[unit] -= row[unit] * made[unit] * made[unit]
            for unit in range(outputs):
                of_bias[unit] += row[unit]
        live, samples = _live(block, outputs) if kind == 1 else np.arange(outputs), np.arange(len(block))
        _add_product(of_weight, block.T, x[first : first + _BLOCK, :inputs], live, samples)
        if inner:
            _add_product(of_x[first:], block, weight, samples, live)
    return of_x, np.ascontiguousarray(of_weight[:, :inputs]) if inputs % _LANES else of_weight, of_bias
