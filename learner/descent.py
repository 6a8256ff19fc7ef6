"""Gradient steps on a loss of action values."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ..core.dense import Compiled, compiled_form, quickest
from ..core.networks import Network
from .optimiser import Adam

LOSSES: dict[str, Any] = {"mse": functional.mse_loss, "mae": functional.l1_loss, "huber": functional.huber_loss}
_SLOPES: dict[str, Any] = {"mse": lambda error: 2 * error, "mae": np.sign, "huber": lambda error: error.clip(-1, 1)}

Loss = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]  # of outputs, actions and targets: [batch]


class Descent:
    """Autograd takes as long as all the rest of a small network's step. So with one of `LOSSES` it is done without."""

    def __init__(self, network: Network, optimiser: Adam, usual: str) -> None:
        self._optimiser, self._usual = optimiser, usual
        self._dense = compiled_form(network)
        self.outputs = quickest(network, self._dense)
        if self._dense:
            width = network.head.out_features - (network.architecture.head == "dueling")
            targets = torch.tensor([-300, -7, -1.5, -0.2, 0.1, 0.8, 3, 90])
            self._probe = torch.arange(8.0 * width).view(8, -1).sin(), torch.arange(8)[:, None] % width, targets
            self._expected = LOSSES[usual](self._probe[0].gather(1, self._probe[1])[:, 0], targets, reduction="none")

    def __call__(self, loss: Loss, batches: int, *columns: torch.Tensor) -> torch.Tensor:
        """A step on each batch of observations, actions [rows, 1], targets and weights. Returns the outputs."""
        dense, parts = self._dense, [column.unflatten(0, (batches, -1)) for column in columns]
        if dense and dense.suits(parts[0].shape[1]) and torch.equal(loss(*self._probe), self._expected):
            return torch.from_numpy(self._by_hand(dense, *(part.numpy() for part in parts)))
        outputs = []
        for observation, action, target, weight in zip(*parts, strict=True):
            self._optimiser.minimise((weight * loss(every := self.outputs(observation), action, target)).mean())
            outputs.append(every.detach())
        return torch.cat(outputs)

    def _by_hand(
        self, dense: Compiled, seen: np.ndarray, actions: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        taken = (actions == np.arange(self._probe[0].shape[1])) * (weights / weights.shape[1])[..., None]
        outputs, slope = [], _SLOPES[self._usual]
        for observation, target, share in zip(seen, targets[..., None], taken, strict=True):
            every, tapes = dense.forward(observation)
            self._optimiser.apply(dense.gradients(tapes, slope(every - target) * share))
            outputs.append(every)
        return np.concatenate(outputs)
