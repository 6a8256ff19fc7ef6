"""A residual tower and the convolution after it, for inference on a CPU with native bfloat16.

oneDNN adds the bias and the skip connection, and rectifies, as it convolves, with weights that are laid out once.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

_BLOCK, _STEP = 64, 4  # oneDNN compiles a kernel for each size of batch, so there are few: multiples of the step


class FusedTower(nn.Module):
    """The convolutions have their batch norms folded in."""

    def __init__(self, convolutions: Sequence[nn.Conv2d], rows: int, columns: int) -> None:
        super().__init__()
        self._layers: list[tuple[Any, ...]] = []
        for layer in convolutions:
            assert layer.bias is not None
            form, shape = (layer.padding, [1, 1], [1, 1], 1), [_BLOCK, layer.in_channels, rows, columns]
            weight = torch.ops.mkldnn._reorder_convolution_weight(layer.weight.detach().bfloat16(), *form, shape)
            self._layers.append((weight, layer.bias.detach().bfloat16(), *form))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """[batch, channels, rows, columns], in and out."""
        count, (stem, *inner, last) = len(x), self._layers
        convolve, add = torch.ops.mkldnn._convolution_pointwise.default, torch.ops.mkldnn._convolution_pointwise_.binary
        padded = torch.empty(
            count + -count % _STEP, *x.shape[1:], dtype=torch.bfloat16, memory_format=torch.channels_last
        )
        padded[:count], padded[count:], results = x, 0, []
        for block in padded.split(_BLOCK):
            stream = convolve(block, *stem, "relu", [], "")
            for first, second in zip(inner[::2], inner[1::2], strict=True):
                add(stream, convolve(stream, *first, "relu", [], ""), *second, "add", 1.0, "relu", [], "")
            results.append(convolve(stream, *last, "relu", [], ""))
        return (torch.cat(results) if results[1:] else results[0])[:count].float()
