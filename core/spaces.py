"""What an environment shows and accepts, as plain data that a saved policy can carry."""

import math
import reprlib
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import ConfigDict

from .settings import Frozen

SMALLEST_IMAGE = 36  # the side below which the Nature network's convolutions leave nothing
MASK_KEY = "action_mask"

Key = str | int
Path = tuple[Key, ...]  # into nested Dicts and Tuples


class _Space(Frozen):
    def __eq__(self, other: object) -> bool:
        """By the fields alone: pydantic would also compare the arrays that are cached beside them."""
        return isinstance(other, _Space) and self.model_dump() == other.model_dump()


class Array(_Space):
    """One array of numbers, or of choices among categories."""

    shape: tuple[int, ...]
    dtype: str  # as stored: uint8, float32, or int64 for choices
    given: str | None = None  # the environment's own type, if that is another
    categories: tuple[int, ...] = ()  # choices: how many each element has
    starts: tuple[int, ...] = ()  # and its lowest
    peak: int = 255  # the largest that a byte can be
    stacked: bool = False  # the first axis holds successive frames, oldest first
    planes: bool = False  # the first axis holds a board's planes, however many they are

    @property
    def stack(self) -> int:
        return self.shape[0] if self.stacked else 1

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return self.shape[1:] if self.stacked else self.shape

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        """The number of features when it is flattened, with choices one-hot."""
        return sum(self.categories) or self.elements

    @property
    def channels_first(self) -> bool:
        return self.stacked or self.planes or len(self.shape) == 2 or self.shape[-3] < self.shape[-1]

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """(channels, height, width), if it is numbers on two to four axes. Of four, the first is a stack of frames."""
        if self.categories or len(self.shape) not in (2, 3, 4):
            return None
        sides = self.shape[-2:] if self.channels_first else self.shape[-3:-1]
        return (self.elements // math.prod(sides), *sides)

    def as_planes(self, x: Any) -> Any:
        """From a tensor [batch, *shape] to [batch, *image_shape]."""
        x = x if self.channels_first else x.movedim(-1, -3)
        return x[:, None] if x.ndim == 3 else x.flatten(1, -3)

    @property
    def is_image(self) -> bool:
        return self.stacked or (self.image_shape is not None and min(self.image_shape[1:]) >= SMALLEST_IMAGE)

    @cached_property
    def _range(self) -> tuple[np.ndarray, np.ndarray]:
        lowest = np.reshape(self.starts, self.shape)
        return lowest, lowest + np.reshape(self.categories, self.shape)

    def impossible(self, values: np.ndarray) -> np.ndarray | None:
        """Where a batch holds a number that is not finite, or no choice at all. None if nowhere."""
        if self.categories:
            sound = (self._range[0] <= values) & (values < self._range[1])
        elif self.dtype == "uint8":
            return None
        else:
            sound = np.isfinite(values)
        return None if np.count_nonzero(sound) == sound.size else ~sound  # a third of the time of `all`


class Part(Frozen):
    """One array in a Dict or a Tuple."""

    path: Path
    array: Array


class Slot(NamedTuple):
    """Where a part's elements lie."""

    block: int
    start: int
    stop: int


class Observations(Array):
    """An observation as it is stored: one array, whatever the environment's space.

    A Dict or a Tuple is stored as a row of bytes, so that chunks and replay need not know of its `parts`. The row is a
    few `blocks`: all the choices, all the floats, all the bytes of one range, and each image.
    """

    parts: tuple[Part, ...] = ()

    @staticmethod
    def of(parts: list[Part]) -> "Observations":
        if not parts[0].path:
            return Observations(**parts[0].array.model_dump())
        size = sum(part.array.elements * np.dtype(part.array.dtype).itemsize for part in parts)
        return Observations(shape=(-(-size // 8) * 8,), dtype="uint8", parts=tuple(parts))

    @cached_property
    def leaves(self) -> tuple[Part, ...]:
        """The parts, or the whole as the only one."""
        return self.parts or (Part(path=(), array=Array(**self.model_dump(exclude={"parts"}))),)

    @cached_property
    def _layout(self) -> tuple[tuple[Array, ...], tuple[Slot, ...]]:
        if not self.parts:
            return (self.leaves[0].array,), (Slot(0, 0, self.elements),)
        groups: dict[tuple[int, int, int], list[int]] = {}
        for index, array in enumerate(part.array for part in self.parts):  # widest first, so that each is aligned
            key = -np.dtype(array.dtype).itemsize, array.peak, index if array.is_image else -1
            groups.setdefault(key, []).append(index)
        blocks, slots = [], {}
        for block, key in enumerate(sorted(groups)):
            arrays, stop = [self.parts[index].array for index in groups[key]], 0
            for index, array in zip(groups[key], arrays, strict=True):
                slots[index], stop = Slot(block, stop, stop + array.elements), stop + array.elements
            choices = {name: tuple(n for a in arrays for n in getattr(a, name)) for name in ("categories", "starts")}
            blocks.append(
                arrays[0] if key[2] >= 0 else Array(shape=(stop,), dtype=arrays[0].dtype, peak=key[1], **choices)
            )
        return tuple(blocks), tuple(slots[index] for index in range(len(self.parts)))

    @property
    def blocks(self) -> tuple[Array, ...]:
        return self._layout[0]

    @property
    def slots(self) -> tuple[Slot, ...]:
        return self._layout[1]

    @cached_property
    def spans(self) -> tuple[slice, ...]:
        """Each block's bytes in a row."""
        stops = np.cumsum([block.elements * np.dtype(block.dtype).itemsize for block in self.blocks]).tolist()
        return tuple(map(slice, [0, *stops], stops))

    @property
    def has_image(self) -> bool:
        return any(block.is_image for block in self.blocks)

    def split(self, stored: np.ndarray) -> list[np.ndarray]:
        """From a batch to a view of each block."""
        if not self.parts:
            return [stored]
        return [
            stored[:, span].view(block.dtype).reshape(len(stored), *block.shape)
            for block, span in zip(self.blocks, self.spans, strict=True)
        ]

    def views(self, stored: np.ndarray) -> list[np.ndarray]:
        """From a batch to a view of each leaf, through which it can be written."""
        return self.leaves_of(self.split(stored))

    def leaves_of(self, blocks: list[Any]) -> list[Any]:
        """For arrays or tensors."""
        if not self.parts:
            return blocks
        return [
            blocks[block] if part.array.is_image else blocks[block][:, start:stop].reshape(-1, *part.array.shape)
            for part, (block, start, stop) in zip(self.parts, self.slots, strict=True)
        ]

    def nest(self, values: list[Any], mapping: Callable[..., Any] = dict, sequence: Callable[..., Any] = tuple) -> Any:
        """From a value for each leaf to the environment's own nesting."""

        def build(items: list[tuple[Path, Any]]) -> Any:
            if not items[0][0]:
                return items[0][1]
            inner: dict[Key, list[tuple[Path, Any]]] = {}
            for path, value in items:
                inner.setdefault(path[0], []).append((path[1:], value))
            built = {key: build(held) for key, held in inner.items()}
            return sequence(built.values()) if list(built) == list(range(len(built))) else mapping(built)

        return build([(part.path, value) for part, value in zip(self.leaves, values, strict=True)])


def pick(observation: Any, path: Path) -> Any:
    for key in path:
        observation = observation[key]
    return observation


def flat_mask(mask: Any) -> np.ndarray:
    """A MultiDiscrete space's mask may come as one for each element."""
    return np.concatenate([flat_mask(part) for part in mask]) if isinstance(mask, tuple | list) else np.ravel(mask)


def describe_path(path: Path) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


class Actions(_Space):
    """Policies choose an index from 0, a flat vector of them, or a flat vector in which -1 and 1 are the bounds.

    A mask has an entry for each choice of each element, element after element.
    """

    model_config = ConfigDict(allow_inf_nan=True)

    kind: Literal["Discrete", "MultiDiscrete", "MultiBinary", "Box"] = "Discrete"
    shape: tuple[int, ...] = ()
    dtype: str = "int64"
    choices: tuple[int, ...] = ()  # how many each element has
    low: tuple[float, ...] = (0,)
    high: tuple[float, ...] = ()  # a Box's

    @property
    def discrete(self) -> bool:
        return self.kind != "Box"

    @property
    def multiple(self) -> bool:
        """Whether an action is a vector of choices."""
        return self.kind in ("MultiDiscrete", "MultiBinary")

    @cached_property
    def size(self) -> int:
        """The entries of a mask, or the elements of a Box."""
        return sum(self.choices) or len(self.low)

    @cached_property
    def options(self) -> np.ndarray:
        """[elements, most choices]: where each choice is in a mask. A shorter row is filled with its last choice."""
        choices = np.array(self.choices)
        return (choices.cumsum() - choices)[:, None] + np.minimum(np.arange(choices.max()), choices[:, None] - 1)

    @cached_property
    def real(self) -> np.ndarray:
        """[elements, most choices]: false where `options` is only filled."""
        return np.arange(max(self.choices)) < np.array(self.choices)[:, None]

    @cached_property
    def combinations(self) -> np.ndarray:
        """[combinations, elements]: every action, for a method that values each as a whole."""
        return np.stack(np.unravel_index(np.arange(math.prod(self.choices)), self.choices), axis=1)

    def combination(self, chosen: np.ndarray) -> np.ndarray:
        """Each action's place among the `combinations`."""
        return np.ravel_multi_index(tuple(np.moveaxis(chosen, -1, 0)), self.choices) if self.multiple else chosen

    def legal_combinations(self, legal: np.ndarray) -> Any:
        return legal[..., self.combinations + self.options[:, 0]].all(-1) if self.multiple else legal

    def playable(self, legal: np.ndarray) -> Any:
        """Whether each mask leaves an action."""
        return legal[..., self.options].any(-1).all(-1) if self.multiple else legal.any(-1)

    @cached_property
    def scaling(self) -> tuple[np.ndarray, ...]:
        """A Box's centre, radius and bounds."""
        low, high = np.array(self.low), np.array(self.high)
        floor, ceiling = np.abs(low) < 1e30, np.abs(high) < 1e30  # the largest float is often written for "no bound"
        bottom = np.where(floor, low, np.where(ceiling, high - 2, -1))
        top = np.where(ceiling, high, bottom + 2)
        return (top + bottom) / 2, (top - bottom) / 2, low, high

    def impossible(self, given: np.ndarray) -> np.ndarray:
        """[batch]: which of the actions [batch, elements], in the environment's own units, are outside the space."""
        low = np.array(self.low)
        if self.discrete:
            return ~((low <= given) & (given < low + self.choices) & (given == given.round())).all(1)
        slack = 1e-4 * self.scaling[1]  # a bound may have been written with few digits
        return ~((low - slack <= given) & (given <= self.high + slack) & np.isfinite(given)).all(1)

    def from_env(self, given: np.ndarray) -> np.ndarray:
        """The inverse of `to_env`."""
        given = given.reshape(len(given), -1)
        if self.discrete:
            chosen = (given - np.array(self.low)).astype(np.int64)
            return chosen if self.multiple else chosen[:, 0]
        centre, radius, *_ = self.scaling
        return ((given - centre) / np.where(radius > 0, radius, 1)).astype(np.float32)

    def to_env(self, chosen: np.ndarray) -> np.ndarray:
        """A batch of a policy's choices, in the environment's own units."""
        if self.kind == "Discrete":
            return chosen + int(self.low[0]) if self.low[0] else chosen
        if self.multiple:
            scaled = chosen + np.array(self.low, np.int64)
        else:
            centre, radius, low, high = self.scaling
            scaled = np.minimum(np.maximum(centre + radius * chosen, low), high)
            scaled = scaled if self.dtype.startswith("float") else scaled.round()
        return scaled.astype(self.dtype).reshape(len(chosen), *self.shape)


class Spaces(Frozen):
    observations: Observations
    actions: Actions
    masked: bool = False  # each observation comes with the actions that are legal
    mask_dtype: str | None = None  # set if they are in the observation, under MASK_KEY, which is then no part of it
    game: bool = False  # a board game, which can be searched

    def difference(self, before: "Spaces") -> str:
        """The first way in which they differ."""

        def facts(spaces: Spaces) -> dict[str, Any]:
            arrays = {describe_path(part.path): part.array for part in spaces.observations.leaves}
            fields = {
                f"{field} of {name}": value
                for name, held in (arrays | {"actions": spaces.actions}).items()
                for field, value in held.model_dump().items()
            }
            return {"set of parts": list(arrays), **fields, "use of masks": (spaces.masked, spaces.mask_dtype)}

        now, then = facts(self), facts(before)
        name = next((name for name in now if now[name] != then.get(name)), "game")
        return f"the {name} is {reprlib.repr(now.get(name))}, and was {reprlib.repr(then.get(name))}"
