"""A small dense network in NumPy. Calls are nearly all that it costs, and torch's cost several times as much."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from .networks import Network
from .normaliser import CLIP, Standardiser
from .trunks import Vector

_ONE_THREAD = 262_144  # multiplications in a product, above which OpenBLAS starts threads that would fight torch's
_MOST_FEATURES = 512


def is_dense(network: Network) -> bool:
    settings = network.architecture.network
    plain = settings.kind == "mlp" and settings.trunk is None and not network.architecture.spaces.game
    return (
        plain
        and not (network.architecture.memory or network.architecture.predicts or network.architecture.model)
        and network.features <= _MOST_FEATURES
    )


class Dense:
    """It shares the network's memory, and so follows its weights."""

    def __init__(self, network: Network) -> None:
        architecture = network.architecture
        self._held = {name: held.numpy() for name, held in network.state_dict().items()}
        self._split, self._head = architecture.spaces.observations.split, architecture.head
        self._tanh, self._size = architecture.network.activation == "tanh", architecture.spaces.actions.size
        vectors = [layer for layer in network.trunk.modules() if isinstance(layer, Vector)]
        standardisers: Any = [None] * len(vectors) if network.normaliser is None else network.normaliser.blocks
        self._inputs = [_reader(*pair) for pair in zip(vectors, standardisers, strict=True)]
        stacks = [[*network.trunk, network.head]]
        stacks += [] if network.value_trunk is None else [[*network.value_trunk, network.value_head]]
        layers = [[layer for layer in stack if isinstance(layer, nn.Linear)] for stack in stacks]
        self._stacks = [[(one.weight.detach().numpy().T, one.bias.detach().numpy()) for one in own] for own in layers]
        self._log_std = self._held.get("log_std")
        self.parameters = [held for own in layers for layer in own for held in (layer.weight, layer.bias)]
        self.parameters += [] if network.log_std is None else [network.log_std]
        self.largest_batch = max(1, _ONE_THREAD // max(weight.size for weight, _ in self._stacks[0]))

    def load(self, weights: dict[str, Any]) -> None:
        for name, held in self._held.items():
            held[...] = weight if type(weight := weights[name]) is np.ndarray else weight.numpy(force=True)

    def __call__(
        self, observations: np.ndarray, value: bool = True, tape: list[np.ndarray] | None = None
    ) -> np.ndarray:
        """The network's outputs, with 0 for a value that is not wanted. Each layer's inputs are added to a `tape`."""
        blocks = [read(block) for read, block in zip(self._inputs, self._split(observations), strict=True)]
        seen, parts = blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1), []
        for layers in self._stacks if value else self._stacks[:1]:
            x = seen
            for weight, bias in layers:
                x = x if x is seen else np.tanh(x, out=x) if self._tanh else np.maximum(x, 0, out=x)
                if tape is not None:
                    tape.append(x)
                x = x.dot(weight)
                x += bias
            parts.append(x)
        if self._head == "dueling":
            return x[:, :-1] + (x[:, -1:] - x[:, :-1].sum(1, keepdims=True) / (x.shape[1] - 1))
        if len(parts) < len(self._stacks) or self._head == "actor-q":
            parts.append(np.zeros((len(x), 1), np.float32))
        if self._log_std is not None:
            parts[:1] = parts[0][:, : self._size], self._log_std[None].repeat(len(x), 0), parts[0][:, self._size :]
        return x if len(parts) == 1 else np.concatenate(parts, axis=1)

    def gradients(self, tape: list[np.ndarray], of_outputs: np.ndarray) -> list[np.ndarray]:
        """For the `parameters` of an `actor-critic`. It uses the tape up."""
        slopes, found = [of_outputs[:, : self._size], of_outputs[:, -1:]], list[np.ndarray]()
        for layers in reversed(self._stacks):
            slope = slopes.pop() if len(self._stacks) > 1 else np.concatenate(slopes, axis=1)
            for depth in reversed(range(len(layers))):
                found[:0] = slope.T.dot(x := tape.pop()), slope.sum(0)
                if depth:
                    slope = slope.dot(layers[depth][0].T)
                    slope *= 1 - x * x if self._tanh else x > 0
        return found + ([] if self._log_std is None else [of_outputs[:, self._size : -1].sum(0)])


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, dense: Dense, observations: torch.Tensor, *parameters: torch.Tensor) -> torch.Tensor:
        context.dense, context.tape = dense, []
        return torch.from_numpy(dense(observations.numpy(), tape=context.tape))

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, None, *map(torch.from_numpy, context.dense.gradients(context.tape, gradients[0].numpy()))


def quickest(network: Network) -> Callable[[torch.Tensor], torch.Tensor]:
    """An `actor-critic` network's call, for one backward pass."""
    if not (network.device.type == "cpu" and is_dense(network)):
        return network
    dense = Dense(network)
    return lambda seen: (
        _Differentiable.apply(dense, seen, *dense.parameters) if seen.shape[0] <= dense.largest_batch else network(seen)
    )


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
