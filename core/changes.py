"""Rectified convolutions, for images that are mostly alike, as a game's frames are.

A convolution is linear. So it is made once, for a background, and each image adds what follows from the few cells in
which it differs. What still differs after the rectifier goes on to the next layer in the same way. The result is that
of the plain convolutions, but for rounding.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from . import change_loops as loops
from .team import parts_of, shared_out

_MOST, _MOST_ROUNDED = 0.24, 0.09  # of the patches, above which whole convolutions are quicker; and those in bfloat16
_WIDEST = 256  # channels. A row of them is one vector in the compiled loops
_FEWEST = 8  # images for a thread, which has a background of its own to convolve


class _Shape(NamedTuple):
    """Of a convolution. The first takes each stride × stride patch of pixels as one cell, so its own stride is 1."""

    side: int
    stride: int
    before: tuple[int, int]
    after: tuple[int, int]
    channels: int
    order: np.ndarray  # for each row, column and channel of the kernel, its place among the taps' channels


def _patched(channels: int, rows: int, columns: int, patch: int) -> tuple[np.ndarray, np.ndarray]:
    """For [rows, columns, channels], each element's cell, and its channel there."""
    y, x, channel = np.indices((rows, columns, channels), np.uint32)
    return y // patch * -(-columns // patch) + x // patch, (y % patch * patch + x % patch) * channels + channel


@functools.cache
def _layout(
    image: tuple[int, int, int], channels_last: bool, kernels: tuple[tuple[int, int, int], ...]
) -> tuple[list[np.ndarray], list[_Shape]]:
    """Where the elements of an image in memory belong, and the shapes of kernels that are (outputs, side, stride)."""
    (channels, rows, columns), shapes = image, list[_Shape]()
    for outputs, side, stride in kernels:
        patch, after = 1 if shapes else stride, ((rows - side) // stride + 1, (columns - side) // stride + 1)
        (tap, channel), size = _patched(channels, side, side, patch), channels * patch**2
        before = -(-rows // patch), -(-columns // patch)
        shapes.append(_Shape(-(-side // patch), stride // patch, before, after, size, (tap * size + channel).ravel()))
        channels, (rows, columns) = outputs, after
    return [
        (own if channels_last else own.transpose(2, 0, 1)).ravel() for own in _patched(*image, kernels[0][2])
    ], shapes


class _Tape(NamedTuple):
    """What a layer's gradients need."""

    inputs: tuple[np.ndarray, np.ndarray, np.ndarray]  # the values, and which are not 0
    links: np.ndarray
    places: np.ndarray
    sums: np.ndarray


class _Pass:
    """One batch through the layers and back, in as many parts as there are threads."""

    def __init__(self, images: torch.Tensor, layers: Sequence[Any], scale: float) -> None:
        last, self.scale = not images.is_contiguous(), float(scale)
        self.strides = [layer.stride[0] for layer in layers]
        kernels = tuple((layer.out_channels, layer.kernel_size[0], layer.stride[0]) for layer in layers)
        self._belong, self._shapes = _layout(tuple(images.shape[1:]), last, kernels)
        self._images = (images.permute(0, 2, 3, 1) if last else images).contiguous().flatten(1).numpy()
        first, middle, final = self._images[[0, len(images) // 2, -1]]
        self._background = np.maximum(np.minimum(first, middle), np.minimum(np.maximum(first, middle), final))
        self._parts = parts_of(len(images), _FEWEST)

    def is_worthwhile(self) -> bool:
        """By the median of a few images, since a game's first frame may be like no other."""
        sample, (patches, _) = self._images[1 :: -(-len(self._images) // 6)], self._belong
        changed = sorted(np.count_nonzero(np.bincount(patches[image != self._background])) for image in sample)
        most = (_MOST_ROUNDED if torch.is_autocast_enabled("cpu") else _MOST) * math.prod(self._shapes[0].before)
        return not self._background.nbytes % 8 and bool(changed[len(sample) // 2] < most)

    def forward(self, weights: Sequence[torch.Tensor], biases: Sequence[torch.Tensor]) -> torch.Tensor:
        self._biases, self._taps = [bias.numpy() for bias in biases], []
        for weight, shape in zip(weights, self._shapes, strict=True):
            self._taps.append(taps := np.zeros((shape.side**2, shape.channels, len(weight)), np.float32))
            taps.reshape(-1, len(weight))[shape.order] = weight.permute(0, 2, 3, 1).flatten(1).numpy().T
        out = np.empty((len(self._images), *self._shapes[-1].after, len(biases[-1])), np.float32)
        self._tapes = shared_out(lambda part: self._forward(self._images[part], out[part]), self._parts)
        return torch.from_numpy(out).permute(0, 3, 1, 2)

    def _forward(self, images: np.ndarray, out: np.ndarray) -> list[_Tape]:
        size, tapes = self._shapes[0].channels, []
        places, values = loops.differences(images, self._background, *self._belong, size, np.float32(self.scale))
        for shape, taps, bias in zip(self._shapes, self._taps, self._biases, strict=True):
            places, links = loops.reach(places, len(images), shape.side, shape.stride, shape.before, shape.after)
            sums, inputs = np.zeros((len(places), len(bias)), np.float32), (values, *loops.nonzero(values))
            loops.add_products(sums, *inputs, taps, links, False, (0,) * len(bias))
            values = loops.rectify(sums, places, cells := shape.after[0] * shape.after[1], bias)
            tapes.append(_Tape(inputs, links, places, sums))
        out[:] = values[:cells].reshape(out.shape[1:])
        out.reshape(-1, len(bias))[places[cells:] - cells] = np.maximum(sums[cells:], 0)
        return tapes

    def backward(self, slope: torch.Tensor) -> list[torch.Tensor]:
        """The gradients of the weights, and then of the biases."""
        slopes = slope.permute(0, 2, 3, 1).contiguous().flatten(1, 2).numpy()
        turned = [None, *(np.ascontiguousarray(taps.mT) for taps in self._taps[1:])]
        work = list(zip(self._parts, self._tapes, strict=True))
        found = shared_out(lambda own: self._backward(slopes[own[0]], own[1], turned), work)
        return [torch.from_numpy(functools.reduce(np.add, parts)) for parts in zip(*found, strict=True)]

    def _backward(self, whole: np.ndarray, tapes: list[_Tape], turned: list[Any]) -> list[np.ndarray]:
        _, cells, width = whole.shape
        slopes = np.concatenate([whole.sum(0), whole.reshape(-1, width).take(tapes[-1].places[cells:] - cells, 0)])
        weights, biases = list[np.ndarray](), list[np.ndarray]()
        for shape, tape, taps in reversed(list(zip(self._shapes, tapes, turned, strict=True))):
            cells, width = shape.after[0] * shape.after[1], slopes.shape[1]
            loops.unrectify(slopes, tape.sums, tape.places, cells)
            gradient = np.zeros((shape.side**2 * shape.channels, width), np.float32)
            loops.add_outer_products(gradient, *tape.inputs, slopes, tape.links, (0,) * width)
            weights.insert(0, np.ascontiguousarray(gradient.take(shape.order, 0).T))
            biases.insert(0, slopes[:cells].sum(0))
            if taps is not None:
                below = np.zeros_like(tape.inputs[0])
                loops.add_products(below, slopes, *loops.nonzero(slopes), taps, tape.links, True, (0,) * shape.channels)
                slopes = below
        return weights + biases


class _Convolved(torch.autograd.Function):
    """Its tensors are the images, the weights and the biases."""

    @staticmethod
    def forward(context: Any, own: _Pass, *tensors: torch.Tensor) -> torch.Tensor:
        context.own, depth = own, len(own.strides)
        context.save_for_backward(*tensors)
        return own.forward(tensors[1 : 1 + depth], tensors[1 + depth :])

    @staticmethod
    def backward(context: Any, *slopes: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (images, *parameters), strides = context.saved_tensors, context.own.strides
        if torch.is_grad_enabled():  # a gradient of the gradient is wanted, which torch's convolutions have
            x = images * context.own.scale
            for weight, bias, stride in zip(parameters, parameters[len(strides) :], strides, strict=False):
                x = torch.conv2d(x, weight, bias, stride).relu()
            wanted = [own for own in parameters if own.requires_grad]
            found = iter(torch.autograd.grad(x, wanted, slopes, create_graph=True))
            return None, None, *(next(found) if own.requires_grad else None for own in parameters)
        gradients = (
            flat.view(len(own), *own.shape[2:], -1).permute(0, 3, 1, 2) if own.ndim > 1 else flat
            for flat, own in zip(context.own.backward(slopes[0]), parameters, strict=True)
        )
        return None, None, *gradients


def convolved(images: torch.Tensor, layers: Sequence[Any], scale: float) -> torch.Tensor | None:
    """Images × scale through the layers, each rectified. None if whole convolutions would do better.

    The images are [batch, channels, rows, columns], with channels first or last in memory.
    """
    plain = images.dtype in (torch.uint8, torch.float32) and not images.requires_grad
    if not plain or max(layer.out_channels for layer in layers) > _WIDEST:
        return None
    if not (own := _Pass(images, layers, scale)).is_worthwhile():
        return None
    parameters = [layer.weight for layer in layers] + [layer.bias for layer in layers]
    return _Convolved.apply(own, images, *parameters)
