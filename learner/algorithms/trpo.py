"""Trust region policy optimisation (Schulman and others, 2015)."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from ...core.errors import UserError
from ...core.networks import Network
from ...core.plans import Plan
from ...core.settings import Fraction, Precision
from ...core.spaces import Spaces
from .. import on_policy
from ..on_policy import OnPolicySettings, PolicyGradient, explained_variance, standardised
from ..optimiser import Adam
from . import Metrics

Product = Callable[[torch.Tensor], torch.Tensor]
architecture = on_policy.architecture

_SHARES = [0.8**tried for tried in range(10)]  # of the whole step, which the line search tries in turn


class Settings(OnPolicySettings):
    max_kl: PositiveFloat = 0.01
    """No update's mean KL divergence from the policy that played is larger. It decays as `learning_rate` does"""
    cg_iterations: int = Field(10, ge=1, le=10_000)
    """Of conjugate gradient"""
    damping: NonNegativeFloat = 0.1
    """Added to the Fisher matrix's diagonal"""
    gae_lambda: Fraction = 0.95
    """0 trusts the next value alone, 1 the rewards alone"""
    value_epochs: PositiveInt = 10
    """The value's passes over a batch. `learning_rate` is for the value alone"""
    minibatch_size: PositiveInt = 256
    """The value's"""
    entropy_weight: NonNegativeFloat = 0.0
    precision: Precision = "float32"

    @property
    def unused(self) -> set[str]:
        return {"value_weight"}


def defaults(spaces: Spaces) -> dict[str, Any]:
    return on_policy.defaults(spaces) | {"separate_value": True}


def plan(settings: Settings, spaces: Spaces) -> Plan:
    if not settings.separate_value:
        raise UserError("trpo needs separate_value=true: training a shared trunk would move the policy past its limit.")
    return Plan(settings.envs, settings.rollout, ahead=1, on_policy=True)


def conjugate_gradient(product: Product, b: torch.Tensor, iterations: int) -> torch.Tensor:
    """x, such that product(x) is near b, for a matrix that is symmetric and positive."""
    x, residual, direction, size = torch.zeros_like(b), b, b, b @ b
    enough = 1e-12 * size
    for _ in range(iterations):
        if not (size > enough and (curvature := direction @ (moved := product(direction))) > 0):
            break
        x, residual = x + size / curvature * direction, residual - size / curvature * moved
        before, size = size, residual @ residual
        direction = residual + size / before * direction
    return x


def _flat(tensors: Any) -> torch.Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


class Algorithm(PolicyGradient[Settings]):
    def __init__(self, settings: Settings, network: Network, optimiser: Adam, rng: np.random.Generator) -> None:
        super().__init__(settings, network, optimiser, rng)
        self.parameters: list[torch.Tensor] = [*network.policy_parameters()]
        self._critic = optimiser.part(network.value_parameters())

    def update(self, progress: float | None) -> tuple[int, Metrics]:
        settings, steps = self.settings, self.take()
        discount = steps.discounts(settings.gamma)
        advantage, target = steps.advantages(self.scale.rewards(steps, discount), discount, settings.gae_lambda)
        observations, action = steps.observations(), steps.tensor(steps["action"])
        metrics = self.improve(observations, steps.legal, action, steps.tensor(standardised(advantage)))

        count, targets = math.ceil(len(steps) / settings.minibatch_size), steps.tensor(target)
        for _ in range(settings.value_epochs):
            for chosen in steps.tensor(self.rng.permutation(len(steps))).tensor_split(count):
                values = self.network.value_of(observations.index_select(0, chosen))
                self._critic.minimise(loss := torch.nn.functional.mse_loss(values, targets.index_select(0, chosen)))
        steps.update_normaliser()
        metrics |= {"value_loss": loss.detach(), "explained_variance": explained_variance(advantage, target)}
        return 1 + settings.value_epochs * count, metrics

    def _policy(self, observations: torch.Tensor, legal: torch.Tensor | None) -> torch.Tensor:
        return self.distribution.of(self.network.policy_of(observations), legal)

    def _shaped(self, vector: torch.Tensor) -> list[torch.Tensor]:
        parts = vector.split([parameter.numel() for parameter in self.parameters])
        return [part.view(parameter.shape) for part, parameter in zip(parts, self.parameters, strict=True)]

    def fisher(self, policy: torch.Tensor) -> Product:
        """v ↦ (Jᵀ C J + damping) v. Jᵀ u is linear in u, so its gradient by u gives J v, with no second derivatives."""
        probe, curvature = torch.zeros_like(policy, requires_grad=True), self.distribution.curvature(policy.detach())
        backwards = torch.autograd.grad(policy, self.parameters, probe, create_graph=True, materialize_grads=True)

        def product(vector: torch.Tensor) -> torch.Tensor:
            (change,) = torch.autograd.grad(backwards, probe, self._shaped(vector), retain_graph=True)
            pulled = torch.autograd.grad(policy, self.parameters, curvature * change, True, materialize_grads=True)
            return _flat(pulled).add_(vector, alpha=self.settings.damping)

        return product

    def improve(
        self, observations: torch.Tensor, legal: torch.Tensor | None, action: torch.Tensor, advantage: torch.Tensor
    ) -> Metrics:
        """The natural gradient's step to the KL limit, shortened until it is within that limit and gains."""
        settings, distribution = self.settings, self.distribution
        limit = settings.max_kl * self.optimiser.learning_rate / settings.learning_rate  # or noise would never settle
        old = (policy := self._policy(observations, legal)).detach()
        old_log_prob = distribution.log_prob(old, action)

        def surrogate(policy: torch.Tensor) -> torch.Tensor:
            ratio = (distribution.log_prob(policy, action) - old_log_prob).exp()
            return (ratio * advantage).mean() + settings.entropy_weight * distribution.entropy(policy)

        before = surrogate(policy)
        gradient = _flat(torch.autograd.grad(before, self.parameters, retain_graph=True, materialize_grads=True))
        direction = conjugate_gradient(product := self.fisher(policy), gradient, settings.cg_iterations)
        step = direction * (2 * limit / (direction @ product(direction))).sqrt()

        found: Metrics = {"entropy": distribution.entropy(old), "kl": 0.0, "gain": 0.0, "step_share": 0.0}
        with torch.no_grad():
            origin = _flat(self.parameters)
            for share in _SHARES:
                torch._foreach_copy_(self.parameters, self._shaped(origin + share * step))
                kl, gain = distribution.kl(old, new := self._policy(observations, legal)), surrogate(new) - before
                if kl <= limit and gain > 0:
                    return found | {"kl": kl, "gain": gain, "step_share": share}
            torch._foreach_copy_(self.parameters, self._shaped(origin))
        return found
