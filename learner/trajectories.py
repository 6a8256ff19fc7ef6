"""Replay of environment steps: rows as `actors.rollouts` lays them out, linked so that each copy's stay in order."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from ..core.chunks import Chunk
from ..core.errors import UserError
from ..core.normaliser import Normaliser
from ..core.plans import Plan
from ..core.settings import BatchSize, Capacity, Copies, RunSettings
from ..core.spaces import Observations, Spaces
from . import priorities
from .replay import Table, replay_bytes

STATISTICS_FROM = 4096  # observations


class ReplaySettings(RunSettings):
    FIXED = (*RunSettings.FIXED, "normalise_observations", "replay_capacity")

    envs: Copies = 8
    """Copies of the environment, in the whole run"""
    rollout: Copies = 32
    """Steps of each copy in a chunk"""
    batch_size: BatchSize = 128
    """Steps in an update"""
    prefetch: int = Field(8, ge=1, le=64)
    """Batches that are drawn, and given their targets, together"""
    replay_ratio: PositiveFloat = 8
    """How often a step is sampled, on average. A step earns this ÷ `batch_size` updates"""
    replay_capacity: Capacity = 100_000
    """Rows: steps, and each episode's first frames. For large observations the default is what fits in 2 GB"""
    learning_starts: NonNegativeInt = 1000
    """Steps before the first update"""
    broadcast_every: PositiveInt = 32
    """Updates between snapshots"""
    n_step: int = Field(1, ge=1, le=1000)
    """Rewards in a target"""
    normalise_observations: bool = False
    """By each element's mean and deviation in the replay at the first update, clipped to ±10"""
    learning_rate: PositiveFloat = 1e-3


def is_unscaled(observations: Observations) -> bool:
    """Dividing by 255 would leave next to nothing of the small codes that a grid of bytes often holds."""
    return any(
        block.dtype != "uint8" if block.is_image else block.dtype == "uint8" and block.peak == 255
        for block in observations.blocks
    )


def replay_plan(settings: Any, spaces: Spaces, batches: int, offline: bool = False) -> Plan:
    """For a method that draws that many batches from `Trajectories` in each call of its `update`."""
    # Every step may end an episode, and then brings the next one's start rows.
    least = settings.envs * (settings.rollout + 1) * (1 + spaces.observations.stack)
    if settings.replay_capacity < least and not offline:
        raise UserError(f"replay_capacity={settings.replay_capacity} cannot hold one rollout. Make it {least} or more.")
    return Plan(
        copies=settings.envs,
        rollout=settings.rollout,
        ahead=2,
        offline=offline,
        updates_per_step=settings.replay_ratio / (settings.batch_size * batches),
        learning_starts=settings.learning_starts,
        broadcast_every=settings.broadcast_every,
        batch_size=settings.batch_size,
        replay_bytes=replay_bytes(spaces.observations, settings.replay_capacity),
    )


class Transitions(NamedTuple):
    """Each spans up to n steps. Every array begins [batch]."""

    slot: np.ndarray  # of the first step
    priority: np.ndarray
    before: np.ndarray  # [batch, stack]: the slots of the observation that it began from
    after: np.ndarray  # [batch, stack]: and of the one that it led to
    reward: np.ndarray  # the discounted sum
    discount: np.ndarray  # for the value of `after`: gamma to the number of steps, or 0 at a true ending


class Trajectories(Table):
    """A row has priority 0, and is never sampled, if it is no step or its earlier frames have been overwritten."""

    def __init__(self, space: Observations, capacity: int, device: torch.device) -> None:
        super().__init__(space, capacity, device)
        self._tree = priorities.empty_tree(capacity)
        self._previous = np.full(capacity, -1, np.int32)
        self._next = np.full(capacity, -1, np.int32)
        self._tails: dict[tuple[int, int], np.ndarray] = {}  # for each actor, the newest row number of each copy

    @property
    def priorities(self) -> np.ndarray:
        return priorities.leaves(self._tree)[: len(self)]

    def add(self, chunk: Chunk, priority: np.ndarray) -> None:
        """`priority` has an entry for each row."""
        columns, stamp = chunk.columns, chunk.stamp
        if (stamp.actor, stamp.incarnation) not in self._tails:  # one that has been replaced is forgotten in the end
            self._tails = {key: held for key, held in self._tails.items() if held.max() >= self.total - self.capacity}
        tails = self._tails.setdefault((stamp.actor, stamp.incarnation), np.full(columns["copy"][-1] + 1, -1))
        orphans, whole = _link(self._previous, self._next, tails, columns["copy"], self.total, self.space.stack)
        self.set_priorities(orphans, np.zeros(len(orphans)))
        slots = np.arange(self.total, self.total + len(priority)) % self.capacity
        self.set_priorities(slots, priority * (whole & ~columns["start"]))
        self.append(columns)

    def fill_normaliser(self, normaliser: Normaliser | None, rng: np.random.Generator) -> bool:
        """Only if it is empty, since moving inputs unsettle old values. Returns whether it was."""
        if normaliser is None or not normaliser.empty:
            return False
        normaliser.include(self.frames(rng.integers(len(self), size=STATISTICS_FROM)))
        return True

    def reward_unit(self) -> float:
        """The usual size of the rewards so far, zeros aside, unless that is near enough to 1 to be left as it is."""
        paid = self.columns["reward"][self.columns["reward"] != 0].astype(np.float64)
        size = np.sqrt(np.square(paid).mean()) if len(paid) else 1.0
        return 1.0 if 0.1 <= size <= 10 else float(size)

    def next_steps(self, slots: np.ndarray) -> np.ndarray:
        """The slot of the step after each, or -1 if its episode has none, or none yet."""
        following = self._next[slots]
        return np.where(self.columns["start"][following], -1, following)

    def chain(self, slots: np.ndarray, length: int) -> np.ndarray:
        """[batch, length]: those steps and the ones after them, with -1 past the last."""
        chain = [slots]
        for _ in range(length - 1):
            chain.append(np.where(chain[-1] < 0, -1, self.next_steps(chain[-1])))
        return np.stack(chain, axis=1)

    def set_priorities(self, slots: np.ndarray, values: np.ndarray) -> None:
        priorities.set_priorities(self._tree, slots, values.astype(np.float64))

    def around(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slots [batch, stack] of the observations before and after those steps."""
        rows = self.columns["start"], self.columns["terminated"], self.columns["reward"]
        return _follow(self._previous, self._next, *rows, slots, self.space.stack, 1, 1.0)[:2]

    def sample(self, batches: int, size: int, steps: int, gamma: float, rng: np.random.Generator) -> Transitions:
        """Batch after batch, in proportion to priority: each has one sample from each of `size` equal strata."""
        slots = priorities.find(self._tree, ((np.arange(size) + rng.random((batches, size))) / size).ravel())
        rows = self.columns["start"], self.columns["terminated"], self.columns["reward"]
        spans = _follow(self._previous, self._next, *rows, slots, self.space.stack, steps, gamma)
        return Transitions(slots, priorities.leaves(self._tree)[slots], *spans)


@njit(cache=True)
def _link(
    previous: np.ndarray, following: np.ndarray, tails: np.ndarray, copies: np.ndarray, total: int, stack: int
) -> tuple[np.ndarray, np.ndarray]:
    """Links new rows, numbered from `total`, in place of the oldest.

    Returns the slots that lose an earlier frame, and whether each new row has all of its own.
    """
    capacity, count = len(previous), len(copies)
    orphans, lost = np.empty(count * stack, np.int64), 0
    for row in range(total, total + count):
        slot = following[row % capacity]
        if slot >= 0:
            previous[slot] = -1
        for _ in range(stack):
            if slot >= 0:
                orphans[lost], lost, slot = slot, lost + 1, following[slot]
        previous[row % capacity] = following[row % capacity] = -1
    whole = np.empty(count, np.bool_)
    for index in range(count):
        slot, tail = (total + index) % capacity, tails[copies[index]]
        if tail >= max(0, total + count - capacity):
            previous[slot], following[tail % capacity] = tail % capacity, slot
        tails[copies[index]] = total + index
        for _ in range(stack):
            slot = previous[slot] if slot >= 0 else -1
        whole[index] = slot >= 0
    return orphans[:lost], whole


@njit(cache=True)
def _follow(
    previous: np.ndarray,
    following: np.ndarray,
    start: np.ndarray,
    terminated: np.ndarray,
    reward: np.ndarray,
    slots: np.ndarray,
    stack: int,
    steps: int,
    gamma: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A span stops early at the end of its episode, or at the newest step that has arrived."""
    before, after = np.empty((len(slots), stack), np.int64), np.empty((len(slots), stack), np.int64)
    total, discount = np.empty(len(slots), np.float32), np.empty(len(slots), np.float32)
    for index, first in enumerate(slots):
        last, summed, weight = first, np.float64(reward[first]), gamma
        for _ in range(steps - 1):
            if following[last] < 0 or start[following[last]]:
                break
            last = following[last]
            summed += weight * reward[last]
            weight *= gamma
        total[index], discount[index] = summed, 0 if terminated[last] else weight
        for frame in range(stack - 1, -1, -1):
            first = previous[first]
            before[index, frame], after[index, frame] = first, last
            last = previous[last]
    return before, after, total, discount
