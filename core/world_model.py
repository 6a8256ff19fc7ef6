"""MuZero's dynamics and prediction networks, on a latent vector (Schrittwieser and others, 2020)."""

import itertools
import math
from typing import NamedTuple

import torch
from pydantic import Field
from torch import nn
from torch.nn import functional

from .layers import Layer
from .settings import Frozen, Width
from .spaces import Spaces

LARGEST_VALUE = 1e5


class ModelSettings(Frozen):
    latent: Width = 64
    """Numbers in the state that the model plans with"""
    dynamics: tuple[Width, ...] = Field((128,), min_length=1, max_length=64)
    """Dense layers, from a state and an action to the change of the state"""
    prediction: Width = 64
    """A dense layer, from a state to its policy, its value and the reward that led to it"""
    bins: int = Field(81, ge=2, le=1001)
    """A value or a reward is a distribution over this many"""


class Support(nn.Module):
    """Numbers as distributions over bins. But for a game's, they are first squashed to sign × (√(1 + |x|) - 1).

    The bins then lie closer together near 0, so that few of them serve every size.
    """

    centres: torch.Tensor

    def __init__(self, bins: int, bounded: bool) -> None:
        super().__init__()
        self._bounded, even = bounded, torch.linspace(-1, 1, bins, device="cpu")  # also under `shapes_only`
        spread = even.sign() * (even.abs() * math.log1p(LARGEST_VALUE)).expm1()
        self.register_buffer("centres", even if bounded else self.squashed(spread), persistent=False)

    def squashed(self, x: torch.Tensor) -> torch.Tensor:
        return x if self._bounded else x.sign() * ((1 + x.abs()).sqrt() - 1)

    def mean(self, logits: torch.Tensor) -> torch.Tensor:
        """From [..., bins] to [...]."""
        x = logits.softmax(-1) @ self.centres
        return x if self._bounded else x * (x.abs() + 2)

    def loss(self, logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        """The cross-entropy with the two bins around each target."""
        place, centres, log_probs = self.squashed(target)[..., None], self.centres, logits.log_softmax(-1)
        below = torch.bucketize(place.contiguous(), centres[1:-1])
        share = ((place - centres[below]) / (centres[below + 1] - centres[below])).clamp(0, 1)
        return -log_probs.gather(-1, below).lerp(log_probs.gather(-1, below + 1), share)[..., 0]


class Predicted(NamedTuple):
    """All are logits."""

    policy: torch.Tensor  # [batch, actions]
    worth: torch.Tensor  # [batch, 2, bins]: the value, and the reward for the step that led here
    again: torch.Tensor  # [batch]: that the player who made that step is to move again


class WorldModel(nn.Module):
    def __init__(self, settings: ModelSettings, spaces: Spaces) -> None:
        super().__init__()
        self.actions, self.support = spaces.actions.size, Support(settings.bins, spaces.game)
        sizes = itertools.pairwise((settings.latent + self.actions, *settings.dynamics))
        layers = [Layer(*pair, "relu") for pair in sizes]
        self.dynamics_trunk = nn.Sequential(*layers, Layer(settings.dynamics[-1], settings.latent, "none"))
        self.prediction_trunk = Layer(settings.latent, settings.prediction, "relu")
        self._parts = [self.actions, 2 * settings.bins, 1]
        self.head = Layer(settings.prediction, sum(self._parts), "none")
        with torch.no_grad():
            self.head.weight.zero_()  # so that a first search is led by nothing
            self.head.bias.zero_()
            nn.init.normal_(layers[0].weight[:, settings.latent :], 0, 0.5)  # or the action would hardly count

    def normalised(self, latent: torch.Tensor) -> torch.Tensor:
        """So that a state keeps its size, however many steps follow."""
        return functional.layer_norm(latent, latent.shape[1:])

    def advance(self, latent: torch.Tensor, action: torch.Tensor) -> torch.Tensor:
        chosen = latent.new_zeros(len(latent), self.actions).scatter_(1, action[:, None], 1)
        return self.normalised(latent + self.dynamics_trunk(torch.cat([latent, chosen], dim=1)))

    def predict(self, latent: torch.Tensor) -> Predicted:
        policy, worth, again = self.head(self.prediction_trunk(latent)).split(self._parts, dim=1)
        return Predicted(policy, worth.unflatten(1, (2, -1)), again[:, 0])

    def forward(self, latent: torch.Tensor) -> torch.Tensor:
        """A row for each state: the policy's logits, the state itself, `again`, the reward, and the value."""
        policy, worth, again = self.predict(latent)
        return torch.cat([policy, latent, again[:, None], self.support.mean(worth).flip(1)], dim=1)

    def step(self, rows: torch.Tensor, action: torch.Tensor) -> torch.Tensor:
        """From such rows to the next."""
        return self.forward(self.advance(rows[:, self.actions : -3], action))
