"""Networks: trunks and a head, built from a description that is plain data."""

import itertools
import math
from collections.abc import Callable
from inspect import ismethod
from typing import Any, Literal

import torch
from torch import nn

from .code import is_built_in
from .critics import Critic
from .devices import Graphed, uses_bfloat16
from .features import Coding
from .layers import Layer
from .memory import Kind, Memory
from .normaliser import Normaliser, is_standardised
from .own_trunk import OwnTrunk
from .settings import Frozen, NetworkSettings, Precision
from .spaces import Observations, Spaces
from .tiled import TiledModule
from .trunks import Stem, build_trunk
from .world_model import ModelSettings, WorldModel

ILLEGAL = -1e9  # the logit of a masked action; -inf would make entropies and cross-entropies 0 × -inf
LOG_STD_RANGE = (-10, 2)  # of an `actor-q` head
MEMBERS = "improved", "opponent", "value", "rollout"
_MOST_CELL_MOVES = 16

Recall = Callable[[int, torch.Tensor], torch.Tensor]  # from a memory's number and its inputs to its outputs


class Architecture(Frozen):
    spaces: Spaces
    network: NetworkSettings
    head: Literal["q", "dueling", "actor-critic", "actor-q", "latent"]
    separate_value: bool = False  # the value has a trunk of its own
    normalise: bool = False  # observations are standardised by running statistics
    critics: int = 0  # of an `actor-q` head
    model: ModelSettings | None = None  # of a `latent` head
    memory: Kind | None = None  # a recurrent layer after each trunk
    memory_size: int = 0
    predicts: Literal["best", "drawn"] | None = None  # the values are of a fixed policy's best, or drawn, actions
    followed: "Architecture | None" = None  # that policy's, unless it is the uniform one
    rollout_weights: int = 0  # if set, the network is AlphaGo's supervised policy, and holds its other `MEMBERS`
    coding: Coding | None = None  # if set, there is no network, but a `Linear` on these features

    @property
    def state_size(self) -> int:
        """Of all that it remembers."""
        return self.memory_size * (1 + (self.memory == "lstm")) * (1 + self.separate_value)

    @property
    def member(self) -> "Architecture":
        return self.model_copy(update={"rollout_weights": 0})

    @property
    def cell_moves(self) -> int:
        """How many moves each cell of a board has, where their number suggests that they are counted cell by cell."""
        observations = self.spaces.observations
        if not (observations.planes and self.network.kind == "resnet" and self.network.trunk is None) or self.model:
            return 0
        each, others = divmod(self.spaces.actions.size, math.prod(observations.shape[1:]))
        return each if each <= _MOST_CELL_MOVES and others <= 2 else 0


def member_of(weight: str) -> str:
    return first if (first := weight.partition(".")[0]) in MEMBERS else "supervised"


def input_scales(spaces: Spaces, normalised: bool) -> list[float]:
    """What each block is multiplied by. It brings bytes to between 0 and 1, unless they are standardised."""
    observations = spaces.observations
    return [
        1.0
        if block.dtype != "uint8" or spaces.game or (normalised and is_standardised(block, observations))
        else 1 / block.peak
        for block in observations.blocks
    ]


def blocks_of(space: Observations, observations: torch.Tensor) -> list[torch.Tensor]:
    if not space.parts:
        return [observations]
    return [
        observations[:, span].view(getattr(torch, block.dtype)).unflatten(1, block.shape)
        for block, span in zip(space.blocks, space.spans, strict=True)
    ]


class Network(nn.Module):
    """Maps observations [batch, ...], as they are stored, to one float32 tensor [batch, outputs].

    A `q` or `dueling` head gives a value for each action, or each combination of choices. An `actor-critic` head gives
    logits (for continuous actions the means, then the log standard deviations) and, last, the observation's value,
    which lies in [-1, 1] for a game. An `actor-q` head gives the same, for actions before a tanh, and its value is that
    of its critics for the mean action. A network that `predicts` appends the followed policy's score for each action.
    A `latent` head gives the rows of its `WorldModel`, which also begin with logits and end with the value.
    Values times `value_scale` are in the environment's units.
    """

    value_scale: torch.Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.in_bfloat16 = False
        observations, actions = architecture.spaces.observations, architecture.spaces.actions
        self.normaliser = Normaliser(observations) if architecture.normalise else None
        scales = input_scales(architecture.spaces, architecture.normalise)
        self.trunk, self.features = build_trunk(architecture.network, observations, scales, architecture.cell_moves)
        self.memory = self.value_memory = self.value_trunk = None
        if kind := architecture.memory:
            self.memory = Memory(kind, self.features, architecture.memory_size)
            if architecture.separate_value:
                self.value_memory = Memory(kind, self.features, architecture.memory_size)
            self.features += architecture.memory_size  # the head also sees the trunk's own
        if architecture.separate_value:
            self.value_trunk, _ = build_trunk(architecture.network, observations, scales)
            self.value_head = nn.Linear(self.features, 1)
        if architecture.head == "actor-q":  # the critics' dense layers come after the action has joined
            bare = architecture.network.model_copy(update={"hidden": ()})
            self.value_encoder, inputs = build_trunk(bare, observations, scales)
            critics = (Critic(inputs + actions.size, architecture.network) for _ in range(architecture.critics))
            self.value_critics = nn.ModuleList(critics)
        has_value = architecture.head in ("dueling", "actor-critic") and not architecture.separate_value
        sizes = {"actor-critic": actions.size, "actor-q": 2 * actions.size}
        if architecture.model:
            self.model, sizes["latent"] = WorldModel(architecture.model, architecture.spaces), architecture.model.latent
        self.head = nn.Linear(self.features, sizes.get(architecture.head, math.prod(actions.choices)) + has_value)
        gaussian = architecture.head == "actor-critic" and not actions.discrete
        self.log_std = nn.Parameter(torch.zeros(actions.size)) if gaussian else None
        self.register_buffer("value_scale", torch.ones(()))
        self.followed: Any = None
        if followed := architecture.followed:
            self.followed = (TiledModule(followed) if followed.coding else Network(followed)).requires_grad_(False)
        if architecture.rollout_weights:
            self.improved, self.opponent, self.value = (Network(architecture.member) for _ in range(3))
            self.rollout = nn.Parameter(torch.zeros(architecture.rollout_weights))

    def member_parameters(self, member: str) -> list[nn.Parameter]:
        return [held for name, held in self.named_parameters() if member_of(name) == member]

    def member_weights(self, member: str) -> dict[str, torch.Tensor]:
        weights = self.state_dict().items()
        return {name.removeprefix(f"{member}."): held for name, held in weights if member_of(name) == member}

    def value_parameters(self) -> list[nn.Parameter]:
        """Those that only the value, or the critics, depend on."""
        return [held for name, held in self.named_parameters() if name.startswith("value_") and held.requires_grad]

    def policy_parameters(self) -> list[nn.Parameter]:
        """All the others."""
        return [held for name, held in self.named_parameters() if not name.startswith("value_") and held.requires_grad]

    @property
    def device(self) -> torch.device:
        return self.value_scale.device

    def place(self, device: torch.device, precision: Precision, learns: bool = True) -> "Network":
        """Moves the network. If the precision and the device allow it, convolutional trunks run in bfloat16.

        On a CPU that has it natively, so do the wide layers of an `actor-q` head.
        """
        settings = self.architecture.network
        for member in (self.improved, self.opponent, self.value) if self.architecture.rollout_weights else ():
            member.place(device, precision)
        if settings.trunk is not None:  # the user's code may count on float32 and on torch's usual layout
            self.in_bfloat16 = precision == "bfloat16"
            return self.to(device)
        self.in_bfloat16 = settings.kind in ("cnn", "resnet") and uses_bfloat16(device, precision)
        if self.architecture.head == "actor-q" and device.type == "cpu":
            for layer in (layer for layer in self.modules() if isinstance(layer, Layer)):
                layer.in_bfloat16 = precision != "float32" and uses_bfloat16(device, "auto")
        self.to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        for stem in (stem for stem in self.modules() if isinstance(stem, Stem) and learns and device.type == "cpu"):
            stem.lay_out_for_changes()
        return self

    def graphed(self, function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
        """`devices.Graphed`, unless sequences vary in shape, or the user's code may do what a graph cannot record.

        That is their trunk, or their subclass of the class that the function is a method of.
        """
        inherited = ismethod(function) and is_built_in(function) and not is_built_in(function.__self__)
        return (
            function if inherited or self.architecture.network.trunk or self.architecture.memory else Graphed(function)
        )

    def blocks_of(self, observations: torch.Tensor) -> list[torch.Tensor]:
        return blocks_of(self.architecture.spaces.observations, observations)

    def _normalised(self, blocks: list[torch.Tensor]) -> list[torch.Tensor]:
        return blocks if self.normaliser is None else self.normaliser(blocks)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.from_blocks(self.blocks_of(observations))

    def alone(self, observations: torch.Tensor) -> torch.Tensor:
        """Without asking its member for the value."""
        return self._outputs(self.blocks_of(observations), None)

    def from_blocks(self, blocks: list[torch.Tensor], recall: Recall | None = None) -> torch.Tensor:
        outputs = self._outputs(blocks, recall)
        if self.architecture.rollout_weights:
            return torch.cat([outputs[:, :-1], self.value.from_blocks(blocks)[:, -1:]], dim=1)
        return outputs

    def _outputs(self, blocks: list[torch.Tensor], recall: Recall | None) -> torch.Tensor:
        architecture, seen = self.architecture, self._normalised(blocks)
        features = [self.features_of(trunk, seen) for trunk in (self.trunk, self.value_trunk) if trunk is not None]
        if recall is not None:
            features = [torch.cat([held, recall(number, held)], dim=1) for number, held in enumerate(features)]
        outputs = self.from_features(features[0], features[1] if len(features) > 1 else None)
        if architecture.head == "actor-q":
            action = outputs[:, : architecture.spaces.actions.size].tanh()
            q = self._criticised(seen, action, None, fixed=False).amin(0)
            return torch.cat([outputs[:, :-1], q[:, None]], dim=1)
        if architecture.predicts:
            scores = torch.zeros_like(outputs) if self.followed is None else self.followed.eval().from_blocks(blocks)
            return torch.cat([outputs, scores[:, : outputs.shape[1]]], dim=1)
        return outputs

    def _memories(self, state: torch.Tensor) -> list[tuple[Memory, torch.Tensor]]:
        memories = [memory for memory in (self.memory, self.value_memory) if memory is not None]
        return list(zip(memories, state.chunk(len(memories), dim=1), strict=True))

    def step(self, blocks: list[torch.Tensor], state: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """A recurrent network's outputs, and its next state [batch, state_size]."""
        memories, states = self._memories(state), []

        def recall(number: int, features: torch.Tensor) -> torch.Tensor:
            output, after = memories[number][0].step(features, memories[number][1])
            states.append(after)
            return output

        return self.from_blocks(blocks, recall), torch.cat(states, dim=1)

    def unrolled(self, observations: torch.Tensor, state: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        """Outputs for sequences in a row. `real` [sequences, time] says how long each is, and `state` precedes it."""
        memories, places = self._memories(state), real.flatten().nonzero()[:, 0]

        def recall(number: int, features: torch.Tensor) -> torch.Tensor:
            padded = features.new_zeros(real.numel(), features.shape[1]).index_copy(0, places, features)
            memory, before = memories[number]
            return memory.train()(padded.unflatten(0, real.shape), before).flatten(0, 1).index_select(0, places)

        return self.from_blocks(self.blocks_of(observations), recall)

    def policy_of(self, observations: torch.Tensor) -> torch.Tensor:
        """The outputs but the last, without the work of a separate value."""
        outputs = self.head(self.features_of(self.trunk, self._normalised(self.blocks_of(observations))))
        return outputs if self.log_std is None else torch.cat([outputs, self.log_std.expand_as(outputs)], dim=1)

    def latent_of(self, observations: torch.Tensor) -> torch.Tensor:
        """The state that a `latent` head's model begins from."""
        return self.model.normalised(self.policy_of(observations))

    def value_of(self, observations: torch.Tensor) -> torch.Tensor:
        """[batch], of a separate value."""
        assert self.value_trunk is not None
        return self.value_head(self.features_of(self.value_trunk, self._normalised(self.blocks_of(observations))))[:, 0]

    def q_of(
        self, observations: torch.Tensor, action: torch.Tensor, critics: int | None = None, fixed: bool = False
    ) -> torch.Tensor:
        """[critics, batch], for actions between -1 and 1. `fixed` is for a gradient by the action alone."""
        return self._criticised(self._normalised(self.blocks_of(observations)), action, critics, fixed)

    def _criticised(
        self, seen: list[torch.Tensor], action: torch.Tensor, count: int | None, fixed: bool
    ) -> torch.Tensor:
        joined = torch.cat([self.features_of(self.value_encoder, seen), action], dim=1)
        return torch.stack([critic(joined, fixed) for critic in itertools.islice(self.value_critics, count)])

    def from_features(self, features: torch.Tensor, value_features: torch.Tensor | None) -> torch.Tensor:
        architecture = self.architecture
        if on_cells := features.shape[1] - self.features:
            features, scores = features.split([self.features, on_cells], dim=1)
            outputs = self.head(features) + nn.functional.pad(scores, (0, self.head.out_features - on_cells))
        else:
            outputs = self.head(features)
        if architecture.model:
            return self.model(self.model.normalised(outputs))
        if architecture.head == "actor-q":
            return nn.functional.pad(outputs, (0, 1))
        if value_features is not None:
            policy, value = outputs, self.value_head(value_features)
        elif architecture.head == "q" or not (
            architecture.head == "dueling" or architecture.spaces.game or self.log_std is not None
        ):
            return outputs
        else:
            policy, value = outputs.split([outputs.shape[1] - 1, 1], dim=1)
        if architecture.head == "dueling":
            return policy + (value - policy.mean(1, keepdim=True))
        spread = [] if self.log_std is None else [self.log_std.expand_as(policy)]
        return torch.cat([policy, *spread, value.tanh() if architecture.spaces.game else value], dim=1)

    def features_of(self, trunk: nn.Module, blocks: list[torch.Tensor]) -> torch.Tensor:
        seen = blocks[0] if len(blocks) == 1 else blocks
        if not self.in_bfloat16:
            return trunk(seen)
        with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False):
            return trunk(seen).float()

    @torch.no_grad()
    def initialise_orthogonally(self) -> None:
        """The start that policy gradients work best from: signals keep their size, and the policy is near uniform.

        A user's trunk keeps its own weights, which may be pretrained.
        """
        own = {inner for layer in self.modules() if isinstance(layer, OwnTrunk) for inner in layer.modules()}
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d) and layer not in own:
                is_head = layer is self.head or layer is getattr(self, "value_head", None)
                layer.weight.copy_(nn.init.orthogonal_(torch.empty(layer.weight.shape), 1 if is_head else math.sqrt(2)))
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
        self.head.weight[: self.architecture.spaces.actions.size] *= 0.01
