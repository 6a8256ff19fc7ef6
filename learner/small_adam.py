"""`optimiser.Adam`'s step, compiled, for small networks on the CPU. torch's calls would take three times as long."""

import numpy as np
from numba import njit

Flat = tuple[np.ndarray, ...]


@njit(cache=True, fastmath={"contract", "reassoc"}, error_model="numpy")
def step(
    weights: Flat,
    means: Flat,
    squares: Flat,
    count: np.ndarray,
    gradients: Flat,
    rate: float,
    decay: float,
    epsilon: float,
    most: float,
) -> None:
    total = np.float32(0)
    for gradient in gradients:
        for at in range(len(gradient)):
            total += gradient[at] * gradient[at]
    count[0] += 1
    correction = np.sqrt(1 - 0.999 ** count[0])
    scale, kept = np.float32(1 / max(1, np.sqrt(total) / most)), np.float32(1 - rate * decay)
    size, floor = np.float32(rate * correction / (1 - 0.9 ** count[0])), np.float32(epsilon * correction)
    for place in range(len(weights)):
        weight, mean, square, gradient = weights[place], means[place], squares[place], gradients[place]
        for at in range(len(weight)):
            slope = gradient[at] * scale
            mean[at] += np.float32(0.1) * (slope - mean[at])
            square[at] = np.float32(0.999) * square[at] + np.float32(0.001) * slope * slope
            weight[at] = kept * weight[at] - size * mean[at] / (np.sqrt(square[at]) + floor)
