"""Stacked byte frames to a network's input, in one pass. torch's own strided copy is several times slower."""

import numpy as np
import torch
from numba import njit


@njit(cache=True, nogil=True)
def _interleave(planes: np.ndarray, pixels: np.ndarray, channels: tuple[int, ...], scale: np.float32) -> None:
    for image in range(len(planes)):
        source, target = planes[image], pixels[image]
        for cell in range(source.shape[1]):
            for channel in range(len(channels)):  # a tuple's length is known when compiling, so this is unrolled
                target[cell * len(channels) + channel] = source[channel, cell] * scale


def interleaved(frames: torch.Tensor, scale: float) -> torch.Tensor:
    """uint8 [batch, channels, height, width] on the CPU, scaled to float32 and laid out channels-last."""
    count, channels, height, width = frames.shape
    pixels = torch.empty(count, height, width, channels)
    planes = frames.reshape(count, channels, -1).numpy()
    _interleave(planes, pixels.view(count, -1).numpy(), (0,) * channels, np.float32(scale))
    return pixels.permute(0, 3, 1, 2)
