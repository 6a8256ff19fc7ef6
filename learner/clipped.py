"""PPO's gradient steps. On a small network autograd takes twice as long as all the rest, so it is done without."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numba import njit

from ..core.dense import Compiled
from ..core.networks import ILLEGAL, Network
from .optimiser import Adam

Loss = Callable[..., tuple[torch.Tensor, torch.Tensor]]  # from a minibatch, to its loss and the figures to report
Terms = tuple[
    np.ndarray, np.ndarray
]  # log probabilities and entropies [2, batch], and their slopes [2, batch, outputs]

PROBED = 32  # steps
_compiled = njit(cache=True, error_model="numpy")


class Stepper:
    """The loss that counts is the algorithm's, which anyone may edit. This gradient stands in while it agrees."""

    def __init__(self, loss: Loss, settings: Any, network: Network, dense: Compiled | None, optimiser: Adam) -> None:
        self._loss, self._optimiser, spaces = loss, optimiser, network.architecture.spaces
        self._dense, self._columns = None if spaces.actions.multiple else dense, 3 + spaces.masked
        self._graphed, self._recorded = network.graphed(self._by_autograd), settings

    def quickest(self, settings: Any, probe: list[torch.Tensor]) -> Callable[..., torch.Tensor]:
        """What makes a step on a minibatch, and returns its figures. `probe` is a minibatch of `PROBED` steps."""
        dense = self._dense
        if (
            dense
            and dense.suits(settings.minibatch_size)
            and len(probe) == self._columns
            and probe[2].shape[1:] == (3,)
        ):
            by_hand = partial(_gradients, dense, settings)
            if self._agrees(by_hand, dense.parameters, *probe):
                return partial(self._step, by_hand)
        return self._graphed if settings is self._recorded else self._by_autograd  # a graph would fix the settings

    def _by_autograd(self, *minibatch: torch.Tensor, **more: Any) -> torch.Tensor:
        loss, figures = self._loss(*minibatch, **more)
        self._optimiser.minimise(loss)
        return figures

    def _step(self, by_hand: Any, *minibatch: torch.Tensor) -> torch.Tensor:
        *gradients, figures = by_hand(*(column.numpy() for column in minibatch))
        self._optimiser.apply(gradients)
        return torch.from_numpy(figures)

    def _agrees(self, by_hand: Any, parameters: list[Any], *probe: torch.Tensor) -> bool:
        """On steps that are made to look as if the policy had moved, some of them past the clip."""
        observation, action, scalars, *legal = probe
        moved = observation, action, scalars + torch.linspace(-1, 1, len(scalars))[:, None], *legal
        loss, figures = self._loss(*moved)
        wanted = [held.numpy() for held in (*torch.autograd.grad(loss, parameters, materialize_grads=True), figures)]
        return all(
            found.shape == true.shape and np.abs(found - true).max() <= 1e-4 * np.abs(true).max() + 1e-6
            for found, true in zip(by_hand(*(column.numpy() for column in moved)), wanted, strict=True)
        )


def _gradients(
    dense: Compiled,
    settings: Any,
    observation: np.ndarray,
    action: np.ndarray,
    scalars: np.ndarray,
    legal: np.ndarray | None = None,
) -> list[np.ndarray]:
    """And, last, the figures."""
    outputs, tapes = dense.forward(observation)
    terms = _softmax(outputs, action, legal) if action.ndim == 1 else _gaussian(outputs, action)
    weights = float(settings.clip), float(settings.value_weight), float(settings.entropy_weight)
    slopes, figures = _clipped(outputs, *terms, scalars, *weights)
    return [*dense.gradients(tapes, slopes), figures]


@_compiled
def _softmax(outputs: np.ndarray, action: np.ndarray, legal: np.ndarray | None) -> Terms:
    count, size = len(outputs), outputs.shape[1] - 1
    terms, slopes = np.empty((2, count), np.float32), np.empty((2, count, size), np.float32)
    logits, odds = np.empty(size, np.float32), np.empty(size, np.float32)
    for row in range(count):
        top, total, entropy = np.float32(-np.inf), np.float32(0), np.float32(0)
        for at in range(size):
            logits[at] = outputs[row, at] if legal is None or legal[row, at] else ILLEGAL
            top = max(top, logits[at])
        for at in range(size):
            odds[at] = math.exp(logits[at] - top)
            total += odds[at]
        log_total = math.log(total)
        for at in range(size):
            logits[at], odds[at] = logits[at] - top - log_total, odds[at] / total
            entropy -= odds[at] * logits[at]
        terms[0, row], terms[1, row] = logits[action[row]], entropy
        for at in range(size):
            slopes[0, row, at], slopes[1, row, at] = (at == action[row]) - odds[at], -odds[at] * (logits[at] + entropy)
    return terms, slopes


@_compiled
def _gaussian(outputs: np.ndarray, action: np.ndarray) -> Terms:
    count, size = action.shape
    terms, slopes = np.zeros((2, count), np.float32), np.zeros((2, count, 2 * size), np.float32)
    for row in range(count):
        for at in range(size):
            log_std = outputs[row, size + at]
            std = math.exp(log_std)
            z = (action[row, at] - outputs[row, at]) / std
            terms[0, row] -= 0.5 * z * z + log_std + 0.5 * math.log(2 * math.pi)
            terms[1, row] += log_std + 0.5 * math.log(2 * math.pi * math.e)
            slopes[0, row, at], slopes[0, row, size + at], slopes[1, row, size + at] = z / std, z * z - 1, 1
    return terms, slopes


@_compiled
def _clipped(
    outputs: np.ndarray,
    terms: np.ndarray,
    of_terms: np.ndarray,
    scalars: np.ndarray,
    clip: float,
    value_weight: float,
    entropy_weight: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The loss's slope at the outputs, and the figures."""
    count, slopes, sums = len(outputs), np.empty_like(outputs), np.zeros(5)
    for row in range(count):
        advantage, error = scalars[row, 1], outputs[row, -1] - scalars[row, 2]
        log_ratio = min(terms[0, row] - scalars[row, 0], np.float32(20))
        ratio = np.float64(math.exp(log_ratio))
        clipped = min(max(ratio, 1 - clip), 1 + clip)
        pull = 0 if clipped * advantage < ratio * advantage or log_ratio == 20 else ratio * advantage
        for at in range(of_terms.shape[2]):
            slopes[row, at] = -(pull * of_terms[0, row, at] + entropy_weight * of_terms[1, row, at]) / count
        slopes[row, -1] = 2 * value_weight * error / count
        sums[0] -= min(ratio * advantage, clipped * advantage)
        sums[1] += error * error
        sums[2] += terms[1, row]
        sums[3] += ratio - 1 - log_ratio
        sums[4] += ratio != clipped
    return slopes, (sums / count).astype(np.float32)
