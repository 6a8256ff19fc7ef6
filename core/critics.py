"""Values of an observation together with a continuous action."""

import itertools

import torch
from torch import nn

from .settings import NetworkSettings


class Critics(nn.Module):
    """Several dense networks of one shape, whose layers are each one batched product."""

    def __init__(self, count: int, inputs: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for before, after in itertools.pairwise((inputs, *settings.hidden, 1)):  # drawn as nn.Linear's are
            self.weights.append(torch.empty(count, before, after).uniform_(-1, 1) / before**0.5)
            self.biases.append(torch.empty(count, 1, after).uniform_(-1, 1) / before**0.5)
        self._tanh = settings.activation == "tanh"

    def forward(self, features: torch.Tensor, action: torch.Tensor, first_only: bool = False) -> torch.Tensor:
        """[critics, batch]"""
        x = torch.cat([features, action], dim=1)[None]
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = x if depth == 0 else x.tanh() if self._tanh else x.relu_()
            weight, bias = (weight[:1], bias[:1]) if first_only else (weight, bias)
            x = torch.baddbmm(bias, x.expand(len(weight), -1, -1), weight)
        return x[..., 0]
