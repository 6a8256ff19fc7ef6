"""Policies turn network outputs [..., outputs] into actions. A mask [..., actions], if given, says what is legal."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..core.chunks import Columns
from ..core.plans import Assignment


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


@dataclass(frozen=True)
class EpsilonGreedy:
    """Each copy in the run has its own epsilon, on a geometric ladder from `high` to `low`, as in Ape-X."""

    high: float
    low: float
    annealed: float  # from 0, where every epsilon is 1, to 1, where each has come down to its rung
    gamma: float

    def epsilons(self, share: Assignment) -> np.ndarray:
        rung = np.arange(share.copies.start, share.copies.stop) / max(1, share.total_copies - 1)
        return 1 + self.annealed * (self.high ** (1 - rung) * self.low**rung - 1)

    def best(self, outputs: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        return masked(outputs, legal).argmax(-1)

    def value(self, outputs: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        return masked(outputs, legal).max(-1)

    def explore(
        self, outputs: np.ndarray, legal: np.ndarray | None, share: Assignment, rng: np.random.Generator
    ) -> np.ndarray:
        at_random = rng.random(len(outputs)) < self.epsilons(share)
        return self.best(np.where(at_random[:, None], rng.random(outputs.shape), outputs), legal)

    def annotate(self, acted: Acted) -> Columns:
        target = acted.reward + self.gamma * np.where(acted.terminated, 0, acted.next_value)
        return {"error": np.abs(target - _of_action(acted.outputs, acted.action))}


class _ActorCritic:
    def value(self, outputs: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        return outputs[..., -1]

    def annotate(self, acted: Acted) -> Columns:
        return {"log_prob": self._log_prob(acted), "value": acted.outputs[..., -1], "next_value": acted.next_value}

    def _log_prob(self, acted: Acted) -> np.ndarray:
        raise NotImplementedError


class Categorical(_ActorCritic):
    def best(self, outputs: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        return masked(outputs[..., :-1], legal).argmax(-1)

    def explore(
        self, outputs: np.ndarray, legal: np.ndarray | None, share: Assignment, rng: np.random.Generator
    ) -> np.ndarray:
        return sample(masked(outputs[..., :-1], legal), rng)

    def _log_prob(self, acted: Acted) -> np.ndarray:
        logits = masked(acted.outputs[..., :-1], acted.legal)
        return _of_action(logits, acted.action) - np.logaddexp.reduce(logits, axis=-1)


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


def make_policy(description: dict[str, Any]) -> Policy:
    """From a snapshot's `policy`. Without a game's position to search, a `search` policy is its network's priors."""
    arguments = dict(description)
    kind = arguments.pop("kind")
    if kind == "epsilon-greedy":
        return EpsilonGreedy(**arguments)
    plain: dict[str, Policy] = {"categorical": Categorical(), "gaussian": Gaussian(), "search": Categorical()}
    return plain[kind]
