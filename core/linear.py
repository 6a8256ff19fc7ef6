"""A saved table, or weights on fixed features, in the place of a network. Its outputs are laid out as a network's."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from . import code
from .errors import UserError
from .features import Tiles, numbers_of, observations_of, own_features
from .networks import Architecture


class Linear:
    def __init__(self, architecture: Architecture) -> None:
        coding = architecture.coding
        assert coding is not None
        self._space = architecture.spaces.observations
        self._own = code.load(coding.function) if coding.function else None
        self._tiles = None if coding.function else coding.tiling()

    def load(self, weights: dict[str, Any]) -> None:
        """`weights` [features, outputs] and `bias` [outputs]"""
        self._weights, self._bias = weights["weights"], weights["bias"]

    def __call__(self, observations: np.ndarray, value: bool = True) -> np.ndarray:
        if self._tiles is not None:
            active = self._tiles.active(numbers_of(self._space, observations))
            return self._weights[active.astype(np.intp)].sum(1) + self._bias
        assert self._own is not None
        seen = observations_of(self._space, observations)
        return np.array([own_features(self._own, one, len(self._weights)) for one in seen]) @ self._weights + self._bias

    @cached_property
    def network(self) -> nn.Module:
        """The same in torch, to be exported."""
        if self._tiles is None:
            raise UserError("A policy on features of your own cannot be exported, since they are Python code.")
        return _Module(self._space, self._tiles, self._weights, self._bias)


class _Module(nn.Module):
    value_scale = 1.0

    def __init__(self, space: Any, tiles: Tiles, weights: np.ndarray, bias: np.ndarray) -> None:
        super().__init__()
        self._space, self._tiles = space, tiles
        self.weights, self.bias = nn.Parameter(torch.tensor(weights), False), nn.Parameter(torch.tensor(bias), False)

    def from_blocks(self, blocks: list[torch.Tensor]) -> torch.Tensor:
        leaves = zip(self._space.leaves, self._space.leaves_of(blocks), strict=True)
        numbers = torch.cat([leaf.reshape(-1, part.array.elements).double() for part, leaf in leaves], dim=1)
        tiles: Any = Tiles._make(torch.tensor(held, dtype=torch.float64) for held in self._tiles)
        return (self.weights[tiles.active(numbers).long()].sum(1) + self.bias).float()
