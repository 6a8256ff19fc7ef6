"""A table, or weights on tiles, as a torch module: to be exported, or followed by a network."""

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from .features import Tiles

if TYPE_CHECKING:
    from .networks import Architecture


class TiledModule(nn.Module):
    value_scale = 1.0

    def __init__(self, architecture: "Architecture") -> None:
        super().__init__()
        assert architecture.coding is not None
        self._space, actions = architecture.spaces.observations, architecture.spaces.actions
        tiles = architecture.coding.tiling()
        for name, held in tiles._asdict().items():
            self.register_buffer(name, torch.tensor(held, dtype=torch.float64), persistent=False)
        outputs = math.prod(actions.choices) if architecture.head == "q" else 1 + actions.size * (2 - actions.discrete)
        self.weights = nn.Parameter(torch.zeros(tiles.size, outputs, dtype=torch.float64), requires_grad=False)
        self.bias = nn.Parameter(torch.zeros(outputs, dtype=torch.float64), requires_grad=False)

    def from_blocks(self, blocks: list[torch.Tensor]) -> torch.Tensor:
        leaves = zip(self._space.leaves, self._space.leaves_of(blocks), strict=True)
        numbers = torch.cat([leaf.reshape(-1, part.array.elements).double() for part, leaf in leaves], dim=1)
        tiles: Any = Tiles._make(getattr(self, name) for name in Tiles._fields)
        return (self.weights[tiles.active(numbers).long()].sum(1) + self.bias).float()
