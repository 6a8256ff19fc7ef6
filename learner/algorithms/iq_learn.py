"""Inverse soft Q-learning (Garg and others, 2021), offline, with the χ² regulariser.

Soft action values are written as Q(s, a) = V(s) + temperature × log π(a | s), which serves any kind of action.
"""

import torch
from pydantic import NonNegativeFloat, PositiveFloat

from ...core.errors import UserError
from ...core.plans import Plan
from ...core.spaces import Spaces
from .. import imitation, on_policy
from ..imitation import ImitationSettings
from ..rewards.models import ImpliedReward
from . import bc

defaults, architecture = imitation.defaults, on_policy.architecture


class Settings(ImitationSettings):
    separate_value: bool = False
    temperature: PositiveFloat = 1.0
    """Of the soft policy. It sets the reward's scale"""
    regularisation: NonNegativeFloat = 0.5
    """The weight of the squared reward, which is 1 / 4α in the paper"""


def plan(settings: Settings, spaces: Spaces) -> Plan:
    if settings.network.trunk:
        raise UserError("A saved reward carries no code, so iq-learn takes no network.trunk. Use bc.")
    return imitation.plan(settings, spaces)


class Algorithm(bc.Algorithm):
    def loss(
        self, before: torch.Tensor, action: torch.Tensor, after: torch.Tensor, discount: torch.Tensor
    ) -> torch.Tensor:
        """The demonstrations' reward is to be high, beside the policy's own return, which telescopes over them."""
        now, then = self._forward(torch.cat([before, after])).chunk(2)
        q, ahead = now[:, -1] + self.settings.temperature * self.judged(now, action), discount * then[:, -1]
        reward, own_return = q - ahead, now[:, -1] - ahead
        return (own_return - reward + self.settings.regularisation * reward.square()).mean()

    @property
    def learned_reward(self) -> ImpliedReward:
        settings, shape, weights = self.settings, self.network.architecture, self.network.state_dict()
        cut, ended = (int(self.replay.columns[name].sum()) for name in ("truncated", "terminated"))
        return ImpliedReward(
            shape.spaces, shape.model_dump(), weights, settings.gamma, settings.temperature, cut / (cut + ended)
        )
