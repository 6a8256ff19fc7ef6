"""The learner's own copy of the newest rows, in preallocated columns."""

import gc
import math
import os

import numpy as np
import torch

from ..core.chunks import Columns
from ..core.devices import to_device
from ..core.errors import UserError
from ..core.spaces import Observations

_SHORT_ROW = 256  # elements


def observation_bytes(space: Observations) -> int:
    """For one row."""
    return math.prod(space.frame_shape) * np.dtype(space.dtype).itemsize


def rows_in_2_gb(space: Observations) -> int:
    """A round number, for a replay's default size."""
    return max(10_000, int(round(2e9 / observation_bytes(space), -4)))


def replay_bytes(space: Observations, capacity: int) -> int:
    return capacity * (observation_bytes(space) + 48)  # about what the other columns take


def check_memory(needed: int) -> None:
    present = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > present:
        raise UserError(
            f"replay_capacity needs {needed / 1e9:,.0f} GB, and the learner's machine has {present / 1e9:.0f} GB."
        )


def rows_of(column: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """`column[rows]`. NumPy is quicker than torch with short rows."""
    if column.is_cpu and column.stride(0) <= _SHORT_ROW:
        return torch.from_numpy(column.numpy().take(rows.numpy(), axis=0))
    return column.index_select(0, rows)


def gather(frames: torch.Tensor, rows: torch.Tensor, space: Observations) -> torch.Tensor:
    """Observations [batch, *shape], from the rows [batch, stack] that hold their frames."""
    return rows_of(frames, rows.reshape(-1)).view(len(rows), *space.shape)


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
        shape, dtype = (capacity, *space.frame_shape), getattr(torch, space.dtype)
        # NumPy asks the kernel for huge pages, which are quicker to fill and to sample from.
        self._frames = (
            torch.empty(shape, dtype=dtype, device=device) if fits else torch.from_numpy(np.empty(shape, space.dtype))
        )

    def __len__(self) -> int:
        return min(self.total, self.capacity)

    def append(self, columns: Columns) -> None:
        count = len(columns["observation"])
        kept = min(count, self.capacity)
        first = (self.total + count - kept) % self.capacity
        before_wrap = min(kept, self.capacity - first)
        for name, values in columns.items():
            if name != "observation" and name not in self.columns:
                self.columns[name] = np.zeros((self.capacity, *values.shape[1:]), values.dtype)
            for slot, rows in (
                (first, values[count - kept :][:before_wrap]),
                (0, values[count - kept + before_wrap :]),
            ):
                if name == "observation" and not self._frames.is_cpu:
                    self._frames[slot : slot + len(rows)] = to_device(rows, self._frames.device)
                else:
                    (self._frames.numpy() if name == "observation" else self.columns[name])[slot : slot + len(rows)] = (
                        rows
                    )
        self.total += count

    def observations(self, slots: np.ndarray) -> torch.Tensor:
        """On the device, from slots [batch] or, for stacked frames, [batch, stack]."""
        return gather(self._frames, to_device(slots, self._frames.device), self.space).to(self.device)

    def frames(self, slots: np.ndarray) -> np.ndarray:
        """What those rows themselves hold: of a stack, the newest frame."""
        return self._frames[to_device(slots, self._frames.device)].cpu().numpy()
