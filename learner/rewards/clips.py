"""Clips, which are the stretches of play that a teacher compares, and the choice of which to ask about."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ...core.spaces import Observations
from .models import Ensemble, Moves


class Clip(NamedTuple):
    """Successive steps of one episode. It is shorter than the others only if it ends that."""

    frames: np.ndarray  # [stack + steps, ...]: the first observation, and then each newest frame
    action: np.ndarray  # [steps, ...]
    terminated: bool

    @staticmethod
    def of(moves: Moves, space: Observations) -> "Clip":
        first, later = (moves.before[0], moves.after[:, -1]) if space.stacked else (moves.before[:1], moves.after)
        return Clip(np.concatenate([first, later]), moves.action.copy(), bool(moves.terminated[-1]))


class Cutter:
    """Cuts one copy's steps into clips. What a time limit leaves over is dropped, unless it is the whole episode."""

    def __init__(self, space: Observations, length: int) -> None:
        self._space, self._length = space, length
        self._parts: list[tuple[Moves, np.ndarray]] = []
        self._count, self._first = 0, True

    def add(self, moves: Moves, notes: np.ndarray, ended: bool) -> list[tuple[Clip, np.ndarray]]:
        """Takes steps of one episode, with a note on each. Returns the clips that they complete, with their notes."""
        self._parts.append((moves, notes))
        self._count += len(notes)
        if self._count < self._length and not ended:
            return []
        moves = Moves(*map(np.concatenate, zip(*(part for part, _ in self._parts), strict=True)))
        notes = np.concatenate([part for _, part in self._parts])
        whole = self._count - self._count % self._length
        stop = self._count if ended and (moves.terminated[-1] or (self._first and not whole)) else whole
        spans = [slice(first, first + self._length) for first in range(0, stop, self._length)]
        rest = slice(self._count if ended else whole, None)
        self._parts, self._count, self._first = [(moves.pick(rest), notes[rest])], len(notes[rest]), ended
        return [(Clip.of(moves.pick(span), self._space), notes[span]) for span in spans]


class Reel:
    """Clips end to end."""

    def __init__(self, clips: Sequence[Clip], space: Observations) -> None:
        self._space = space
        self.frames, self._action = (np.concatenate([clip[column] for clip in clips]) for column in (0, 1))
        self.lengths = np.array([len(clip.action) for clip in clips])
        self._stops = self.lengths.cumsum()
        self._terminated = np.zeros(len(self._action), bool)
        self._terminated[self._stops - 1] = [clip.terminated for clip in clips]

    def moves(self, chosen: np.ndarray) -> tuple[Moves, np.ndarray]:
        """The steps of those clips, and each one's place among `chosen`."""
        space, lengths = self._space, self.lengths[chosen]
        owner = np.arange(len(chosen)).repeat(lengths)
        steps = np.arange(len(owner)) + (self._stops[chosen] - lengths.cumsum())[owner]
        rows = (steps + space.stack * chosen[owner])[:, None] + np.arange(space.stack)
        before, after = (self.frames[held].reshape(-1, *space.shape) for held in (rows, rows + 1))
        return Moves(before, self._action[steps], after, self._terminated[steps]), owner

    def returns(self, ensemble: Ensemble, chosen: np.ndarray) -> torch.Tensor:
        """[members, chosen]"""
        moves, owner = self.moves(chosen)
        rewards = ensemble.each(moves)
        return rewards.new_zeros(len(rewards), len(chosen)).index_add(
            1, torch.from_numpy(owner).to(rewards.device), rewards
        )

    def parts(self, size: int = 32) -> list[np.ndarray]:
        """All the clips, a few at a time."""
        return np.array_split(np.arange(len(self.lengths)), -(-len(self.lengths) // size))


@torch.no_grad()
def disputed(ensemble: Ensemble, clips: Sequence[Clip], count: int) -> list[tuple[int, int]]:
    """The pairs for which the members' chances that the first is better vary most. No clip is in two of them."""
    reel = Reel(clips, ensemble.spaces.observations)
    returns = torch.cat([reel.returns(ensemble, part) for part in reel.parts()], dim=1)
    doubt = (returns[:, :, None] - returns[:, None]).sigmoid().var(0, correction=0).cpu().numpy()
    np.fill_diagonal(doubt, -1)
    pairs = []
    for _ in range(min(count, len(clips) // 2)):
        pairs.append(pair := divmod(int(doubt.argmax()), len(clips)))
        doubt[pair, :] = doubt[:, pair] = -1
    return pairs
