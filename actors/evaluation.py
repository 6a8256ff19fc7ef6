"""How good a saved policy is: its return in an environment, or its score against fixed opponents."""

import dataclasses
from contextlib import closing
from typing import Any

import numpy as np

from ..core.devices import usable_cores
from ..core.errors import UserError
from ..envs.tasks import EnvTask, find_task
from .saved import SavedPolicy

COPIES = 32
LONGEST_EPISODE = 30_000  # for an environment with no time limit, in which a fixed policy may circle for ever
OPPONENTS = {"random": 0, "rollouts:100": 100, "rollouts:1000": 1000}
_MATCH_SIZE = 500  # games at once, which bounds the memory of their trees


def evaluate(policy: SavedPolicy, episodes: int, simulations: int = 100, seed: int = 0) -> dict[str, Any]:
    """`mean`, `ci95` (half the width of its 95% interval) and `episodes`. A game has `episodes` for each opponent."""
    task = find_task(policy.snapshot.env, policy.snapshot.atari)
    if task.spaces != policy.spaces:
        raise UserError(f"The spaces of {policy.snapshot.env} have changed since the policy was trained.")
    rng = np.random.default_rng(seed)  # training draws from streams spawned off its seed, so these never repeat them
    if isinstance(task, EnvTask):
        return _summarise(play_episodes(task, policy, episodes, rng))

    from .analysis import searcher  # these import Numba
    from .arena import play_match, rollout_player, search_player

    agent, scores = search_player(*searcher(policy, simulations)), {}
    for name, rollouts in OPPONENTS.items():
        opponent = rollout_player(task.game, rollouts, rng)
        sizes = [min(_MATCH_SIZE, episodes - played) for played in range(0, episodes, _MATCH_SIZE)]
        scores[name] = np.concatenate([play_match(task.game, agent, opponent, size, rng) for size in sizes])
    results = {"wins": 1, "draws": 0.5, "losses": 0}
    opponents = {
        name: _summarise(games) | {result: int((games == score).sum()) for result, score in results.items()}
        for name, games in scores.items()
    }
    return _summarise(np.concatenate(list(scores.values()))) | {"simulations": simulations, "opponents": opponents}


def play_episodes(task: EnvTask, policy: SavedPolicy, episodes: int, rng: np.random.Generator) -> np.ndarray:
    """Returns. Each copy owes a fixed number of them: taking the first to finish would favour short episodes."""
    spec = dataclasses.replace(task.spec, max_episode_steps=task.spec.max_episode_steps or LONGEST_EPISODE)
    copies = min(COPIES, episodes)
    owed = np.bincount(np.arange(episodes) % copies)
    returns: list[float] = []
    with closing(dataclasses.replace(task, spec=spec).make(copies, usable_cores())) as batch:
        view = batch.start(rng)
        while len(returns) < episodes:
            view = batch.step(policy.act(*view)).view
            for episode in batch.take_episodes():
                if owed[episode.copy]:
                    owed[episode.copy] -= 1
                    returns.append(episode.total_reward)
    return np.array(returns)


def _summarise(results: np.ndarray) -> dict[str, Any]:
    ci95 = float(1.96 * results.std(ddof=1) / np.sqrt(len(results))) if len(results) > 1 else None
    return {"mean": float(results.mean()), "ci95": ci95, "episodes": len(results)}
