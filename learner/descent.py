"""Gradient steps on a loss of action values."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ..core.dense import Compiled, compiled_form, quickest
from ..core.networks import Network
from .optimiser import Adam
from .shipped import is_unchanged

LOSSES: dict[str, Any] = {"mse": functional.mse_loss, "mae": functional.l1_loss, "huber": functional.huber_loss}
_SLOPES: dict[str, Any] = {"mse": lambda error: 2 * error, "mae": np.sign, "huber": lambda error: error.clip(-1, 1)}
_FINGERPRINT = 0x866FF06E  # of the loss that those are the slopes of

Loss = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]  # of outputs, actions and targets: [batch]


class Descent:
    """Autograd takes as long as all the rest of a small network's step. So DQN's own loss is descended without it."""

    def __init__(self, loss: Loss, plain: str | None, network: Network, optimiser: Adam) -> None:
        """`plain` names the one of `LOSSES` that the settings leave of it, if they add nothing."""
        self._loss, self._optimiser, self._dense = loss, optimiser, compiled_form(network)
        self._slope: Any = _SLOPES[plain] if plain and is_unchanged("dqn", _FINGERPRINT, loss) else None
        self._actions = np.arange(network.head.out_features - (network.architecture.head == "dueling"))
        self.outputs = quickest(network, self._dense)

    def __call__(self, batches: int, *columns: torch.Tensor) -> torch.Tensor:
        """A step on each batch of observations, actions [rows, 1], targets and weights. Returns the outputs."""
        dense, parts = self._dense, [column.unflatten(0, (batches, -1)) for column in columns]
        if self._slope and dense and dense.suits(parts[0].shape[1]):
            return torch.from_numpy(self._by_hand(dense, *(part.numpy() for part in parts)))
        outputs = []
        for observation, action, target, weight in zip(*parts, strict=True):
            self._optimiser.minimise((weight * self._loss(every := self.outputs(observation), action, target)).mean())
            outputs.append(every.detach())
        return torch.cat(outputs)

    def _by_hand(
        self, dense: Compiled, seen: np.ndarray, actions: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        taken = (actions == self._actions) * (weights / weights.shape[1])[..., None]
        outputs = []
        for observation, target, share in zip(seen, targets[..., None], taken, strict=True):
            every, tapes = dense.forward(observation)
            self._optimiser.apply(dense.gradients(tapes, self._slope(every - target) * share))
            outputs.append(every)
        return np.concatenate(outputs)
