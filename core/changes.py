"""Rectified convolutions, for images that are mostly alike, as a game's frames are.

A convolution is linear. So it is made once, for a background, and each image adds what follows from the few cells in
which it differs. What still differs after the rectifier goes on to the next layer in the same way. The result is that
of the plain convolutions, but for rounding.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from . import change_loops as loops
from .team import parts_of, shared_out

_MOST, _MOST_ROUNDED = 0.24, 0.09  # of the patches, above which whole convolutions are quicker; and those in bfloat16
_WIDEST = 256  # channels. A row of them is one vector in the compiled loops
_FEWEST = 8  # images for a thread, which has a background of its own to convolve
_LASTING = 32  # batches, after which a `Scene` looks for its background anew


class _Shape(NamedTuple):
    """Of a convolution. The first takes each stride × stride patch of pixels as one cell, so its own stride is 1."""

    taps: int
    channels: int
    seen_by: np.ndarray  # [cells before, most, 2]: each tap and output cell that see a cell, and after those, -1
    after: tuple[int, int]

    @property
    def cells(self) -> int:
        return self.after[0] * self.after[1]


def _shape(channels: int, before: tuple[int, int], side: int, stride: int, after: tuple[int, int]) -> _Shape:
    seen_by, counts = np.full((*before, (-(-side // stride)) ** 2 + 1, 2), -1, np.int32), np.zeros(before, int)
    for tap, (down, across) in enumerate(np.ndindex(side, side)):
        y, x = stride * np.indices(after).reshape(2, -1) + [[down], [across]]
        seen_by[y, x, counts[y, x]] = np.stack([np.full(len(y), tap), np.arange(len(y))], 1)
        counts[y, x] += 1
    return _Shape(side**2, channels, seen_by.reshape(counts.size, -1, 2), after)


def _patched(channels: int, rows: int, columns: int, patch: int) -> tuple[np.ndarray, np.ndarray]:
    """For [rows, columns, channels], each element's cell, and its channel there."""
    y, x, channel = np.indices((rows, columns, channels), np.uint32)
    return y // patch * -(-columns // patch) + x // patch, (y % patch * patch + x % patch) * channels + channel


@functools.cache
def _layout(
    image: tuple[int, int, int], channels_last: bool, kernels: tuple[tuple[int, int, int], ...]
) -> tuple[list[np.ndarray], np.ndarray, list[_Shape]]:
    """For kernels that are (outputs, side, stride): where the elements of an image in memory belong, where the first
    kernel's rows, columns and channels do among its taps' channels, and the shapes."""
    (channels, rows, columns), (_, first_side, first_stride), shapes = image, kernels[0], list[_Shape]()
    for outputs, side, stride in kernels:
        patch, after = 1 if shapes else stride, ((rows - side) // stride + 1, (columns - side) // stride + 1)
        before = -(-rows // patch), -(-columns // patch)
        shapes.append(_shape(channels * patch**2, before, -(-side // patch), stride // patch, after))
        channels, (rows, columns) = outputs, after
    belong = [(own if channels_last else own.transpose(2, 0, 1)).ravel() for own in _patched(*image, first_stride)]
    tap, channel = _patched(image[0], first_side, first_side, first_stride)
    return belong, (tap * shapes[0].channels + channel).ravel(), shapes


class _Tape(NamedTuple):
    """What a layer's gradients need."""

    inputs: tuple[np.ndarray, np.ndarray, np.ndarray]  # the values, and which are not 0
    links: np.ndarray
    places: np.ndarray
    sums: np.ndarray


_Part = tuple[slice, list[_Tape]]  # of a batch, with a tape for each layer


def _zeros(*shape: int) -> np.ndarray:
    """Unlike NumPy's, torch's begin on a cache line, so that no vector lies across two."""
    return torch.zeros(shape, dtype=torch.float32).numpy()


class _Pass:
    """One batch through the layers and back, in as many parts as there are threads."""

    def __init__(self, images: torch.Tensor, layers: Sequence[Any], scale: float) -> None:
        self._last, self.scale = not images.is_contiguous(), float(scale)
        self.strides = [layer.stride[0] for layer in layers]
        kernels = tuple((layer.out_channels, layer.kernel_size[0], layer.stride[0]) for layer in layers)
        self._belong, self._order, self._shapes = _layout(tuple(images.shape[1:]), self._last, kernels)
        self._images = self._flat(images)
        self._background = loops.median(*(self._images[at] for at in (0, len(images) // 2, -1)))

    def _flat(self, images: torch.Tensor) -> np.ndarray:
        return (images.permute(0, 2, 3, 1) if self._last else images).contiguous().flatten(1).numpy()

    def is_worthwhile(self) -> bool:
        """By the median of a few images, since a game's first frame may be like no other."""
        if self._background.nbytes % 8:
            return False
        sample, cells = self._images[1 :: -(-len(self._images) // 6)], len(self._shapes[0].seen_by)
        changed = sorted(loops.changed_patches(image, self._background, self._belong[0], cells) for image in sample)
        return changed[len(sample) // 2] < (_MOST_ROUNDED if torch.is_autocast_enabled("cpu") else _MOST) * cells

    def forward(self, parameters: Sequence[torch.Tensor]) -> torch.Tensor:
        weights, biases = parameters[: len(self._shapes)], parameters[len(self._shapes) :]
        self._biases = [bias.numpy() for bias in biases]
        first, *later = (weight.permute(2, 3, 1, 0).contiguous().view(-1, len(weight)).numpy() for weight in weights)
        self._taps = [_zeros(self._shapes[0].taps * self._shapes[0].channels, first.shape[1]), *later]
        self._taps[0][self._order] = first
        out, self._tapes = self._through(self._images, None)
        return out

    def again(self, images: torch.Tensor) -> torch.Tensor:
        """Other images, with the weights and the background of `forward`. There is no way back."""
        return self._through(self._flat(images), self._tapes[0][1])[0]

    def _through(self, images: np.ndarray, known: list[_Tape] | None) -> tuple[torch.Tensor, list[_Part]]:
        out = np.empty((len(images), *self._shapes[-1].after, len(self._biases[-1])), np.float32)
        parts = parts_of(len(images), _FEWEST)
        tapes = shared_out(lambda part: (part, self._forward(images[part], out[part], known)), parts)
        return torch.from_numpy(out).permute(0, 3, 1, 2), tapes

    def _forward(self, images: np.ndarray, out: np.ndarray, known: list[_Tape] | None) -> list[_Tape]:
        """The background's sums are taken from the `known` tapes, if there are any."""
        shape, scale, tapes = self._shapes[0], np.float32(self.scale), list[_Tape]()
        cells, size = len(shape.seen_by), shape.channels
        places, values = loops.differences(images, self._background, *self._belong, cells, size, scale, not known)
        for shape, taps, bias in zip(self._shapes, self._taps, self._biases, strict=True):
            places, links = loops.reach(places, len(images), shape.taps, shape.seen_by, cells := shape.cells)
            sums, inputs = _zeros(len(places), len(bias)), (values, *loops.nonzero(values))
            if known:
                sums[:cells] = known[len(tapes)].sums[:cells]
            tapes.append(_Tape(inputs, links, places, sums))
            loops.add_products(sums, *inputs, taps, links, False, (0,) * len(bias))
            values = loops.rectify(sums, places, first := cells if known else 0, cells, bias)
            places = places[first:]
        loops.spread(out.reshape(-1, cells, len(bias)), sums, tapes[-1].places)
        return tapes

    def backward(self, slope: torch.Tensor) -> list[torch.Tensor]:
        """The gradients of the weights, as [rows × columns × inputs, outputs], and then of the biases."""
        slopes = slope.permute(0, 2, 3, 1).contiguous().flatten(1, 2).numpy()
        later = zip(self._taps[1:], self._shapes[1:], strict=True)
        turned = [None, *(np.ascontiguousarray(own.reshape(shape.taps, shape.channels, -1).mT) for own, shape in later)]
        found = shared_out(lambda own: self._backward(slopes[own[0]], own[1], turned), self._tapes)
        first, *others = (functools.reduce(np.add, parts) for parts in zip(*found, strict=True))
        return list(map(torch.from_numpy, [first.take(self._order, 0), *others]))

    def _backward(self, whole: np.ndarray, tapes: list[_Tape], turned: list[Any]) -> list[np.ndarray]:
        loops.gather(slopes := _zeros(*tapes[-1].sums.shape), whole, tapes[-1].places)
        weights, biases = list[np.ndarray](), list[np.ndarray]()
        for shape, tape, taps in reversed(list(zip(self._shapes, tapes, turned, strict=True))):
            biases.insert(0, loops.unrectify(slopes, tape.sums, tape.places, shape.cells))
            weights.insert(0, gradient := _zeros(shape.taps * shape.channels, width := slopes.shape[1]))
            loops.add_outer_products(gradient, *tape.inputs, slopes, tape.links, (0,) * width)
            if taps is not None:
                below = _zeros(*tape.inputs[0].shape)
                loops.add_products(below, slopes, *loops.nonzero(slopes), taps, tape.links, True, (0,) * shape.channels)
                slopes = below
        return weights + biases


class _Convolved(torch.autograd.Function):
    """Its tensors are the images, the weights and the biases."""

    @staticmethod
    def forward(context: Any, own: _Pass, *tensors: torch.Tensor) -> torch.Tensor:
        context.own = own
        context.save_for_backward(*tensors)
        return own.forward(tensors[1:])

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
            flat.view(*own.shape[2:], -1, len(own)).permute(3, 2, 0, 1) if own.ndim > 1 else flat
            for flat, own in zip(context.own.backward(slopes[0]), parameters, strict=True)
        )
        return None, None, *gradients


def _parameters(layers: Sequence[Any]) -> list[torch.Tensor]:
    return [layer.weight for layer in layers] + [layer.bias for layer in layers]


def _worthwhile_pass(images: torch.Tensor, layers: Sequence[Any], scale: float) -> _Pass | None:
    plain = images.dtype in (torch.uint8, torch.float32) and not images.requires_grad
    if not plain or max(layer.out_channels for layer in layers) > _WIDEST:
        return None
    return own if (own := _Pass(images, layers, scale)).is_worthwhile() else None


def convolved(images: torch.Tensor, layers: Sequence[Any], scale: float) -> torch.Tensor | None:
    """Images × scale through the layers, each rectified. None if whole convolutions would do better.

    The images are [batch, channels, rows, columns], with channels first or last in memory.
    """
    if len(images) < _FEWEST or (own := _worthwhile_pass(images, layers, scale)) is None:
        return None
    return _Convolved.apply(own, images, *_parameters(layers))


class Scene:
    """`convolved`, for weights that stay as they are and need no gradient. One background serves many batches."""

    def __init__(self) -> None:
        self._own: _Pass | None = None
        self._calls = itertools.count()

    def __call__(self, images: torch.Tensor, layers: Sequence[Any], scale: float) -> torch.Tensor | None:
        if next(self._calls) % _LASTING:
            return None if self._own is None else self._own.again(images)
        self._own = _worthwhile_pass(images, layers, scale)
        return None if self._own is None else self._own.forward(_parameters(layers))
