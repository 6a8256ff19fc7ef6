"""`offbook check`: plays an environment at random, and looks for the mistakes that let training run but not learn."""

import copy
import itertools
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

from ..core.errors import UserError
from ..core.spaces import describe_path, pick
from .batch import number_in
from .recipes import Recipe, has_model
from .tasks import EnvTask, on_trial
from .trial import Seen, Trial

STEPS, SECONDS = 10_000, 3.0
_REPLAYED = 200  # steps that are played twice and compared


@dataclass
class Findings:
    task: EnvTask
    facts: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def check(recipe: Recipe) -> Findings:
    """What would stop a run is raised as a `UserError`."""
    with warnings.catch_warnings(record=True) as caught, on_trial(recipe) as trial:
        warnings.simplefilter("always")
        problems = list(_repeatability(recipe, trial))
        watch = _Watch(trial)
        end = time.monotonic() + SECONDS
        for seen in trial.play(np.random.default_rng(1), seed=1):
            watch.see(seen)
            if watch.steps >= STEPS or (watch.steps and time.monotonic() > end):
                break
        task = EnvTask(recipe, trial.spaces, trial.pace, has_model(trial.env))
        findings = Findings(task, watch.facts(), [*problems, *watch.problems()])
    own = (str(warning.message) for warning in caught if not issubclass(warning.category, DeprecationWarning))
    findings.warnings += [f"It warns: {message}" for message in itertools.islice(dict.fromkeys(own), 5)]
    return findings


def _record(trial: Trial, beside: Iterator[Seen] | None = None, steps: int | None = None) -> list[Any]:
    """What the same seed and the same actions lead to, perhaps while another copy is playing."""
    record, end = [], time.monotonic() + SECONDS / 6
    for seen in itertools.islice(trial.play(np.random.default_rng(0)), steps or _REPLAYED):
        leaves = [np.array(pick(seen.observation, part.path)) for part in trial.spaces.observations.leaves]
        record.append([*leaves, np.array([seen.reward, seen.terminated])])
        if beside is not None:
            next(beside)
        if steps is None and len(record) > 2 and time.monotonic() > end:
            break
    return record


def _same(first: list[Any], second: list[Any]) -> bool:
    pairs = zip(itertools.chain(*first), itertools.chain(*second), strict=True)
    return all(np.allclose(one, other, rtol=1e-5, atol=1e-7) for one, other in pairs)


def _repeatability(recipe: Recipe, trial: Trial) -> Iterator[str]:
    first = _record(trial)
    repeatable = _same(first, _record(trial, steps=len(first)))
    try:
        with on_trial(recipe, index=1) as other:
            fresh = _same(first, _record(other, steps=len(first)))
            apart = _same(first, _record(trial, other.play(np.random.default_rng(2), seed=2), len(first)))
    except UserError as error:
        raise UserError(
            f"Training runs many copies at once, and with a second one alive: {error} If a copy needs a port or a file "
            "of its own, take `config` as the first argument and use config.worker_index."
        ) from None
    if fresh and not repeatable:
        yield "A used copy plays otherwise than a new one from the same seed, so reset() leaves some state behind."
    elif not repeatable:
        yield (
            "The same seed and actions give another episode. In reset(), call super().reset(seed=seed), and draw from "
            "self.np_random."
        )
    elif not apart:
        yield "Stepping one copy changes another. They share something: a class attribute, a global, or a generator."


class _Watch:
    """Keeps what is needed of each step, and no observations."""

    def __init__(self, trial: Trial) -> None:
        self._trial, self.steps = trial, 0
        self._leaves = [
            (part, pick(trial.env.observation_space, part.path)) for part in trial.spaces.observations.leaves
        ]
        self._first: list[np.ndarray] | None = None
        self._varies = self._unmasked = False
        self._outside: dict[str, str] = {}
        self._rewards: set[float] = set()
        self._numbers: dict[str, None] = {}
        self._length, self._return = -1, 0.0
        self._episodes: list[tuple[int, float, bool]] = []  # length, return, terminated

    def see(self, seen: Seen) -> None:
        values = [np.asarray(pick(seen.observation, part.path)) for part, _ in self._leaves]
        self._first = self._first or copy.deepcopy(values)
        self._varies = self._varies or not _same([self._first], [values])
        for (part, space), value in zip(self._leaves, values, strict=True):
            if isinstance(space, gymnasium.spaces.Box) and (where := describe_path(part.path)) not in self._outside:
                value, slack = np.broadcast_to(value, space.shape), 1e-5 * (1 + np.abs(value))
                if (outside := (value < space.low - slack) | (value > space.high + slack)).any():
                    bounds = f"{space.low[outside][0]:.4g} to {space.high[outside][0]:.4g}"
                    self._outside[where] = f"{where} held {value[outside][0]:.4g}, outside its space's {bounds}."
        ended = seen.terminated or seen.truncated
        self._unmasked |= self._trial.legal is None and not ended
        self._length += 1
        if self._length:  # it was a step, not a reset
            self.steps += 1
            self._return += seen.reward
            self._rewards.add(seen.reward)
            self._numbers |= dict.fromkeys(key for key in _keys(seen.info) if number_in(seen.info, key) is not None)
        if ended:
            self._episodes.append((self._length, self._return, bool(seen.terminated and not seen.truncated)))
            self._length, self._return = -1, 0.0

    def facts(self) -> dict[str, str]:
        env, episodes = self._trial.env, np.array(self._episodes).reshape(-1, 3)
        played = f"{self.steps:,} steps, {len(episodes):,} episodes"
        if len(episodes):
            played += f" of {episodes[:, 0].mean():,.1f} steps, with a mean return of {episodes[:, 1].mean():.4g}"
        return {
            "observations": " ".join(str(env.observation_space).split()),
            "actions": " ".join(str(env.action_space).split()) + ", with masks" * self._trial.masked,
            "random play": played,
            "rewards": f"{min(self._rewards):.4g} to {max(self._rewards):.4g}",
            "numbers in info": f"{', '.join(self._numbers)} (for log_info)" if self._numbers else "none",
        }

    def problems(self) -> Iterator[str]:
        yield from self._outside.values()
        lengths = {length for length, _, _ in self._episodes}
        if not self._episodes:
            yield f"No episode ended in {self.steps:,} steps. If none ever does, set max_episode_steps."
        elif len(self._episodes) > 2 and len(lengths) == 1 and min(lengths) >= 10 and all(e[2] for e in self._episodes):
            yield (
                f"Every episode terminated at step {min(lengths)}. If that is a time limit that the observation "
                "does not show, return it as truncated, or values near it will be wrong."
            )
        if self._rewards == {0}:
            yield f"Every reward in {self.steps:,} random steps was 0. Learning cannot begin until one is found."
        if not self._varies and self.steps > 2:
            yield "The observation never changed, so a policy can only ever do one thing."
        if self._trial.masked and self._unmasked:
            yield "Some observations came without a mask, so every action was legal there. Give one in reset() too."
        if remark := self._trial.misnamed_mask:
            yield f"{remark}."
        actions = self._trial.spaces.actions
        if not actions.discrete and np.abs([actions.low, actions.high]).max() >= 1e30:
            yield "Some actions have no bound, so exploration there starts with a spread of 1, whatever their scale."


def _keys(info: dict[Any, Any], depth: int = 3) -> Iterator[str]:
    for key, value in info.items():
        if isinstance(value, dict) and depth:
            yield from (f"{key}.{inner}" for inner in _keys(value, depth - 1))
        elif isinstance(key, str):
            yield key
