"""How good a saved policy is: its return in an environment, or its score against fixed opponents."""

import statistics
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import numpy as np

from ..core.cores import usable_cores
from ..core.errors import UserError
from ..core.settings import EnvSettings
from ..envs.batch import Batch, Episode, Step, View
from ..envs.games.own import OwnGame
from ..envs.games.rules import typical_length
from ..envs.tasks import EnvTask, GameTask, Task, find_task, is_native_atari
from .saved import SavedPolicy

COPIES = 32
LONGEST_EPISODE = 30_000  # for an environment with no time limit, in which a fixed policy may circle for ever
OPPONENTS = 0, 100, 1000  # their rollouts
QUICK_OPPONENTS = 0, 10  # in a game in plain Python, or a long one, those would take hours
SIMULATIONS = 100
_LONG_GAME = 200  # moves, at random

Result = dict[str, Any]


def copies_for(task: Task, episodes: int, workers: int, first: int) -> range:
    """Their indices. There are no more than train, since a simulator may be scarce, unless they are Atari's."""
    emulated = isinstance(task, EnvTask) and is_native_atari(task.recipe)
    return range(first, first + min(COPIES, episodes, COPIES if emulated else workers))


class Evaluator:
    """Keeps its copies of the environment from one evaluation to the next, since a simulator may be slow to start.

    Those of training are numbered from 1 to `workers`. Its own are numbered from `first`.
    """

    def __init__(self, task: Task, episodes: int, workers: int, first: int, threads: int = 1) -> None:
        self._task, self._episodes = task, episodes
        indices = copies_for(task, episodes, workers, first)
        self._batch = task.make(indices, workers, threads, LONGEST_EPISODE) if isinstance(task, EnvTask) else None

    def play(
        self, policy: SavedPolicy, seed: int, simulations: int = SIMULATIONS, sample: bool = False
    ) -> Iterator[Result | None]:
        """Yields None now and then, and at last `mean`, `ci95` (half the width of its 95% interval) and `episodes`."""
        rng = np.random.default_rng(seed)  # training's streams are spawned off its seed, so this repeats none
        if isinstance(self._task, GameTask):
            return _play_matches(self._task, policy, self._episodes, simulations, rng)
        assert self._batch is not None
        return play_episodes(self._batch, policy, self._episodes, rng, sample)

    def close(self) -> None:
        if self._batch is not None:
            self._batch.close()


def free_index(policy: SavedPolicy) -> int:
    """The first that neither the training nor the evaluation in the policy's run uses, since that may be going on."""
    return 2 * policy.snapshot.copies + 1


def task_for(policy: SavedPolicy, environment: EnvSettings | None = None) -> Task:
    """The policy's own environment, or another with the same spaces."""
    task = find_task(environment or policy.snapshot.environment, free_index(policy))
    if task.spaces != policy.spaces:
        raise UserError(f"The environment is not like the policy's: {task.spaces.difference(policy.spaces)}.")
    return task


def evaluate(
    policy: SavedPolicy,
    episodes: int,
    simulations: int = SIMULATIONS,
    seed: int = 0,
    sample: bool = False,
    task: Task | None = None,
) -> Result:
    """A game has `episodes` for each opponent."""
    workers, first = policy.snapshot.copies, free_index(policy)
    with closing(Evaluator(task or task_for(policy), episodes, workers, first, usable_cores())) as evaluator:
        return next(filter(None, evaluator.play(policy, seed, simulations, sample)))


def play_episodes(
    batch: Batch,
    policy: SavedPolicy,
    episodes: int,
    rng: np.random.Generator,
    sample: bool,
    watch: Callable[[View, np.ndarray, Step, np.ndarray], None] | None = None,
) -> Iterator[Result | None]:
    """Each copy owes a fixed number of episodes: taking the first to finish would favour short ones.

    `watch` is told of each step: the view before it, the actions, what came of them, and the copies that count.
    """
    owed = np.bincount(np.arange(episodes) % batch.copies)
    played: list[Episode] = []
    view, state = batch.start(rng), None
    while len(played) < episodes:
        chance = rng if sample or policy.draws else None
        if owed.all() or state is not None or view.legal is not None or not batch.spaces.observations.has_image:
            actions, state = policy.act_on_stored(*view, chance, state)
        else:  # one long episode can outlast the others many times over. They repeat their last action
            actions = actions.copy()
            actions[owed > 0] = policy.act_on_stored(*view.pick(owed > 0), chance, None)[0]
        step = batch.step(actions)
        if watch is not None:
            watch(view, actions, step, owed > 0)
        view, _, terminated, truncated, _ = step
        if state is not None:
            state[terminated | truncated] = 0
        batch.take_info()
        for episode in batch.take_episodes():
            if owed[episode.copy]:
                owed[episode.copy] -= 1
                played.append(episode)
        yield None
    keys = sorted({key for episode in played for key in episode.info})
    info = {f"info/{key}": statistics.fmean(e.info[key] for e in played if key in e.info) for key in keys}
    cut = sum(episode.length == LONGEST_EPISODE for episode in played)
    yield summarise(np.array([episode.total_reward for episode in played])) | info | ({"cut_short": cut} if cut else {})


def _play_matches(
    task: GameTask, policy: SavedPolicy, games: int, simulations: int, rng: np.random.Generator
) -> Iterator[Result | None]:
    from .arena import match, rollout_player, rollouts_name, tally  # imports Numba

    game, scores = task.game, {}
    agent = policy.agent_in(game).player(simulations)
    slow = (isinstance(game, OwnGame) and not game.compiled) or typical_length(game) > _LONG_GAME
    for rollouts in QUICK_OPPONENTS if slow else OPPONENTS:
        scores[rollouts_name(rollouts)] = yield from match(game, agent, rollout_player(game, rollouts, rng), games, rng)
    opponents = {name: summarise_match(played) | tally(played) for name, played in scores.items()}
    yield summarise_match(np.concatenate(list(scores.values()))) | {"simulations": simulations, "opponents": opponents}


def summarise_match(scores: np.ndarray) -> Result:
    """The interval is Agresti and Coull's, with two wins and two losses added, or a sweep would look certain."""
    return summarise(scores) | {"ci95": summarise(np.append(scores, [0, 0, 1, 1]))["ci95"]}


def summarise(results: np.ndarray) -> Result:
    ci95 = float(1.96 * results.std(ddof=1) / np.sqrt(len(results))) if len(results) > 1 else None
    return {"mean": float(results.mean()), "ci95": ci95, "episodes": len(results)}
