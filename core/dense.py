"""A small dense network in NumPy. Calls are nearly all that it costs, and torch's cost several times as much."""

from typing import Any

import numpy as np
import torch
from torch import nn

from .networks import Network
from .normaliser import CLIP, Standardiser
from .trunks import Vector

_ONE_THREAD = 262_144  # multiplications in a product, above which OpenBLAS starts threads that would fight torch's
_MOST_FEATURES = 512
_PROBE = 2**20  # so long that a bias does not round the weights


def is_dense(network: Network) -> bool:
    settings = network.architecture.network
    plain = settings.kind == "mlp" and settings.trunk is None and not network.architecture.spaces.game
    return (
        plain
        and not (network.architecture.memory or network.architecture.predicts)
        and network.features <= _MOST_FEATURES
    )


class Dense:
    """It shares the memory of a network that needs no gradients."""

    def __init__(self, network: Network) -> None:
        self._network, self._held = network, {name: held.numpy() for name, held in network.state_dict().items()}
        self._split = network.architecture.spaces.observations.split
        self._tanh = network.architecture.network.activation == "tanh"
        vectors = [layer for layer in network.trunk.modules() if isinstance(layer, Vector)]
        standardisers: Any = [None] * len(vectors) if network.normaliser is None else network.normaliser.blocks
        self._inputs = [_reader(*pair) for pair in zip(vectors, standardisers, strict=True)]
        self._trunks = [
            [(layer.weight.numpy().T, layer.bias.numpy()) for layer in trunk if isinstance(layer, nn.Linear)]
            for trunk in (network.trunk, network.value_trunk)
            if trunk is not None
        ]
        count = network.features * len(self._trunks)
        probes = torch.cat([torch.zeros(1, count), _PROBE * torch.eye(count)]).chunk(len(self._trunks), dim=1)
        self._probes = probes[0].contiguous(), probes[1].contiguous() if len(probes) > 1 else None
        self._read_heads()
        matrices = [*self._heads, *(weight for weight, _ in self._trunks[0])]
        self.largest_batch = max(1, _ONE_THREAD // max(matrix.size for matrix in matrices))

    def load(self, weights: dict[str, Any]) -> None:
        """Into the network too."""
        for name, held in self._held.items():
            held[...] = weight if type(weight := weights[name]) is np.ndarray else weight.numpy(force=True)
        self._read_heads()

    def _read_heads(self) -> None:
        """A head is an affine map of the features, which is read off from what it does to zero and to unit vectors."""
        answers = self._network.from_features(*self._probes).numpy()
        self._bias = answers[0]
        self._heads = ((answers[1:] - answers[0]) / _PROBE).reshape(len(self._trunks), -1, answers.shape[1])

    def __call__(self, observations: np.ndarray, value: bool = True) -> np.ndarray:
        blocks = [read(block) for read, block in zip(self._inputs, self._split(observations), strict=True)]
        seen, outputs = blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1), self._bias
        for layers, head in zip(self._trunks, self._heads if value else self._heads[:1], strict=False):
            x = seen
            for weight, bias in layers:
                x = x.dot(weight)
                x += bias
                x = np.tanh(x, out=x) if self._tanh else np.maximum(x, 0, out=x)
            outputs = outputs + x.dot(head)
        return outputs


def _reader(vector: Vector, standardiser: nn.Module | None) -> Any:
    """What the standardiser and then the `Vector` do to a block."""
    array = vector.array
    if array.categories:
        element, choice = vector.element.numpy(), vector.choice.numpy()
        return lambda x: (x.reshape(len(x), -1)[:, element] == choice).astype(np.float32)
    if not isinstance(standardiser, Standardiser):
        scale = np.float32(vector.scale)
        return lambda x: x.reshape(len(x), -1) * scale
    mean, std = standardiser.mean.numpy(), standardiser.std.numpy()
    top, bottom = np.float32(CLIP), np.float32(-CLIP)
    return lambda x: np.maximum(np.minimum((x - mean) / std, top), bottom).reshape(len(x), -1)
