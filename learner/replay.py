"""The learner's own copy of the newest rows, in preallocated columns."""

import gc
import math
import os

import numpy as np
import torch

from ..core.chunks import Columns
from ..core.devices import CPU, to_device
from ..core.errors import UserError
from ..core.spaces import Observations


def observation_bytes(space: Observations) -> int:
    """For one row."""
    return math.prod(space.frame_shape) * np.dtype(space.dtype).itemsize


def check_memory(space: Observations, capacity: int) -> None:
    needed = capacity * (observation_bytes(space) + 48)  # about what the other columns take
    present = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > present:
        raise UserError(
            f"replay_capacity={capacity} needs {needed / 1e9:,.0f} GB, and this machine has {present / 1e9:.0f} GB."
        )


def gather(frames: torch.Tensor, rows: torch.Tensor, space: Observations) -> torch.Tensor:
    """Observations [batch, *shape], from the rows [batch, stack] that hold their frames."""
    return frames.index_select(0, rows.reshape(-1)).view(len(rows), *space.shape)


class Table:
    """A ring of rows: row number n, counted from the start of the run, is in slot n % capacity.

    Observations are on the device if they fit. The other columns are small, and stay where Numba can read them.
    """

    def __init__(self, space: Observations, capacity: int, device: torch.device) -> None:
        self.space, self.capacity, self.device = space, capacity, device
        self.total = 0  # rows ever added
        self.columns: Columns = {}
        if device.type == "cuda":  # an earlier run in this process may still hold the memory
            gc.collect()
            torch.cuda.empty_cache()
        fits = device.type == "cuda" and capacity * observation_bytes(space) < torch.cuda.mem_get_info(device)[0] // 2
        dtype = getattr(torch, space.dtype)
        self._frames = torch.empty(capacity, *space.frame_shape, dtype=dtype, device=device if fits else CPU)

    def __len__(self) -> int:
        return min(self.total, self.capacity)

    def append(self, columns: Columns) -> None:
        count = len(columns["observation"])
        kept = min(count, self.capacity)
        slots = np.arange(self.total + count - kept, self.total + count) % self.capacity
        for name, values in columns.items():
            if name == "observation":
                home = self._frames.device
                self._frames.index_copy_(0, to_device(slots, home), to_device(values[count - kept :], home))
                continue
            if name not in self.columns:
                self.columns[name] = np.zeros((self.capacity, *values.shape[1:]), values.dtype)
            self.columns[name][slots] = values[count - kept :]
        self.total += count

    def observations(self, slots: np.ndarray) -> torch.Tensor:
        """On the device, from slots [batch] or, for stacked frames, [batch, stack]."""
        return gather(self._frames, to_device(slots, self._frames.device), self.space).to(self.device)

    def frames(self, slots: np.ndarray) -> np.ndarray:
        """What those rows themselves hold: of a stack, the newest frame."""
        return self._frames[to_device(slots, self._frames.device)].cpu().numpy()
