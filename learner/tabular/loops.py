"""The compiled loops: an agent in a finite model, on the mountain car, or a step at a time in any environment."""

import hashlib
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...core.compiling import in_place, inlined
from ...core.features import Tiles
from .arrays import Agent
from .updates import respond, uniform


class World(NamedTuple):
    """A `Model`'s arrays or, with none of them, the mountain car."""

    offsets: np.ndarray
    cumulative: np.ndarray
    next_state: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    shown: np.ndarray
    starts: np.ndarray
    start_cumulative: np.ndarray
    guide: np.ndarray  # for each of equal stretches of [0, 1), the first of the starts that lies in it


CAR = World(*(np.zeros(0, kind) for kind in ("i4", "f8", "i4", "f8", "?", "i8", "i8", "f8", "i8")))
FULL, IMPOSSIBLE = -1, -2


@inlined
def _pick(cumulative: np.ndarray, first: int, stop: int, now: Any) -> int:
    """It walks from where the outcome would be if all were as likely."""
    if stop - first == 1:
        return first
    drawn = uniform(now)
    place = first + int(drawn * (stop - first))
    while cumulative[place] <= drawn:
        place += 1
    while place > first and cumulative[place - 1] > drawn:
        place -= 1
    return place


@inlined
def _move(world: World, now: Any, actions: int) -> tuple[float, bool]:
    if now.length < 0:
        drawn = uniform(now) if len(world.starts) > 1 else 0.0
        place = world.guide[int(drawn * len(world.guide))]
        while world.start_cumulative[place] <= drawn:
            place += 1
        now.state = world.starts[place]
        return 0.0, False
    pair = now.state * actions + now.action
    outcome = _pick(world.cumulative, world.offsets[pair], world.offsets[pair + 1], now)
    now.state = world.next_state[outcome]
    return world.reward[outcome], world.terminated[outcome]


@inlined
def _drive(now: Any) -> tuple[float, bool]:
    """Example 10.1, which is Gymnasium's MountainCar."""
    if now.length < 0:
        now.position, now.velocity = -0.6 + 0.2 * uniform(now), 0.0
        return 0.0, False
    now.velocity = min(0.07, max(-0.07, now.velocity + (now.action - 1) * 0.001 - 0.0025 * math.cos(3 * now.position)))
    now.position = min(0.6, max(-1.2, now.position + now.velocity))
    if now.position == -1.2:
        now.velocity = max(0.0, now.velocity)
    return -1.0, now.position >= 0.5 and now.velocity >= 0


@inlined
def _tile(tiles: Tiles, numbers: Any, index: np.ndarray, row: int) -> None:
    """As `Tiles.active`."""
    for tiling in range(len(tiles.bases)):
        feature = tiles.bases[tiling]
        for d in range(len(numbers)):
            place = min(tiles.top[d], max(0.0, (numbers[d] - tiles.low[d]) * tiles.scale[d]))
            feature += int(place + tiles.offsets[tiling, d]) * tiles.strides[d]
        index[row, tiling] = feature if feature < tiles.size else feature % tiles.size


@inlined
def lent_row(length: int, taped: bool) -> int:
    """For the next observation. Only a tape needs more than the last."""
    return length + 1 if taped else (length + 1) & 1


@inlined
def _has_room(agent: Agent) -> bool:
    now, outcomes = agent.now[0], len(agent.memory.outcomes)
    full = 0 < len(agent.tape) <= now.length + 1 or 0 < outcomes <= now.outcomes + agent.scratch.shape[1] + 1
    return not (full or now.logged == len(agent.log) or now.diverged)


def _compiled(sources: str) -> Any:
    """Numba's cache notices a change to this file alone, but its key includes what a function closes over."""

    @in_place
    def play(agent: Agent, world: World, tiles: Tiles, steps: int, episodes: int) -> None:
        """Until there have been so many steps or episodes in all, or an array is full."""
        now = agent.now[0]
        while len(sources) and now.steps < steps and now.episodes < episodes and _has_room(agent):
            if len(world.offsets):
                reward, terminated = _move(world, now, agent.scratch.shape[1])
                row = world.shown[now.state]
            else:
                reward, terminated = _drive(now)
                row = lent_row(now.length, len(agent.tape) > 0)
                _tile(tiles, (now.position, now.velocity), agent.sight.index, row)
            respond(agent, reward, row, terminated, False)

    @in_place
    def hear(
        agent: Agent, tiles: Tiles, bounds: np.ndarray, event: np.ndarray, row: int, tiled: bool
    ) -> tuple[int, int]:
        """`event` is a reward, terminated, truncated, and an observation's numbers, which must be within `bounds`.

        Returns the next action (or FULL, or IMPOSSIBLE) and the episode's length.
        """
        now, sight, numbers, sound = agent.now[0], agent.sight, event[3:], len(sources) > 0 and abs(event[0]) < 1e300
        for d in range(len(numbers)):
            sound &= bounds[0, d] <= numbers[d] <= bounds[1, d] and (bounds[1, d] == 1e300 or numbers[d] % 1 == 0)
        if not sound:
            return IMPOSSIBLE, now.length
        if tiled:
            _tile(tiles, numbers, sight.index, row)
        if agent.rule.planning_steps and not event[1]:  # it will come back to it, so that needs a row of its own
            lent, row = row, np.int64(sight.index[row, 0])  # type: ignore[assignment]
            for action in range(sight.legal.shape[1]):
                sight.legal[row, action] = sight.legal[lent, action]
        respond(agent, event[0], row, event[1] != 0, event[2] != 0)
        return now.action if _has_room(agent) else FULL, now.length

    return play, hear


_SOURCES = (Path(__file__).with_name(name).read_bytes() for name in ("arrays.py", "updates.py"))
play, hear = _compiled(hashlib.sha256(b"".join(_SOURCES)).hexdigest())
