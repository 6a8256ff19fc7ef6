"""Networks: trunks and a head, built from a description that is plain data."""

import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import nn

from .devices import Graphed, uses_bfloat16
from .features import Coding
from .normaliser import Normaliser, is_standardised
from .own_trunk import OwnTrunk
from .settings import Frozen, NetworkSettings, Precision
from .spaces import Spaces
from .trunks import build_trunk

ILLEGAL = -1e9  # the logit of a masked action; -inf would make entropies and cross-entropies 0 × -inf
_MOST_CELL_MOVES = 16


class Architecture(Frozen):
    spaces: Spaces
    network: NetworkSettings
    head: Literal["q", "dueling", "actor-critic"]
    separate_value: bool = False  # the value has a trunk of its own
    normalise: bool = False  # observations are standardised by running statistics
    coding: Coding | None = None  # if set, there is no network, but a `Linear` on these features

    @property
    def cell_moves(self) -> int:
        """How many moves each cell of a board has, where their number suggests that they are counted cell by cell."""
        observations = self.spaces.observations
        if not (observations.planes and self.network.kind == "resnet" and self.network.trunk is None):
            return 0
        each, others = divmod(self.spaces.actions.size, math.prod(observations.shape[1:]))
        return each if each <= _MOST_CELL_MOVES and others <= 2 else 0


class Network(nn.Module):
    """Maps observations [batch, ...], as they are stored, to one float32 tensor [batch, outputs].

    A `q` or `dueling` head gives a value for each action, or each combination of choices. An `actor-critic` head gives
    logits (for continuous actions the means, then the log standard deviations) and, last, the observation's value,
    which lies in [-1, 1] for a game. Values times `value_scale` are in the environment's units.
    """

    value_scale: torch.Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.in_bfloat16 = False
        observations, actions = architecture.spaces.observations, architecture.spaces.actions
        self.normaliser = Normaliser(observations) if architecture.normalise else None
        as_they_are = [
            architecture.spaces.game or (architecture.normalise and is_standardised(block, observations))
            for block in observations.blocks
        ]
        scales = [
            1.0 if kept or block.dtype != "uint8" else 1 / block.peak
            for block, kept in zip(observations.blocks, as_they_are, strict=True)
        ]
        self.trunk, self.features = build_trunk(architecture.network, observations, scales, architecture.cell_moves)
        self.value_trunk = None
        if architecture.separate_value:
            self.value_trunk, _ = build_trunk(architecture.network, observations, scales)
            self.value_head = nn.Linear(self.features, 1)
        has_value = architecture.head != "q" and not architecture.separate_value
        scores = actions.size if architecture.head == "actor-critic" else math.prod(actions.choices)
        self.head = nn.Linear(self.features, scores + has_value)
        self.log_std = None if actions.discrete else nn.Parameter(torch.zeros(actions.size))
        self.register_buffer("value_scale", torch.ones(()))

    @property
    def device(self) -> torch.device:
        return self.value_scale.device

    def place(self, device: torch.device, precision: Precision) -> "Network":
        """Moves the network. Convolutional trunks run in bfloat16 if the precision and the device allow it."""
        settings = self.architecture.network
        if settings.trunk is not None:  # the user's code may count on float32 and on torch's usual layout
            self.in_bfloat16 = precision == "bfloat16"
            return self.to(device)
        self.in_bfloat16 = settings.kind in ("cnn", "resnet") and uses_bfloat16(device, precision)
        return self.to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def graphed(self, function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
        """`devices.Graphed`, unless the trunk is the user's, which may do what a graph cannot record."""
        return Graphed(function) if self.architecture.network.trunk is None else function

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        space = self.architecture.spaces.observations
        if not space.parts:
            return self.from_blocks([observations])
        return self.from_blocks(
            [
                observations[:, span].view(getattr(torch, block.dtype)).unflatten(1, block.shape)
                for block, span in zip(space.blocks, space.spans, strict=True)
            ]
        )

    def from_blocks(self, blocks: list[torch.Tensor]) -> torch.Tensor:
        if self.normaliser is not None:
            blocks = self.normaliser(blocks)
        features = self.features_of(self.trunk, blocks)
        return self.from_features(
            features, None if self.value_trunk is None else self.features_of(self.value_trunk, blocks)
        )

    def from_features(self, features: torch.Tensor, value_features: torch.Tensor | None) -> torch.Tensor:
        architecture = self.architecture
        if on_cells := features.shape[1] - self.features:
            features, scores = features.split([self.features, on_cells], dim=1)
            outputs = self.head(features) + nn.functional.pad(scores, (0, self.head.out_features - on_cells))
        else:
            outputs = self.head(features)
        if value_features is not None:
            policy, value = outputs, self.value_head(value_features)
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

    def features_of(self, trunk: nn.Module, blocks: list[torch.Tensor]) -> torch.Tensor:
        seen = blocks[0] if len(blocks) == 1 else blocks
        if not self.in_bfloat16:
            return trunk(seen)
        with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False):
            return trunk(seen).float()

    @torch.no_grad()
    def initialise_orthogonally(self) -> None:
        """The start that policy gradients work best from: signals keep their size, and the policy is near uniform.

        A user's trunk keeps its own weights, which may be pretrained.
        """
        own = {inner for layer in self.modules() if isinstance(layer, OwnTrunk) for inner in layer.modules()}
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d) and layer not in own:
                is_head = layer is self.head or layer is getattr(self, "value_head", None)
                layer.weight.copy_(nn.init.orthogonal_(torch.empty(layer.weight.shape), 1 if is_head else math.sqrt(2)))
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
        self.head.weight[: self.architecture.spaces.actions.size] *= 0.01
