"""A policy as one torch module from the environment's observations to its actions, and that as an ONNX file."""

import copy
import json
import warnings
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ..core import code
from ..core.checkpoints import replacing
from ..core.errors import UserError, extra, silenced
from ..core.spaces import MASK_KEY, Spaces
from .policies import EpsilonGreedy, Following, Squashed
from .saved import SavedPolicy

OPSET = 18
_OUTPUTS = "action", "value", "next_state"


class Standalone(nn.Module):
    """Takes a batch of each leaf of the observation, and then of masks if there are any. Gives actions and values.

    A recurrent policy takes its state last, and gives its next one last.
    """

    def __init__(self, policy: SavedPolicy) -> None:
        super().__init__()
        self.network: Any = copy.deepcopy(policy.network.network).cpu()
        self.spaces = policy.spaces
        self.rule, self.by_value = policy.rule, isinstance(policy.rule, EpsilonGreedy)
        self.state_size = policy.snapshot.architecture.state_size

    def outputs(self, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        """The scores, at minus infinity if illegal (for a Box: means and spreads), the value, and any next state."""
        space, actions = self.spaces.observations, self.spaces.actions
        held: list[list[torch.Tensor]] = [[] for _ in space.blocks]
        for part, slot, leaf in zip(space.leaves, space.slots, inputs, strict=False):
            held[slot.block].append(leaf.to(getattr(torch, part.array.dtype)).reshape(-1, part.array.elements))
        blocks = [
            torch.cat(leaves, 1).reshape(-1, *block.shape) for leaves, block in zip(held, space.blocks, strict=True)
        ]
        outputs, *state = (
            self.network.step(blocks, inputs[-1]) if self.state_size else [self.network.from_blocks(blocks)]
        )
        following = self.rule if isinstance(self.rule, Following) else None
        end = actions.size if actions.discrete else -1
        scores = outputs if self.by_value else outputs[:, actions.size :] if following else outputs[:, :end]
        if self.spaces.masked:
            legal = inputs[len(space.leaves)].reshape(-1, actions.size).float()
            if self.by_value and actions.multiple:
                legal = legal[:, torch.tensor(actions.combinations + actions.options[:, 0])].abs().amin(-1)
            scores = scores.where(legal != 0, -torch.inf)
        value = scores.amax(1) if self.by_value else outputs[:, -1]
        if following:
            q = outputs[:, : actions.size]
            value = (scores.softmax(1) * q).sum(1) if following.draws else q.gather(1, scores.argmax(1, True))[:, 0]
        return scores, value * self.network.value_scale, *state

    def choose(self, scores: torch.Tensor) -> torch.Tensor:
        """As `Policy.best` does."""
        actions = self.spaces.actions
        if not actions.discrete:
            return scores[:, : actions.size].tanh() if isinstance(self.rule, Squashed) else scores[:, : actions.size]
        if not actions.multiple:
            return scores.argmax(1)
        if self.by_value:
            return torch.tensor(actions.combinations)[scores.argmax(1)]
        return scores[:, torch.tensor(actions.options)].argmax(2)  # the first of equals, so never one that only fills

    def to_env(self, chosen: torch.Tensor) -> torch.Tensor:
        """As `Actions.to_env` does."""
        actions = self.spaces.actions
        if actions.discrete:
            scaled = chosen + torch.tensor(actions.low, dtype=torch.int64)
        else:
            centre, radius, low, high = map(torch.tensor, actions.scaling)
            scaled = torch.minimum(torch.maximum(centre + radius * chosen.double(), low), high)
            scaled = scaled if actions.dtype.startswith("float") else scaled.round()
        return scaled.to(getattr(torch, actions.dtype)).reshape(-1, *actions.shape)

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        scores, *rest = self.outputs(inputs)
        return self.to_env(self.choose(scores)), *rest


def example_inputs(spaces: Spaces, count: int, state_size: int = 0) -> dict[str, np.ndarray]:
    """A batch for each of `Standalone`'s inputs, by name, of the type that the environment gives."""
    inputs: dict[str, np.ndarray] = {}
    for part in spaces.observations.leaves:
        array, path = part.array, ".".join(map(str, part.path))
        name = path if part.path and isinstance(part.path[0], str) else f"observation.{path}".rstrip(".")
        while not name or name in (*inputs, *_OUTPUTS, MASK_KEY, "state"):
            name = f"observation.{name}"
        lowest = np.reshape(array.starts, array.shape) if array.categories else 0
        inputs[name] = np.full((count, *array.shape), lowest, array.given or array.dtype)
    if spaces.masked:
        inputs[MASK_KEY] = np.ones((count, spaces.actions.size), spaces.mask_dtype or bool)
    return inputs | ({"state": np.zeros((count, state_size), np.float32)} if state_size else {})


def export_onnx(policy: SavedPolicy, path: Path) -> str:
    """Returns the file's inputs and outputs, as text."""
    onnx, runtime = extra("onnx", "onnx"), extra("onnxruntime", "onnx")
    extra("onnxscript", "onnx")
    module = Standalone(policy).eval()
    inputs, outputs = example_inputs(policy.spaces, 2, module.state_size), _OUTPUTS[: 2 + bool(module.state_size)]
    batch = torch.export.Dim("batch")
    try:  # the exporter talks at length, about libraries that have no part in this
        with silenced(), warnings.catch_warnings(action="ignore"), redirect_stdout(StringIO()):
            program = torch.onnx.export(
                module,
                tuple(map(torch.from_numpy, inputs.values())),
                dynamic_shapes=(tuple({0: batch} for _ in inputs),),
                opset_version=OPSET,
                verbose=False,
            )
        assert program is not None
        graph, names = program.model.graph, (*inputs, *outputs)
        for value in (*graph.initializers.values(), *(value for node in graph.all_nodes() for value in node.outputs)):
            if value.name in names:  # the user's keys may be torch's names too, as `view` and `linear` are
                value.name = f"offbook/{value.name}"
        for value, name in zip((*graph.inputs, *graph.outputs), names, strict=True):
            value.name = name
        model = program.model_proto
        for holder in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.initializer):
            del holder.metadata_props[:]  # stack traces, with the paths of this machine
        onnx.helper.set_model_props(
            model, {"offbook.spaces": json.dumps(policy.spaces.model_dump(exclude_defaults=True))}
        )
        data = model.SerializeToString()
        session = runtime.InferenceSession(data, providers=["CPUExecutionProvider"])
        trial = example_inputs(policy.spaces, 3, module.state_size)  # another batch size shows one that was built in
        answers = session.run(None, trial)
    except Exception as error:
        cause = code.explain(error.__cause__ or error)
        raise UserError(f"The network cannot be written as ONNX: {cause:.600}") from error
    if not np.allclose(answers[1], module(*map(torch.from_numpy, trial.values()))[1], rtol=1e-2, atol=1e-3):
        raise UserError("The ONNX form of the network answers differently. Does its trunk draw random numbers?")
    with replacing(path) as partial:
        partial.write_bytes(data)
    results = dict(zip(outputs, answers, strict=True))
    return "\n".join(
        f"{role:<7} {name}: {array.dtype} [{', '.join(map(str, ('batch', *array.shape[1:])))}]"
        for role, arrays in (("input", trial), ("output", results))
        for name, array in arrays.items()
    )
