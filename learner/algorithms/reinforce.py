"""REINFORCE (Williams, 1992): the policy climbs ∇ log π(action) × (return - baseline), over whole episodes."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat

from ...core.plans import Plan
from ...core.settings import Copies
from ...core.spaces import Spaces
from .. import on_policy
from ..on_policy import OnPolicySettings, PolicyGradient, split, total_loss
from . import Metrics

defaults, architecture = on_policy.defaults, on_policy.architecture


class Settings(OnPolicySettings):
    envs: Copies = 8
    rollout: Copies = 64
    """Each copy plays whole episodes, until it has made at least this many steps"""
    baseline: Literal["none", "mean", "value"] = "value"
    """What is taken from each return: nothing, the batch's mean return, or a learned value"""
    entropy_weight: NonNegativeFloat = 0.0
    learning_rate: PositiveFloat = 3e-3


def plan(settings: Settings, spaces: Spaces) -> Plan:
    return Plan(settings.envs, settings.rollout, ahead=1, on_policy=True, whole_episodes=True)


class Algorithm(PolicyGradient[Settings]):
    def update(self, progress: float | None) -> tuple[int, Metrics]:
        """The value is learned with any baseline, since it completes an episode that a time limit has cut short."""
        settings, steps = self.settings, self.take()
        discount = steps.discounts(settings.gamma)
        advantage, returns = steps.advantages(self.scale.rewards(steps, discount), discount, lam=1)
        weight = {"none": returns, "mean": returns - returns.mean(), "value": advantage}[settings.baseline]

        policy, value = split(self.outputs(steps.observations()))
        policy = self.distribution.of(policy, steps.legal)
        policy_loss = -(self.distribution.log_prob(policy, steps.tensor(steps["action"])) * steps.tensor(weight)).mean()
        loss, metrics = total_loss(
            settings, policy_loss, self.distribution.entropy(policy), value, steps.tensor(returns)
        )
        self.optimiser.minimise(loss)
        steps.update_normaliser()
        return 1, metrics
