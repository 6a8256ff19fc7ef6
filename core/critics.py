"""Values of an observation together with a continuous action."""

import itertools

import torch
from torch import nn

from .layers import Layer
from .settings import NetworkSettings


class Critic(nn.Module):
    def __init__(self, inputs: int, settings: NetworkSettings) -> None:
        super().__init__()
        sizes = (inputs, *settings.hidden)
        self.layers = nn.ModuleList(Layer(*pair, settings.activation) for pair in itertools.pairwise(sizes))
        self.head = nn.Linear(sizes[-1], 1)

    def forward(self, x: torch.Tensor, fixed: bool) -> torch.Tensor:
        """[batch], from features and actions side by side."""
        for layer in self.layers:
            x = layer.forward(x, fixed)
        return torch.addmv(self.head.bias, x, self.head.weight[0])
