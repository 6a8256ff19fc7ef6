"""What an actor-critic's outputs say of actions, as tensors that have gradients."""

import math

import torch

from ..core.devices import to_device
from ..core.networks import ILLEGAL
from ..core.spaces import Actions


class Distribution:
    """A softmax, one for each element of a vector of choices, or a Gaussian with a diagonal covariance."""

    def __init__(self, actions: Actions, device: torch.device) -> None:
        self._actions = actions
        if actions.multiple:
            self._options, self._real = (to_device(table, device) for table in (actions.options, actions.real))

    def of(self, policy: torch.Tensor, legal: torch.Tensor | None) -> torch.Tensor:
        """From outputs without the value, to log probabilities [batch, ..., choices] or to means and log spreads."""
        if not self._actions.discrete:
            return policy
        policy = policy if legal is None else policy.where(legal, ILLEGAL)
        return (policy[:, self._options].where(self._real, ILLEGAL) if self._actions.multiple else policy).log_softmax(
            -1
        )

    def log_prob(self, held: torch.Tensor, action: torch.Tensor) -> torch.Tensor:
        """[batch]"""
        if self._actions.discrete:
            return held.gather(-1, action[..., None]).flatten(1).sum(1)
        mean, log_std = held.chunk(2, dim=1)
        z = (action - mean) / log_std.exp()
        return (-0.5 * z.square() - log_std).sum(1) - 0.5 * math.log(2 * math.pi) * mean.shape[1]

    def entropy(self, held: torch.Tensor) -> torch.Tensor:
        """The batch's mean."""
        if self._actions.discrete:
            return (held.exp() * held).sum() / -len(held)
        size = self._actions.size
        return held[:, size:].sum() / len(held) + 0.5 * math.log(2 * math.pi * math.e) * size

    def kl(self, old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
        """The batch's mean of KL(old ‖ new)."""
        if self._actions.discrete:
            return (old.exp() * (old - new)).sum() / len(old)
        (mean, log_std), (new_mean, new_log_std) = old.chunk(2, dim=1), new.chunk(2, dim=1)
        spread = ((2 * log_std).exp() + (mean - new_mean).square()) / (2 * new_log_std).exp()
        return (new_log_std - log_std + 0.5 * (spread - 1)).sum() / len(old)

    def curvature(self, held: torch.Tensor) -> torch.Tensor:
        """The Fisher information c, by which a small change d of `held` has a mean KL of Σ c d² / 2."""
        if self._actions.discrete:
            return held.exp() / len(held)
        log_std = held.chunk(2, dim=1)[1]
        return torch.cat([(-2 * log_std).exp(), torch.full_like(log_std, 2)], dim=1) / len(held)
