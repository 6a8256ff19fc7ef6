"""A small dense network outside torch. Calls are nearly all that it costs, and torch's cost several times as much."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import nn

from .layers import Activation
from .networks import Network
from .normaliser import CLIP, Standardiser
from .trunks import Vector

_ONE_THREAD = 262_144  # multiplications in a product, above which OpenBLAS starts threads that would fight torch's
_MOST_FEATURES = 512
SHARED_PRODUCT = 1 << 24  # multiplications in a layer's product, from which torch gains by a second thread
_SIDE_BY_SIDE = 1 << 21  # and from which a policy and its value gain by a thread each

Tapes = list[list[np.ndarray]]


def is_dense(network: Network) -> bool:
    settings = network.architecture.network
    plain = settings.kind == "mlp" and settings.trunk is None and not network.architecture.spaces.game
    return (
        plain
        and not (network.architecture.memory or network.architecture.predicts or network.architecture.model)
        and network.features <= _MOST_FEATURES
    )


def _arrays(layer: nn.Linear) -> tuple[np.ndarray, np.ndarray, Activation]:
    return layer.weight.detach().numpy(), layer.bias.detach().numpy(), getattr(layer, "activation", "none")


class Dense:
    """It shares the network's memory, and so follows its weights."""

    def __init__(self, network: Network) -> None:
        architecture = network.architecture
        self._held = {name: held.numpy() for name, held in network.state_dict().items()}
        self._split, self._head = architecture.spaces.observations.split, architecture.head
        self._size = architecture.spaces.actions.size
        vectors = [layer for layer in network.trunk.modules() if isinstance(layer, Vector)]
        standardisers: Any = [None] * len(vectors) if network.normaliser is None else network.normaliser.blocks
        self._inputs = [_reader(*pair) for pair in zip(vectors, standardisers, strict=True)]
        stacks = [[*network.trunk, network.head]]
        stacks += [] if network.value_trunk is None else [[*network.value_trunk, network.value_head]]
        self._layers = layers = [[layer for layer in stack if isinstance(layer, nn.Linear)] for stack in stacks]
        self._stacks = [list(map(_arrays, own)) for own in layers]
        self._log_std = self._held.get("log_std")
        self.parameters = list(network.parameters())
        in_turn = [*(held for own in layers for layer in own for held in (layer.weight, layer.bias)), network.log_std]
        self._turns = {id(held): turn for turn, held in enumerate(in_turn)}
        self.largest_batch = max(1, _ONE_THREAD // max(weight.size for weight, *_ in self._stacks[0]))

    def load(self, weights: dict[str, Any]) -> None:
        for name, held in self._held.items():
            held[...] = weight if type(weight := weights[name]) is np.ndarray else weight.numpy(force=True)

    def __call__(self, observations: np.ndarray, value: bool = True) -> np.ndarray:
        """The network's outputs, with 0 for a value that is not wanted."""
        seen, parts = self.seen(observations), []
        for layers in self._stacks if value else self._stacks[:1]:
            x = seen
            for weight, bias, kind in layers:
                x = x.dot(weight.T)
                x += bias
                x = np.tanh(x, out=x) if kind == "tanh" else np.maximum(x, 0, out=x) if kind == "relu" else x
            parts.append(x)
        return self._outputs(parts)

    def seen(self, observations: np.ndarray) -> np.ndarray:
        """What the first layer takes."""
        blocks = [read(block) for read, block in zip(self._inputs, self._split(observations), strict=True)]
        return np.ascontiguousarray(blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1), np.float32)

    def _outputs(self, parts: list[np.ndarray]) -> np.ndarray:
        """From those of the stacks of layers."""
        x = parts[0]
        if self._head == "dueling":
            return x[:, :-1] + (x[:, -1:] - x[:, :-1].sum(1, keepdims=True) / (x.shape[1] - 1))
        if len(parts) < len(self._stacks) or self._head == "actor-q":
            parts.append(np.zeros((len(x), 1), np.float32))
        if self._log_std is not None:
            parts[:1] = x[:, : self._size], self._log_std[None].repeat(len(x), 0), x[:, self._size :]
        return x if len(parts) == 1 else np.concatenate(parts, axis=1)


class Compiled(Dense):
    """The same, compiled, for large batches and with gradients. An `actor-q` head's are in `criticised`."""

    def __init__(self, network: Network, second_thread: bool = False) -> None:
        from . import dense_layers  # imports Numba, which a deployed policy can do without

        super().__init__(network)
        self._beside = ThreadPoolExecutor(1) if second_thread and len(self._stacks) > 1 else None
        self._forward, self._backward = dense_layers.forward, dense_layers.backward
        self._kinds = dense_layers.KINDS
        self._largest = max(held.numel() for held in network.parameters())
        self._coded = list(map(self.coded, self._layers))

    def coded(self, layers: list[nn.Linear]) -> list[Any]:
        """A stack, as `through` and `back` take it."""
        return [(weight, bias, self._kinds.index(kind)) for weight, bias, kind in map(_arrays, layers)]

    def suits(self, batch: int) -> bool:
        """Whether it is quicker than torch."""
        return self._largest * batch < SHARED_PRODUCT or torch.get_num_threads() == 1

    def forward(self, observations: np.ndarray, value: bool = True) -> tuple[np.ndarray, Tapes]:
        """The outputs, and what each stack's layers took and gave."""
        seen, stacks = self.seen(observations), self._coded[: 1 + value]
        tapes = self._each(self.through, len(seen), [(seen, layers) for layers in stacks])
        parts = [tape[-1][:, : len(layers[-1][0])].copy() for tape, layers in zip(tapes, stacks, strict=True)]
        return self._outputs(parts), tapes

    def gradients(self, tapes: Tapes, of_outputs: np.ndarray) -> list[np.ndarray]:
        """Of its `parameters`."""
        slopes = [of_outputs]
        if self._head == "dueling":
            total = of_outputs.sum(1, keepdims=True)
            slopes = [np.concatenate([of_outputs - total / of_outputs.shape[1], total], axis=1)]
        elif self._head == "actor-critic":
            slopes = [of_outputs[:, : self._size], of_outputs[:, -1:]]
            slopes = slopes if len(tapes) > 1 else [np.concatenate(slopes, axis=1)]
        stacks = self._each(self.back, len(of_outputs), list(zip(tapes, slopes, self._coded, strict=True)))
        found = [gradient for stack in stacks for gradient in stack[1:]]
        found += [] if self._log_std is None else [of_outputs[:, self._size : -1].sum(0)]
        return [found[self._turns[id(held)]] for held in self.parameters]

    def _each(self, work: Callable[..., list[np.ndarray]], batch: int, stacks: list[tuple[Any, ...]]) -> Tapes:
        """A value's own stack goes to a second thread, if there is one and it has enough to do."""
        if self._beside is None or len(stacks) == 1 or batch * self._largest < _SIDE_BY_SIDE:
            return [work(*stack) for stack in stacks]
        second = self._beside.submit(work, *stacks[1])
        return [work(*stacks[0]), second.result()]

    def through(self, seen: np.ndarray, layers: list[Any]) -> list[np.ndarray]:
        tape = [seen]
        for layer in layers:
            tape.append(self._forward(tape[-1], *layer))
        return tape

    def back(
        self, tape: list[np.ndarray], slope: np.ndarray, layers: list[Any], inner: bool = False, learns: bool = True
    ) -> list[np.ndarray]:
        """The gradient of the input, if it is `inner`, and then of each weight and bias, if it `learns`."""
        found, slope = list[np.ndarray](), slope.copy()
        for depth in reversed(range(len(layers))):
            weight, _, kind = layers[depth]
            slope, *own = self._backward(tape[depth], tape[depth + 1], slope, weight, kind, inner or depth > 0, learns)
            found[:0] = own
        return [slope, *found]


def compiled_form(network: Network, second_thread: bool = False) -> Compiled | None:
    return Compiled(network, second_thread) if network.device.type == "cpu" and is_dense(network) else None


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, dense: Compiled, observations: torch.Tensor, *parameters: torch.Tensor) -> torch.Tensor:
        context.dense, (outputs, context.tapes) = dense, dense.forward(observations.numpy())
        return torch.from_numpy(outputs)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, None, *map(torch.from_numpy, context.dense.gradients(context.tapes, gradients[0].numpy()))


def quickest(network: Network, dense: Compiled | None = None) -> Callable[[torch.Tensor], torch.Tensor]:
    """The call of a network without critics, for a gradient that is not differentiated again."""
    if (own := dense or compiled_form(network)) is None:
        return network
    return lambda seen: _Differentiable.apply(own, seen, *own.parameters) if own.suits(len(seen)) else network(seen)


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
