"""Policies turn network outputs [..., outputs] into actions. A mask [..., actions], if given, says what is legal."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..core.chunks import Columns
from ..core.errors import RunError
from ..core.networks import LOG_STD_RANGE
from ..core.plans import Assignment
from ..core.spaces import Actions


class Acted(NamedTuple):
    """A rollout as the policy saw it. Every array begins [steps, copies]."""

    outputs: np.ndarray
    legal: np.ndarray | None
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    next_value: np.ndarray  # of the observation that the step led to


class Policy(Protocol):
    def best(self, outputs: np.ndarray, legal: np.ndarray | None) -> np.ndarray: ...

    def value(self, outputs: np.ndarray, legal: np.ndarray | None) -> np.ndarray: ...

    def explore(
        self, outputs: np.ndarray, legal: np.ndarray | None, share: Assignment, rng: np.random.Generator
    ) -> np.ndarray:
        """One action for each of the copies in `share`."""

    def annotate(self, acted: Acted) -> Columns:
        """The columns [steps, copies] that the learner needs from this policy."""


def masked(scores: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
    return scores if legal is None else np.where(legal, scores, -np.inf)


def sample(logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An index along the last axis, with probability softmax(logits)."""
    return (logits + rng.gumbel(size=logits.shape)).argmax(-1)


def _of_action(scores: np.ndarray, action: np.ndarray) -> np.ndarray:
    return np.take_along_axis(scores, action[..., None], -1)[..., 0]


def _errors(acted: Acted, actions: Actions, gamma: float) -> Columns:
    target = acted.reward + gamma * np.where(acted.terminated, 0, acted.next_value)
    return {"error": np.abs(target - _of_action(acted.outputs, actions.combination(acted.action)))}


@dataclass(frozen=True)
class EpsilonGreedy:
    """Each copy in the run has its own epsilon, on a geometric ladder from `high` to `low`, as in Ape-X.

    Outputs are the values of whole actions: for a vector of choices, of each combination.
    """

    actions: Actions
    high: float
    low: float
    annealed: float  # from 0, where every epsilon is 1, to 1, where each has come down to its rung
    gamma: float

    def epsilons(self, share: Assignment) -> np.ndarray:
        rung = np.arange(share.copies.start, share.copies.stop) / max(1, share.total_copies - 1)
        return 1 + self.annealed * (self.high ** (1 - rung) * self.low**rung - 1)

    def best(self, outputs: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        best = self._legal_values(outputs, legal).argmax(-1)
        return self.actions.combinations[best] if self.actions.multiple else best

    def value(self, outputs: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        return self._legal_values(outputs, legal).max(-1)

    def _legal_values(self, outputs: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        return masked(outputs, None if legal is None else self.actions.legal_combinations(legal))

    def explore(
        self, outputs: np.ndarray, legal: np.ndarray | None, share: Assignment, rng: np.random.Generator
    ) -> np.ndarray:
        at_random = rng.random(len(outputs)) < self.epsilons(share)
        return self.best(np.where(at_random[:, None], rng.random(outputs.shape), outputs), legal)

    def annotate(self, acted: Acted) -> Columns:
        return _errors(acted, self.actions, self.gamma)


@dataclass(frozen=True)
class Following:
    """A fixed policy. Outputs are its action values and then its scores, which are logits if it `draws`."""

    actions: Actions
    gamma: float
    draws: bool

    def logits(self, outputs: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        size = self.actions.size
        scores = masked(outputs[..., size:], legal)
        if self.draws:
            return scores
        return masked(0 * outputs[..., :size], np.arange(size) == scores.argmax(-1)[..., None])

    def best(self, outputs: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        return self.logits(outputs, legal).argmax(-1)

    def value(self, outputs: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        logits = self.logits(outputs, legal).clip(-1e30)  # a last observation may allow nothing
        odds = np.exp(logits - logits.max(-1, keepdims=True))
        return (odds * outputs[..., : self.actions.size]).sum(-1) / odds.sum(-1)

    def explore(
        self, outputs: np.ndarray, legal: np.ndarray | None, share: Assignment, rng: np.random.Generator
    ) -> np.ndarray:
        return sample(self.logits(outputs, legal), rng)

    def annotate(self, acted: Acted) -> Columns:
        return _errors(acted, self.actions, self.gamma)


@dataclass(frozen=True)
class Squashed:
    """tanh of the mean, with `noise` added after it or, if that is None, with the network's own spread before it."""

    noise: float | None
    random: bool  # until there has been an update

    def best(self, outputs: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        return np.tanh(outputs[..., : outputs.shape[-1] // 2])

    def value(self, outputs: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        return outputs[..., -1]

    def explore(
        self, outputs: np.ndarray, legal: np.ndarray | None, share: Assignment, rng: np.random.Generator
    ) -> np.ndarray:
        size = outputs.shape[-1] // 2
        mean, log_std = outputs[..., :size], outputs[..., size:-1]
        if self.random:
            return 2 * rng.random(mean.shape, np.float32) - 1
        normal = rng.standard_normal(mean.shape, np.float32)
        if self.noise is None:
            return np.tanh(mean + np.exp(log_std.clip(*LOG_STD_RANGE)) * normal)
        return (np.tanh(mean) + self.noise * normal).clip(-1, 1)

    def annotate(self, acted: Acted) -> Columns:
        return {}


class _ActorCritic:
    def value(self, outputs: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        return outputs[..., -1]

    def annotate(self, acted: Acted) -> Columns:
        return {"log_prob": self._log_prob(acted), "value": acted.outputs[..., -1], "next_value": acted.next_value}

    def _log_prob(self, acted: Acted) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True)
class Categorical(_ActorCritic):
    """The elements of a vector of choices are drawn independently."""

    actions: Actions

    def logits(self, outputs: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        """[..., choices] or [..., elements, most choices]"""
        logits, actions = masked(outputs[..., : self.actions.size], legal), self.actions
        return masked(logits[..., actions.options], actions.real) if actions.multiple else logits

    def best(self, outputs: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        return self.logits(outputs, legal).argmax(-1)

    def explore(
        self, outputs: np.ndarray, legal: np.ndarray | None, share: Assignment, rng: np.random.Generator
    ) -> np.ndarray:
        return sample(self.logits(outputs, legal), rng)

    def _log_prob(self, acted: Acted) -> np.ndarray:
        logits = self.logits(acted.outputs, acted.legal)
        log_prob = _of_action(logits, acted.action) - np.logaddexp.reduce(logits, axis=-1)
        return log_prob.sum(-1) if self.actions.multiple else log_prob


class Gaussian(_ActorCritic):
    """Actions are kept as drawn. Only the environment sees them clipped."""

    def best(self, outputs: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        return outputs[..., : outputs.shape[-1] // 2]

    def explore(
        self, outputs: np.ndarray, legal: np.ndarray | None, share: Assignment, rng: np.random.Generator
    ) -> np.ndarray:
        mean, log_std = np.split(outputs[..., :-1], 2, axis=-1)
        return mean + np.exp(log_std) * rng.standard_normal(mean.shape, np.float32)

    def _log_prob(self, acted: Acted) -> np.ndarray:
        mean, log_std = np.split(acted.outputs[..., :-1], 2, axis=-1)
        z = (acted.action - mean) * np.exp(-log_std)
        return (-0.5 * z**2 - log_std - 0.5 * math.log(2 * math.pi)).sum(-1)


def make_policy(description: dict[str, Any], actions: Actions, network: Any) -> Policy:
    """From a snapshot's `policy`. Without a game's position to search, a `search` policy is its network's priors."""
    arguments = dict(description)
    kind = arguments.pop("kind")
    if kind == "epsilon-greedy":
        return EpsilonGreedy(actions, **arguments)
    if kind == "following":
        return Following(actions, **arguments)
    if kind == "squashed":
        return Squashed(**arguments)
    if kind == "planning":
        from .planning import Planning  # imports Numba

        return Planning(description, network)
    if kind not in ("categorical", "search", "gaussian"):
        raise RunError(f"There is no policy of kind '{kind}'. Use categorical, gaussian, squashed or epsilon-greedy.")
    return Gaussian() if kind == "gaussian" else Categorical(actions)
