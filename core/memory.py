"""A recurrent layer, for a policy that must remember."""

from typing import Literal

import torch
from torch import nn
from torch.nn import functional

Kind = Literal["lstm", "gru"]


class Memory(nn.Module):
    """Its state is one flat vector, of zeros when an episode begins. An LSTM's is its output and then its cell."""

    def __init__(self, kind: Kind, inputs: int, size: int) -> None:
        super().__init__()
        self.layer = (nn.LSTM if kind == "lstm" else nn.GRU)(inputs, size, batch_first=True)
        self._lstm = kind == "lstm"

    def forward(self, sequences: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        """From [batch, time, inputs], and the state before them, to [batch, time, size]."""
        parts = tuple(part[None].contiguous() for part in state.chunk(1 + self._lstm, dim=1))
        return self.layer(sequences, parts if self._lstm else parts[0])[0]

    def step(self, x: torch.Tensor, state: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """One step's output and the next state, in operations that any runtime has."""
        weights: list[torch.Tensor] = self.layer.all_weights[0]  # type: ignore[assignment]
        last = state[:, : self.layer.hidden_size]
        seen, held = functional.linear(x, weights[0], weights[2]), functional.linear(last, weights[1], weights[3])
        if self._lstm:
            admit, keep, new, show = (seen + held).chunk(4, dim=1)
            cell = keep.sigmoid() * state[:, self.layer.hidden_size :] + admit.sigmoid() * new.tanh()
            output = show.sigmoid() * cell.tanh()
            return output, torch.cat([output, cell], dim=1)
        reset, keep, _ = (seen + held).sigmoid().chunk(3, dim=1)
        new = (seen.chunk(3, dim=1)[2] + reset * held.chunk(3, dim=1)[2]).tanh()
        output = new + keep * (last - new)
        return output, output
