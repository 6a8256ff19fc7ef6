"""A user's `torch.nn.Module` as a network's trunk."""

from typing import Any

import numpy as np
import torch
from torch import nn

from . import code
from .errors import UserError
from .settings import NetworkSettings
from .spaces import Array, Observations


class OwnTrunk(nn.Module):
    """Shows the module observations in their own nesting: numbers as floats, images channels first, choices from 0."""

    def __init__(self, settings: NetworkSettings, observations: Observations, scales: list[float]) -> None:
        super().__init__()
        assert settings.trunk is not None
        self._observations, self._scales = observations, scales
        name, kind = code.short(settings.trunk), code.load(settings.trunk)
        if isinstance(kind, nn.Module) or not callable(kind):
            raise UserError(f"network.trunk={name} must be a class, or a function that makes a module.")
        arguments = code.load_arguments(settings.trunk_args)
        try:
            first = next(iter(code.signature(kind).parameters), None)
            takes_space = first not in (None, *arguments) and getattr(kind, "__init__") is not nn.Module.__init__  # noqa: B009
            self.module = kind(*[_shown_space(observations)] * takes_space, **arguments)
        except Exception as error:
            raise UserError(f"network.trunk={name} cannot be made: {code.explain(error)}") from None
        if not isinstance(self.module, nn.Module):
            raise UserError(f"network.trunk={name} makes a {type(self.module).__name__}, not a torch.nn.Module.")

        blocks = [torch.zeros(2, *block.shape, dtype=getattr(torch, block.dtype)) for block in observations.blocks]
        blocks = [
            x + torch.tensor(b.starts).view(b.shape) if b.categories else x
            for x, b in zip(blocks, observations.blocks, strict=True)
        ]
        try:  # this also gives lazy layers their sizes
            with torch.no_grad():
                features = self.eval()(blocks)
        except Exception as error:
            shown = _shown_space(observations)
            raise UserError(f"network.trunk={name} fails on a batch of {shown}: {code.explain(error)}") from None
        self.train()
        if not isinstance(features, torch.Tensor) or features.ndim != 2 or len(features) != 2:
            gave = f"shape {tuple(features.shape)}" if isinstance(features, torch.Tensor) else type(features).__name__
            raise UserError(f"network.trunk={name} must return a tensor [batch, features]. A batch of 2 gave {gave}.")
        self.features: int = features.shape[1]

    def forward(self, seen: torch.Tensor | list[torch.Tensor]) -> torch.Tensor:
        observations, shown = self._observations, []
        blocks = seen if isinstance(seen, list) else [seen]
        for part, slot, x in zip(observations.leaves, observations.slots, observations.leaves_of(blocks), strict=True):
            array = part.array
            if array.categories:
                shown.append(x - x.new_tensor(array.starts).view(array.shape))
                continue
            x = array.as_planes(x) if array.is_image else x
            shown.append(x.contiguous().float() * self._scales[slot.block])
        return self.module(observations.nest(shown))


def _shown_space(observations: Observations) -> Any:
    """A Gymnasium space for what the module is shown."""
    from gymnasium import spaces

    def of(array: Array) -> spaces.Space:
        if array.categories:
            counts = np.reshape(array.categories, array.shape)
            return spaces.MultiDiscrete(counts) if array.shape else spaces.Discrete(int(counts))
        return spaces.Box(-np.inf, np.inf, array.image_shape if array.is_image else array.shape)

    return observations.nest([of(part.array) for part in observations.leaves], spaces.Dict, spaces.Tuple)
