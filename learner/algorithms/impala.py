"""IMPALA (Espeholt and others, 2018): actors run ahead with old weights, and V-trace corrects for that."""

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat

from ...core.plans import Plan
from ...core.settings import Copies, Fraction
from ...core.spaces import Spaces
from .. import on_policy
from ..on_policy import OnPolicySettings, PolicyGradient, split, total_loss
from ..returns import vtrace
from . import Metrics

defaults, architecture = on_policy.defaults, on_policy.architecture


class Settings(OnPolicySettings):
    rollout: Copies = 16
    """Steps of each copy in a chunk. An update takes `envs` × this many, from whichever actors are ready"""
    ahead: int = Field(4, ge=1, le=256)
    """Chunks that an actor may send before the learner has taken them"""
    rho_limit: PositiveFloat = 1.0
    """On the probability ratio that weights a step's own error. It decides whose values are learned"""
    trace_limit: PositiveFloat = 1.0
    """On the ratio that passes later errors back"""
    trace_lambda: Fraction = 1.0
    """Shortens those traces further"""
    entropy_weight: NonNegativeFloat = 0.003
    learning_rate: PositiveFloat = 2e-3


def plan(settings: Settings, spaces: Spaces) -> Plan:
    earned = (1 + 1e-9) / (settings.envs * settings.rollout)  # so that rounding never holds a whole batch back
    return Plan(settings.envs, settings.rollout, settings.ahead, self_contained=True, updates_per_step=earned)


class Algorithm(PolicyGradient[Settings]):
    def update(self, progress: float | None) -> tuple[int, Metrics]:
        if not self.waiting:
            return 0, {}
        settings, steps = self.settings, self.take()
        policy, value = split(self.outputs(steps.observations()))
        policy = self.distribution.of(policy, steps.legal)
        log_prob = self.distribution.log_prob(policy, steps.tensor(steps["action"]))

        # The values are the learner's own, and only those after a sequence's last step need another pass.
        with torch.no_grad():
            tails = self.outputs(steps.observations(steps.tensor(steps.before[~steps.goes_on] + 1)))[:, -1]
            now, values = torch.stack([log_prob, value]).cpu().numpy()
        next_values = np.roll(values, -1)
        next_values[~steps.goes_on] = tails.cpu().numpy()
        ratio, discount = np.exp((now - steps["log_prob"]).clip(max=20)), steps.discounts(settings.gamma)
        rho, trace = ratio.clip(max=settings.rho_limit), settings.trace_lambda * ratio.clip(max=settings.trace_limit)
        reward = self.scale.rewards(steps, discount)
        advantage, target = vtrace(reward, discount, values, next_values, steps.goes_on, rho, trace)

        policy_loss = -(log_prob * steps.tensor(advantage)).mean()
        loss, metrics = total_loss(
            settings, policy_loss, self.distribution.entropy(policy), value, steps.tensor(target)
        )
        self.optimiser.minimise(loss)
        steps.update_normaliser()
        return 1, metrics | {"mean_rho": float(rho.mean())}
