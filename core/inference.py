"""A network that only acts: NumPy in, NumPy out, always in evaluation mode, in the fastest form for its device."""

import copy
from typing import Any, cast

import numpy as np
import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval

from .dense import Compiled, Dense, is_dense
from .devices import CPU, one_thread, to_device, uses_bfloat16
from .fused_tower import FusedTower
from .layers import Layer
from .networks import Architecture, Network
from .packing import load_weights
from .settings import Precision
from .trunks import Normed, Stem
from .winograd import LARGEST_SIDE

_FEW_FRAMES = 32
_WIDE = 256  # actions, past which a search works out only the legal ones' logits


class Inference:
    def __init__(
        self, architecture: Architecture, device: torch.device = CPU, precision: Precision = "auto", copies: int = 1
    ) -> None:
        """`copies` is the size of the batches that it will be given again and again."""
        with torch.random.fork_rng(devices=[]):  # the initial weights are never used: leave the caller's stream alone
            self.network = Network(architecture).place(device, precision, learns=False).eval().requires_grad_(False)
        self._device, self.state_size = device, architecture.state_size
        self._forward: Any = self.network.graphed(self.network) if device.type == "cuda" else self.network
        self._model_step = self.network.graphed(self.network.model.step) if architecture.model else None
        self._precision, self._members, self._loaded = precision, dict[str, Inference](), set[str]()
        self._dense: Dense | None = None
        self._compiled: Compiled | None = None
        self._copies = copies
        self.wide_head: tuple[np.ndarray, np.ndarray] | None = None  # a game's weight and bias, to apply to `features`
        plain = architecture.spaces.game and not (
            architecture.cell_moves or architecture.separate_value or architecture.model
        )
        if plain and device.type == "cpu" and not architecture.normalise and architecture.spaces.actions.size > _WIDE:
            self.wide_head = self.network.head.weight.numpy(), self.network.head.bias.numpy()

    def load(self, weights: dict[str, Any]) -> None:
        if self._dense is not None:
            return self._dense.load(weights)
        load_weights(self.network, weights)
        if self.network.architecture.rollout_weights:
            self._loaded.clear()
        elif self._device.type == "cpu" and is_dense(self.network):
            self._dense = Dense(self.network)
            if 2 * self._copies > self._dense.largest_batch + 1:
                self._compiled = Compiled(self.network)
        elif self._device.type == "cpu" and any(isinstance(layer, Normed) for layer in self.network.modules()):
            self._forward = _streamlined(self.network)
        elif self._device.type == "cpu" and self.network.in_bfloat16 and not self.network.architecture.network.trunk:
            self._round_weights()
        if self._device.type == "cpu" and self._copies > 1 and self._forward is self.network:
            for trunk in filter(None, (self.network.trunk, self.network.value_trunk)):
                self._settle(list(trunk))

    def _settle(self, layers: list[nn.Module]) -> None:
        """What an actor on stacked frames need not work out again at each step. It cannot be copied afterwards."""
        if isinstance(layers[0], Stem):
            layers[0].settle()
            for layer in (layer for layer in layers if isinstance(layer, Layer)):
                layer.settle(self._copies)

    def _round_weights(self) -> None:
        """For good: autocast would do it again at every call, which takes as long as a small batch does."""
        for layer in self.network.trunk.modules():
            if isinstance(layer, Layer):
                layer.bfloat16()

    def member(self, name: str) -> "Inference":
        """One of AlphaGo's networks, which is readied when it is first asked for."""
        if name not in self._members:
            self._members[name] = Inference(self.network.architecture.member, self._device, self._precision)
        if name not in self._loaded:
            self._members[name].load(self.network.member_weights(name))
            self._loaded.add(name)
        return self._members[name]

    def __call__(self, observations: np.ndarray, value: bool = True) -> np.ndarray:
        """[batch, ...] to the network's outputs, [batch, outputs]. Without `value`, a value's trunk may be left out."""
        criticised = value and self.network.architecture.head == "actor-q"
        if self._compiled and self._compiled.suits(len(observations)) and not criticised:
            return self._compiled.forward(observations, value)[0]
        if self._dense is not None and len(observations) <= self._dense.largest_batch and not criticised:
            return self._dense(observations, value)
        architecture = self.network.architecture
        # A second thread would spin on after the call, on the core that the emulator's needs.
        beside_emulator = architecture.spaces.observations.stacked and len(observations) <= _FEW_FRAMES
        if beside_emulator or (self._model_step and architecture.network.kind == "mlp"):
            with one_thread():
                return self._run(self._forward, observations)
        return self._run(self._forward, observations)

    def imagine(self, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """From a `latent` head's outputs, to those after an action."""
        return self._run(self._model_step, rows, actions)

    def _run(self, function: Any, *arrays: np.ndarray) -> np.ndarray:
        count = len(arrays[0])
        if self._device.type == "cuda":  # a graph has one shape, so batches are rounded up to a few sizes
            arrays = tuple(np.resize(array, (1 << (count - 1).bit_length(), *array.shape[1:])) for array in arrays)
        with torch.inference_mode(self._device.type == "cpu"):  # a CUDA graph's state must not be made in it
            return function(*(to_device(array, self._device) for array in arrays)).cpu().numpy()[:count]

    def step(
        self, observations: np.ndarray, state: np.ndarray | None, value: bool = True
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The same, with a recurrent network's state [batch, state_size] before and after. Any other's is None."""
        if state is None:
            return self(observations, value), None
        with torch.inference_mode():
            blocks = self.network.blocks_of(to_device(observations, self._device))
            outputs, after = self.network.step(blocks, to_device(state, self._device))
        return outputs.cpu().numpy(), after.cpu().numpy()

    def features(self, observations: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            return self._forward.features_of(self._forward.trunk, [to_device(observations, CPU)]).contiguous().numpy()


def _streamlined(network: Network) -> Network:
    """A copy with its batch norms folded away, and the quickest form of a residual tower."""
    network = copy.deepcopy(network)
    for parent in list(network.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, Normed):
                fuse: Any = fuse_conv_bn_eval if isinstance(child[0], nn.Conv2d) else fuse_linear_bn_eval
                setattr(parent, name, fuse(*child))
    if network.architecture.network.kind == "resnet" and not network.architecture.spaces.observations.parts:
        _, rows, columns = network.architecture.spaces.observations.image_shape or ()
        tower, squeeze = cast(Any, network.trunk)[1:3]
        if network.in_bfloat16 and uses_bfloat16(CPU, "auto"):
            network.trunk[1] = FusedTower([*tower.layers, squeeze], rows, columns)
            del network.trunk[2:4]
            network.in_bfloat16 = False
        elif max(rows, columns) + 2 <= LARGEST_SIDE:
            from .board_tower import BoardTower  # imports Numba, which other policies can do without

            network.trunk[1] = BoardTower(tower.layers, rows, columns)
            network.in_bfloat16 = False
    return network
