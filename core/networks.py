"""Networks: trunks and a head, built from a description that is plain data."""

import math
from typing import Literal

import numpy as np
import torch
from torch import nn

from .devices import uses_bfloat16
from .errors import UserError
from .settings import Frozen, NetworkSettings, Precision
from .spaces import Observations, Spaces
from .trunks import build_trunk

ILLEGAL = -1e9  # the logit of a masked action; -inf would make entropies and cross-entropies 0 × -inf


class Architecture(Frozen):
    spaces: Spaces
    network: NetworkSettings
    head: Literal["q", "dueling", "actor-critic"]
    separate_value: bool = False  # the value has a trunk of its own
    normalise: bool = False  # observations are standardised by running statistics


class Normaliser(nn.Module):
    """Standardises observations. Its statistics are buffers, so they travel with the weights.

    The frames of a stack share theirs. Until there are any, every observation looks like the mean.
    """

    CLIP = 10.0
    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, observations: Observations) -> None:
        super().__init__()
        if observations.categories:
            raise UserError("normalise_observations=true does not apply to Discrete observations.")
        self.stacked = observations.stacked
        self._least_variance = 1 if observations.dtype == "uint8" else 1e-8  # a byte is known only to within 1
        self.register_buffer("mean", torch.zeros(observations.frame_shape))
        self.register_buffer("std", torch.full(observations.frame_shape, 1e20))

    def fit(self, mean: np.ndarray, variance: np.ndarray) -> None:
        self.mean.copy_(torch.as_tensor(mean).float())
        self.std.copy_(torch.as_tensor(variance + self._least_variance).sqrt().float())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.stacked and x.is_cpu:
            from .pixels import interleaved  # imports Numba, which other policies can do without

            return interleaved(x, self.mean, self.std.reciprocal(), self.CLIP)
        return (x - self.mean).div_(self.std).clamp_(-self.CLIP, self.CLIP)


class Network(nn.Module):
    """Maps observations [batch, ...] to one float32 tensor [batch, outputs].

    A `q` or `dueling` head gives a value for each action. An `actor-critic` head gives logits (for continuous actions
    the means, then the log standard deviations) and, last, the observation's value, which lies in [-1, 1] for a game.
    Values times `value_scale` are in the environment's units.
    """

    value_scale: torch.Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.in_bfloat16 = False
        observations, actions = architecture.spaces.observations, architecture.spaces.actions
        bytes_to_scale = observations.dtype == "uint8" and not (architecture.normalise or architecture.spaces.game)
        scale = 1 / 255 if bytes_to_scale else 1.0
        self.normaliser = Normaliser(observations) if architecture.normalise else None
        self.trunk, features = build_trunk(architecture.network, observations, scale)
        if architecture.separate_value:
            self.value_trunk, _ = build_trunk(architecture.network, observations, scale)
            self.value_head = nn.Linear(features, 1)
        has_value = architecture.head != "q" and not architecture.separate_value
        self.head = nn.Linear(features, actions.size + has_value)
        self.log_std = None if actions.discrete else nn.Parameter(torch.zeros(actions.size))
        self.register_buffer("value_scale", torch.ones(()))

    @property
    def device(self) -> torch.device:
        return self.value_scale.device

    def place(self, device: torch.device, precision: Precision) -> "Network":
        """Moves the network. Convolutional trunks run in bfloat16 if the precision and the device allow it."""
        self.in_bfloat16 = self.architecture.network.kind in ("cnn", "resnet") and uses_bfloat16(device, precision)
        return self.to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        architecture = self.architecture
        if self.normaliser is not None:
            observations = self.normaliser(observations)
        outputs = self.head(self._features(self.trunk, observations))
        if architecture.separate_value:
            policy, value = outputs, self.value_head(self._features(self.value_trunk, observations))
        elif architecture.head == "q" or not (
            architecture.head == "dueling" or architecture.spaces.game or self.log_std is not None
        ):
            return outputs
        else:
            policy, value = outputs.split([outputs.shape[1] - 1, 1], dim=1)
        if architecture.head == "dueling":
            return policy + (value - policy.mean(1, keepdim=True))
        spread = [] if self.log_std is None else [self.log_std.expand_as(policy)]
        return torch.cat([policy, *spread, value.tanh() if architecture.spaces.game else value], dim=1)

    def _features(self, trunk: nn.Module, observations: torch.Tensor) -> torch.Tensor:
        if not self.in_bfloat16:
            return trunk(observations)
        with torch.autocast(observations.device.type, torch.bfloat16, cache_enabled=False):
            return trunk(observations).float()

    @torch.no_grad()
    def initialise_orthogonally(self) -> None:
        """The start that policy gradients work best from: signals keep their size, and the policy is near uniform."""
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                is_head = layer is self.head or layer is getattr(self, "value_head", None)
                layer.weight.copy_(nn.init.orthogonal_(torch.empty(layer.weight.shape), 1 if is_head else math.sqrt(2)))
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
        self.head.weight[: self.architecture.spaces.actions.size] *= 0.01
