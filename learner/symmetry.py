"""Mirrors or turns a batch of a game's positions, with their moves."""

import numpy as np
import torch

from ..core.devices import to_device
from ..envs.games import Game, symmetries


class Symmetries:
    """`which` [batch] has a number below `count` for each position."""

    def __init__(self, game: Game, wanted: bool, device: torch.device) -> None:
        cells, actions = map(np.array, zip(*symmetries(game)[: None if wanted else 1], strict=True))
        self.count, self._cells, self._moves = (
            len(cells),
            to_device(cells, device),
            to_device(actions.argsort(1), device),
        )

    def observations(self, observation: torch.Tensor, which: torch.Tensor) -> torch.Tensor:
        if self.count == 1:
            return observation
        return observation.flatten(1).gather(1, self._cells.index_select(0, which)).view_as(observation)

    def moves(self, moves: torch.Tensor, which: torch.Tensor) -> torch.Tensor:
        """What moves [batch, n] are called in the new positions."""
        return self._moves[which[:, None], moves]
