"""A saved table, or weights on fixed features, in the place of a network. Its outputs are laid out as a network's."""

from functools import cached_property
from typing import Any

import numpy as np
from torch import nn

from . import code
from .errors import UserError
from .features import numbers_of, observations_of, own_features
from .networks import Architecture
from .packing import load_weights
from .tiled import TiledModule


class Linear:
    def __init__(self, architecture: Architecture) -> None:
        coding = architecture.coding
        assert coding is not None
        self._architecture, self._space = architecture, architecture.spaces.observations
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
        load_weights(module := TiledModule(self._architecture), {"weights": self._weights, "bias": self._bias})
        return module
