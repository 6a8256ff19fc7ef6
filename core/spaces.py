"""What an environment shows and accepts, as plain data that a saved policy can carry."""

import math
from functools import cached_property

import numpy as np
from pydantic import ConfigDict

from .settings import Frozen

SMALLEST_IMAGE = 36  # the side below which the Nature network's convolutions leave nothing


class Observations(Frozen):
    shape: tuple[int, ...]
    dtype: str  # as stored: uint8, float32, or int64 for a Discrete space
    categories: int | None = None  # a Discrete space's size
    start: int = 0
    stacked: bool = False  # the first axis holds successive frames, oldest first

    @property
    def stack(self) -> int:
        return self.shape[0] if self.stacked else 1

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return self.shape[1:] if self.stacked else self.shape

    @property
    def size(self) -> int:
        """The number of features in a flattened observation."""
        return self.categories or math.prod(self.shape)

    @property
    def channels_first(self) -> bool:
        return self.stacked or len(self.shape) == 2 or self.shape[0] < self.shape[-1]

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """(channels, height, width), if the observation has two or three axes."""
        if len(self.shape) == 2:
            return (1, *self.shape)
        if len(self.shape) == 3:
            return self.shape if self.channels_first else (self.shape[2], *self.shape[:2])
        return None

    @property
    def is_image(self) -> bool:
        return self.stacked or (self.image_shape is not None and min(self.image_shape[1:]) >= SMALLEST_IMAGE)


class Actions(Frozen):
    """Policies choose an index from 0, or a flat vector in which -1 and 1 are the bounds."""

    model_config = ConfigDict(allow_inf_nan=True)

    size: int  # the number of choices, or of a Box's elements
    discrete: bool = True
    start: int = 0
    shape: tuple[int, ...] = ()
    dtype: str = "int64"
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    @cached_property
    def _scaling(self) -> tuple[np.ndarray, ...]:
        low, high = np.array(self.low), np.array(self.high)
        bounded = np.maximum(np.abs(low), np.abs(high)) < 1e30  # the largest float is often written for "no bound"
        bottom, top = np.where(bounded, low, -1), np.where(bounded, high, 1)
        return (top + bottom) / 2, (top - bottom) / 2, low, high

    def to_env(self, chosen: np.ndarray) -> np.ndarray:
        """A batch of a policy's choices, in the environment's own units."""
        if self.discrete:
            return chosen + self.start if self.start else chosen
        centre, radius, low, high = self._scaling
        scaled = np.clip(centre + radius * chosen, low, high)
        if np.issubdtype(self.dtype, np.integer):
            scaled = scaled.round()
        return scaled.astype(self.dtype).reshape(len(chosen), *self.shape)


class Spaces(Frozen):
    observations: Observations
    actions: Actions
    masked: bool = False  # each observation comes with the actions that are legal
    game: bool = False  # a board game, which can be searched
