"""PPO's gradient step by hand. On a small network autograd takes twice as long as all the rest."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..core.compiling import compiled
from ..core.networks import ILLEGAL
from .distributions import Distribution
from .on_policy import split, total_loss
from .shipped import is_unchanged

Terms = tuple[np.ndarray, np.ndarray]  # log probabilities and entropies [2, batch]; their slopes [2, batch, outputs]

_FINGERPRINT = 0x37B2083F  # of the code that this is the gradient of


def by_hand(gradient_step: Any) -> Callable[..., torch.Tensor] | None:
    """What does the same as that method of PPO's, if it has not been changed and the network suits."""
    algorithm = gradient_step.__self__
    settings, dense = algorithm.settings, algorithm.dense
    suits = (
        dense and dense.suits(settings.minibatch_size) and not algorithm.network.architecture.spaces.actions.multiple
    )
    if not (suits and is_unchanged("ppo", _FINGERPRINT, gradient_step, split, total_loss, Distribution)):
        return None
    weights = float(settings.clip), float(settings.value_weight), float(settings.entropy_weight)

    def step(*minibatch: torch.Tensor) -> torch.Tensor:
        observation, action, scalars, *legal = (column.numpy() for column in minibatch)
        outputs, tapes = dense.forward(observation)
        mask = legal[0] if legal else None
        terms = _softmax(outputs, action, mask) if action.ndim == 1 else _gaussian(outputs, action)
        slopes, figures = _clipped(outputs, *terms, scalars, *weights)
        algorithm.optimiser.apply(dense.gradients(tapes, slopes))
        return torch.from_numpy(figures)

    return step


@compiled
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


@compiled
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


@compiled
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
