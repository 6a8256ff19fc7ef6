"""The gradient steps of TD3 and SAC by hand. With torch, half of a step goes on other things than its products.

Each thread takes a whole critic, or some rows through every network, so the threads meet twice in a step.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import torch

from ..core.dense import Compiled, compiled_form
from ..core.layers import Layer
from ..core.networks import LOG_STD_RANGE, Network
from ..core.team import parts_of, shared_out, team_size
from .shipped import is_unchanged

_FINGERPRINTS = {"td3": 0xB9D13556, "sac": 0xFF3505AE}  # of the code that these are the gradients of
_FEWEST = 64  # rows in a thread's part
_TARGETS = 256  # that are worked out at once, so that the activations stay in the cache

_quiet = np.errstate(all="ignore")  # on each thread. The learner has its own error for weights that diverge

Arrays = list[np.ndarray]


def by_hand(name: str, gradient_steps: Any, *used: Any) -> Callable[..., torch.Tensor] | None:
    """What does the same as that method of TD3's or SAC's, if it has not been changed and the network suits."""
    algorithm = gradient_steps.__self__
    network, batch = algorithm.network, algorithm.settings.batch_size
    if any(layer.rounds(batch) for layer in network.modules() if isinstance(layer, Layer)):
        return None  # in bfloat16, torch is quicker
    if not (compiled_form(network) and is_unchanged(name, _FINGERPRINTS[name], gradient_steps, *used)):
        return None
    steps = _quiet(getattr(_Steps(algorithm), name))
    return lambda *columns: torch.tensor(steps(*(column.numpy() for column in columns)), dtype=torch.float32)


class _Stacks(Compiled):
    def __init__(self, network: Network) -> None:
        super().__init__(network)
        critics: Any = network.value_critics
        self.policy = self._coded[0]
        self.critics = [self.coded([*critic.layers, critic.head]) for critic in critics]

    def values(self, seen: np.ndarray, action: np.ndarray, count: int | None = None) -> tuple[np.ndarray, list[Arrays]]:
        """[critics, batch], and the tapes."""
        joined = np.concatenate([seen, action], axis=1)
        tapes = [self.through(joined, critic) for critic in self.critics[:count]]
        return np.stack([tape[-1][:, 0] for tape in tapes]), tapes


def _squashed(policy: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """SAC's `squashed`, of outputs that may have room to spare."""
    size = noise.shape[1]
    log_std = policy[:, size : 2 * size].clip(*LOG_STD_RANGE)
    drawn = policy[:, :size] + np.exp(log_std) * noise
    log_slope = 2 * (math.log(2) - np.abs(drawn) - np.log1p(np.exp(-2 * np.abs(drawn))))
    return np.tanh(drawn), (-0.5 * (noise * noise + math.log(2 * math.pi)) - log_std - log_slope).sum(1)


def _summed(parts: list[Arrays]) -> Arrays:
    return [reduce(np.add, each) for each in zip(*parts, strict=True)]


class _Steps:
    """`td3` and `sac` take the columns that their `_gradient_steps` do, and return the same figures."""

    def __init__(self, algorithm: Any) -> None:
        self._algorithm, self._settings = algorithm, algorithm.settings
        self._own, self._target = _Stacks(algorithm.network), _Stacks(algorithm.replayed.target)
        self._size = algorithm.network.architecture.spaces.actions.size

    def td3(self, noise: np.ndarray, before: np.ndarray, action: np.ndarray, *outcome: np.ndarray) -> tuple[float, ...]:
        settings, target, limit = self._settings, self._target, self._settings.target_noise_clip
        jitter = (settings.target_noise * noise).clip(-limit, limit)

        def value(after: np.ndarray, rows: slice) -> np.ndarray:
            chosen = np.tanh(target.through(seen := target.seen(after), target.policy)[-1][:, : self._size])
            return target.values(seen, (chosen + jitter[rows]).clip(-1, 1))[0].min(0)

        batches = self._batches(self._own.seen(before), action, self._targets(value, *outcome))
        for count, (seen, taken, wanted) in enumerate(batches, 1):
            loss = self._fit_critics(seen, taken, wanted)
            if count % settings.policy_delay == 0:
                q, _ = self._improve_policy(seen, None, 0)
        return loss, q

    def sac(self, noise: np.ndarray, before: np.ndarray, action: np.ndarray, *outcome: np.ndarray) -> tuple[float, ...]:
        algorithm, own, target = self._algorithm, self._own, self._target
        temperature = algorithm.log_temperature[0].exp().item()

        def value(after: np.ndarray, rows: slice) -> np.ndarray:
            drawn, log_prob = _squashed(own.through(own.seen(after), own.policy)[-1], noise[0, rows])
            return target.values(target.seen(after), drawn)[0].min(0) - temperature * log_prob

        batches = self._batches(own.seen(before), action, self._targets(value, *outcome), noise[1])
        for seen, taken, wanted, jitter in batches:
            loss = self._fit_critics(seen, taken, wanted)
            q, entropy = self._improve_policy(seen, jitter, temperature)
            if self._settings.learn_temperature:
                algorithm.tuner.apply([np.array(entropy - algorithm.wanted_entropy, np.float32)])
        return loss, q, entropy, temperature

    def _batches(self, *columns: np.ndarray) -> Any:
        return zip(*(np.split(column, self._settings.prefetch) for column in columns), strict=True)

    def _targets(self, value: Callable[..., np.ndarray], *outcome: np.ndarray) -> np.ndarray:
        reward, discount, after = outcome
        parts = [slice(first, first + _TARGETS) for first in range(0, len(after), _TARGETS)]
        return reward + discount * np.concatenate(shared_out(_quiet(lambda rows: value(after[rows], rows)), parts))

    def _fit_critics(self, seen: np.ndarray, action: np.ndarray, wanted: np.ndarray) -> float:
        """Returns the mean squared error."""
        own, joined = self._own, np.concatenate([seen, action], axis=1)
        errors = np.empty((len(own.critics), len(seen)), np.float32)
        spans = parts_of(len(seen), _FEWEST) if len(errors) % team_size() else [slice(None)]

        @_quiet
        def gradients(part: tuple[int, slice]) -> Arrays:
            critic, rows = own.critics[part[0]], part[1]
            tape = own.through(joined[rows], critic)
            errors[part] = tape[-1][:, 0] - wanted[rows]
            return own.back(tape, errors[part][:, None] * (2 / errors.size), critic)[1:]

        found = shared_out(gradients, [(place, rows) for place in range(len(errors)) for rows in spans])
        each = (_summed(found[first : first + len(spans)]) for first in range(0, len(found), len(spans)))
        self._algorithm.critics.apply([gradient for critic in each for gradient in critic])
        return float(np.vdot(errors, errors)) / errors.size

    def _improve_policy(self, seen: np.ndarray, noise: np.ndarray | None, temperature: float) -> tuple[float, float]:
        """Returns the means of the value and the entropy. With no noise, the first critic alone is asked."""
        work = partial(self._policy_gradients, seen, noise, temperature)
        q, entropy, *gradients = _summed(shared_out(work, parts_of(len(seen), _FEWEST)))
        self._algorithm.actor.apply(gradients)
        return float(q), float(entropy)

    @_quiet
    def _policy_gradients(self, seen: np.ndarray, noise: np.ndarray | None, temperature: float, rows: slice) -> Any:
        """What those rows add to the two means, and to each gradient."""
        own, size, share = self._own, self._size, np.float32(1 / len(seen))
        tape = own.through(seen[rows], own.policy)
        policy = tape[-1]
        action, log_prob = (np.tanh(policy[:, :size]), np.zeros(1)) if noise is None else _squashed(policy, noise[rows])
        values, tapes = own.values(seen[rows], action, 1 if noise is None else None)
        least, of_action = values.argmin(0)[:, None], np.zeros_like(action)
        for place, held in enumerate(tapes):
            of_joined = own.back(held, (least == place) * -share, own.critics[place], inner=True, learns=False)[0]
            of_action += of_joined[:, seen.shape[1] :][:, :size]
        slope = np.zeros((len(action), 2 * size), np.float32)
        slope[:, :size] = of_action * (1 - action * action) + 2 * temperature * share * action
        if noise is not None:
            log_std = policy[:, size : 2 * size].clip(*LOG_STD_RANGE)
            free = log_std == policy[:, size : 2 * size]
            slope[:, size:] = free * (slope[:, :size] * np.exp(log_std) * noise[rows] - temperature * share)
        return [values.min(0).sum() * share, -log_prob.sum() * share, *own.back(tape, slope, own.policy)[1:]]
