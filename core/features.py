"""Fixed features of an observation, for linear methods. A table and state aggregation are one tiling of tile coding."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .code import explain
from .errors import UserError
from .settings import Frozen
from .spaces import Observations

MAX_LISTED = 2**22  # observations, for what needs a row for each
HASHED = 1_048_573  # a prime: tile coding that would have over four times as many features shares this many


class Tiles(NamedTuple):
    """Tile coding of observations of d numbers, with k tilings."""

    low: np.ndarray  # [d]
    scale: np.ndarray  # [d]: tiles to a unit
    top: np.ndarray  # [d]: the highest place, in tiles
    offsets: np.ndarray  # [k, d], in tiles
    strides: np.ndarray  # [d]
    bases: np.ndarray  # [k]
    size: int

    def active(self, numbers: Any) -> Any:
        """From [batch, d] to each tiling's feature, [batch, k], as floats. It works on arrays and on tensors."""
        places = ((numbers - self.low) * self.scale).clip(0 * self.top, self.top)
        return (((places[:, None] + self.offsets) // 1 * self.strides).sum(-1) + self.bases) % self.size


class Coding(Frozen):
    """Each tuple has an entry for each number in an observation."""

    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    whole: tuple[bool, ...] = ()  # it is a whole number from `low` to `high`
    tiles: tuple[int, ...] = ()
    tilings: int = 1
    function: str | None = None  # the user's own features, in the place of tiles

    @property
    def counts(self) -> tuple[int, ...]:
        """The values that each number can take, or 0 if they are not whole."""
        ranges = zip(self.low, self.high, self.whole, strict=True)
        return tuple(int(high - low + 1) * whole for low, high, whole in ranges)

    @property
    def listable(self) -> bool:
        return bool(self.whole) and 0 < math.prod(self.counts) <= MAX_LISTED

    @property
    def as_table(self) -> "Coding":
        return Coding(low=self.low, high=self.high, whole=self.whole, tiles=self.counts)

    def listed(self) -> np.ndarray:
        """[observations, d]: the numbers of every observation, in the order of a table's rows."""
        return np.indices(self.counts).reshape(len(self.low), -1).T + np.array(self.low)

    def tiling(self) -> Tiles:
        half, tiles = np.array(self.whole) / 2, np.array(self.tiles, np.int64)
        low, high = self.low - half, self.high + half
        shifted = (tiles != self.counts) * (self.tilings > 1)  # tiles of one whole number each are left in place
        # Tilings are moved by the odd numbers, which generalises more evenly than along the diagonal.
        offsets = np.outer(range(self.tilings), 2 * np.arange(len(tiles)) + 1) % self.tilings / self.tilings * shifted
        sides = (tiles + shifted).tolist()
        size = self.tilings * math.prod(sides)
        if size > 4 * HASHED and self.tiles != self.counts:
            spread = np.array([pow(48_271, n + 1, HASHED) for n in range(len(sides) + self.tilings)])
            strides, bases, size = spread[: len(sides)], spread[len(sides) :], HASHED
        else:
            strides = np.array([math.prod(sides[n + 1 :]) for n in range(len(sides))], np.int64)
            bases = np.arange(self.tilings) * math.prod(sides)
        return Tiles(low, tiles / np.where(high > low, high - low, 1), tiles - 1e-6, offsets, strides, bases, size)


def numbers_of(space: Observations, stored: np.ndarray) -> np.ndarray:
    """From a batch as it is stored to [batch, d]."""
    return np.concatenate([leaf.reshape(len(stored), -1) for leaf in space.views(stored)], axis=1, dtype=np.float64)


def stored_of(space: Observations, numbers: np.ndarray) -> np.ndarray:
    stored, first = np.zeros((len(numbers), *space.shape), space.dtype), 0
    for leaf in space.views(stored):
        leaf[...] = numbers[:, first : (first := first + leaf[0].size)].reshape(leaf.shape)
    return stored


def observations_of(space: Observations, stored: np.ndarray) -> Iterator[Any]:
    """Each of a batch, as the environment would give it."""
    arrays = (part.array for part in space.leaves)
    leaves = [leaf.astype(array.given or array.dtype) for array, leaf in zip(arrays, space.views(stored), strict=True)]
    for row in range(len(stored)):
        yield space.nest([leaf[row] if leaf.ndim > 1 else leaf.item(row) for leaf in leaves])


def own_features(function: Callable[[Any], Any], observation: Any, size: int | None = None) -> np.ndarray:
    """What the user's function gives, which is checked."""
    try:
        features = np.asarray(function(observation), np.float64)
    except Exception as error:
        raise UserError(f"The features of {observation!r:.80} cannot be made: {explain(error)}") from error
    if features.shape != (size or features.size,) or not features.size or not np.isfinite(features).all():
        raise UserError(
            f"The features of {observation!r:.80} must be a vector of {size or 'some'} finite numbers, not "
            f"{features!r:.80}."
        )
    return features
