"""A dense layer and its gradients, compiled. On small networks torch spends more on calls and copies than on sums.

Activations are [batch, room], where the columns past the layer's own are zeros.
"""

import numpy as np

from .compiling import compiled, inner
from .tiles import LANES, TILE, WIDE_TILE, add_tile, turn

KINDS = ("none", "relu", "tanh")
_WIDTH, _LEAST = len(WIDE_TILE), len(TILE)
_THIN = _LEAST // 4  # inputs or outputs, up to which a tile would be mostly empty
_NARROW = 2 * _LEAST  # columns, up to which a tile of a matrix stays in cache as it lies
_BLOCK = 258  # samples that are worked on together, so that they stay in cache

# tanh(x) / x is the ratio of these polynomials in x², to float32's precision. The coefficients are Eigen's.
_ABOVE = np.array(
    [-2.76076848e-16, 2.0001879e-13, -8.60467152e-11, 5.12229709e-8, 1.48572236e-5, 6.37261929e-4, 4.89352456e-3], "f"
)
_BELOW = np.array([1.19825839e-6, 1.18534706e-4, 2.26843463e-3, 4.89352519e-3], "f")
_FLAT = np.float32(7.9053111)  # from where it is 1

Strided = tuple[np.ndarray, int, int]  # a matrix in an array's memory, with the strides of its rows and its columns


@inner(fastmath={"contract"})
def _tanh(x: np.float32) -> np.float32:
    x = min(max(x, -_FLAT), _FLAT)
    above, below = _ABOVE[0], _BELOW[0]
    for term in range(1, len(_ABOVE)):
        above = above * (x * x) + _ABOVE[term]
    for term in range(1, len(_BELOW)):
        below = below * (x * x) + _BELOW[term]
    return x * above / below


@inner
def _add_tiles(
    out: np.ndarray, column: int, left: Strided, rows: np.ndarray, right: np.ndarray, start: int, steps: np.ndarray
) -> None:
    """out[rows, column:] += left[rows][:, steps] @ right[steps, start:], for the widest tile that fits."""
    last, room, (factors, down, along) = len(rows) - 1, out.shape[1], left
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
        if column + _WIDTH <= room:
            add_tile(out, six, (factors, along), (right, start, right.shape[1]), steps, WIDE_TILE)
        else:
            add_tile(out, six, (factors, along), (right, start, right.shape[1]), steps, TILE)


@inner
def _add_product(
    out: np.ndarray, left: Strided, rows: np.ndarray, right: np.ndarray, steps: np.ndarray, panel: np.ndarray
) -> None:
    """out[rows] += left[rows][:, steps] @ right[steps]. Many rows read a wide `right` from a copy in `panel`."""
    for column in range(0, right.shape[1], _WIDTH):
        whole = column + _WIDTH <= right.shape[1]
        packed = (len(rows) > _THIN and right.shape[1] > _NARROW) or (not whole and right.shape[1] < out.shape[1])
        for step in steps[: len(steps) * packed]:
            source, target = right[step, column:], panel[step]
            if whole:
                for lane in range(_WIDTH):
                    target[lane] = source[lane]
            else:
                for lane in range(out.shape[1] - column):
                    target[lane] = source[lane] if lane < len(source) else 0
        _add_tiles(out, column, left, rows, panel if packed else right, 0 if packed else column, steps)


@inner
def _transpose(panel: np.ndarray, weight: np.ndarray) -> None:
    """panel = weight[:_WIDTH].T, with zeros where it has too few rows."""
    inputs = weight.shape[1]
    for first in range(0, _WIDTH if len(weight) > _LEAST else _LEAST, LANES):
        done = inputs - inputs % LANES if first + LANES <= len(weight) else 0
        for step in range(0, done, LANES):
            turn((panel, step * _WIDTH + first, _WIDTH), (weight, first * inputs + step, inputs))
        for step in range(done, inputs):
            for lane in range(first, first + LANES):
                panel[step, lane] = weight[lane, step] if lane < len(weight) else 0


@inner(fastmath={"contract", "reassoc"})
def _add_dots(y: np.ndarray, x: np.ndarray, weight: np.ndarray) -> None:
    for sample in range(len(y)):
        for unit in range(len(weight)):
            total = np.float32(0)
            for step in range(weight.shape[1]):
                total += x[sample, step] * weight[unit, step]
            y[sample, unit] += total


@inner
def _activate(y: np.ndarray, kind: int) -> None:
    for at in range(len(y)):
        y[at] = _tanh(y[at]) if kind == 2 else np.float32(0) if y[at] < 0 else y[at]


@inner(fastmath={"contract"})
def _deactivate(slope: np.ndarray, y: np.ndarray, kind: int) -> None:
    for at in range(len(y)):
        slope[at] *= np.float32(1) - y[at] * y[at] if kind == 2 else np.float32(not y[at] <= 0)


@compiled
def _zeros(rows: int, columns: int) -> np.ndarray:
    """They begin on a cache line, so that no vector lies across two."""
    room = -(-columns // _LEAST) * _LEAST
    flat = np.zeros(rows * room + 16, np.float32)
    return flat[-np.int64(flat.ctypes.data) % 64 // 4 :][: rows * room].reshape(rows, room)


@compiled
def forward(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, kind: int) -> np.ndarray:
    """activation(x @ weight.T + bias)"""
    (outputs, inputs), y = weight.shape, _zeros(len(x), len(weight))
    panel, counting = _zeros(inputs, np.int64(_WIDTH)), np.arange(max(inputs, _BLOCK))
    for first in range(0, len(x), _BLOCK):
        block, seen = y[first : first + _BLOCK], x[first:]
        for sample in range(len(block)):
            for unit in range(outputs):
                block[sample, unit] = bias[unit]
        if outputs <= _THIN:
            _add_dots(block, seen, weight)
        else:
            left, samples = (seen, x.shape[1], np.int64(1)), counting[: len(block)]
            for column in range(0, outputs, _WIDTH):
                _transpose(panel, weight[column:])
                _add_tiles(block, column, left, samples, panel, np.int64(0), counting[:inputs])
        if kind:
            _activate(block.ravel(), kind)
    return y


@inner
def _live(slope: np.ndarray, samples: np.ndarray, units: np.ndarray, bits: np.ndarray) -> tuple[int, int]:
    """Lists the samples and the units that have any gradient, and returns their numbers."""
    rows, columns, bits[:] = 0, 0, 0
    for sample in range(len(slope)):
        found = np.uint32(0)
        for unit in range(len(units)):
            size = np.uint32(np.float32(slope[sample, unit]).view(np.uint32) << 1)  # all but the sign
            bits[unit] |= size
            found = np.uint32(found | size)
        samples[rows] = sample
        rows += found != 0
    for unit in range(len(units)):
        units[columns] = unit
        columns += bits[unit] != 0
    return rows, columns


@compiled
def backward(
    x: np.ndarray, y: np.ndarray, slope: np.ndarray, weight: np.ndarray, kind: int, inner: bool, learns: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From the gradient of y, which it overwrites, to those of x (if the layer is `inner`), the weight and the bias.

    The last two are empty unless it `learns`. With an activation, `slope` has y's room. After a rectifier, samples and
    units with no gradient in a whole block are passed over. Often most have none. The weight's gradient is a view,
    which may not be contiguous.
    """
    (outputs, inputs), one = weight.shape, np.int64(1)
    thin = inputs <= _THIN  # then the weight's gradient is worked out transposed
    of_x, of_bias = _zeros(len(x) * inner, inputs), _zeros(one, outputs)[0, : outputs * learns]
    of_weight = _zeros(inputs * learns, slope.shape[1]) if thin else _zeros(outputs * learns, x.shape[1])
    panel, counting = _zeros(max(outputs, _BLOCK), np.int64(_WIDTH)), np.arange(inputs)
    listed, units, bits = np.arange(_BLOCK), np.arange(outputs), np.empty(outputs, np.uint32)
    for first in range(0, len(x), _BLOCK):
        block, seen = slope[first : first + _BLOCK], x[first:]
        if kind:
            _deactivate(block.ravel(), y[first : first + _BLOCK].ravel(), kind)
        rows, columns = _live(block, listed, units, bits) if kind == 1 else (len(block), outputs)
        samples, live = listed[:rows], units[:columns]
        for sample in samples:
            for unit in range(len(of_bias)):
                of_bias[unit] += block[sample, unit]
        if learns and thin:
            _add_product(of_weight, (seen, one, x.shape[1]), counting, block, samples, panel)
        elif learns:
            _add_product(of_weight, (block, one, slope.shape[1]), live, seen, samples, panel)
        if inner:
            _add_product(of_x[first:], (block, slope.shape[1], one), samples, weight, live, panel)
    return of_x, (of_weight.T if thin else of_weight[:, :])[:outputs, :inputs], of_bias
