"""A policy as an RLlib `RLModule`. Its checkpoints name this module, so loading one needs offbook installed."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.columns import Columns
from ray.rllib.core.distribution.torch.torch_distribution import (
    TorchCategorical,
    TorchDiagGaussian,
    TorchMultiCategorical,
)
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule

from ..actors.exporting import Standalone
from ..actors.saved import SavedPolicy, trunk_code
from ..core.checkpoints import Checkpoint, replacing
from ..core.errors import UserError
from ..core.networks import ILLEGAL
from ..core.snapshots import Snapshot
from ..core.spaces import MASK_KEY, Actions, Array, flat_mask, pick


class OffbookModule(TorchRLModule, ValueFunctionAPI):
    """It takes the environment's own observations. `model_config` holds the snapshot, weights and all.

    Its `actions` are the best ones, as RLlib's connectors expect them: for a Box, with -1 and 1 as the bounds.
    """

    def setup(self) -> None:
        config: Any = self.model_config
        snapshot = Snapshot.decode(config["snapshot"])
        with (
            trunk_code(snapshot, Checkpoint(Path(config["checkpoint"]), config)) if "code" in config else nullcontext()
        ):
            self.policy = Standalone(SavedPolicy(snapshot)).requires_grad_()
        actions = self.policy.spaces.actions
        self.action_dist_cls: Any = TorchCategorical if actions.discrete else TorchDiagGaussian
        if actions.multiple and not self.policy.by_value:
            self.action_dist_cls = TorchMultiCategorical.get_partial_dist_cls(input_lens=list(actions.choices))

    def _outputs(self, batch: dict[str, Any]) -> tuple[torch.Tensor, ...]:
        known, observation = self.policy.spaces, batch[Columns.OBS]
        inputs = [pick(observation, part.path) for part in known.observations.leaves]
        if known.masked:
            inputs.append(observation[MASK_KEY] if known.mask_dtype else batch.get(MASK_KEY))
            if inputs[-1] is None:
                raise UserError(
                    f"The policy was trained with masks, so the batch needs the column '{MASK_KEY}'. Add "
                    "offbook.cluster.rllib.MasksFromEnv as an env-to-module connector."
                )
        return self.policy.outputs(tuple(map(torch.as_tensor, inputs)))

    def _forward(self, batch: dict[str, Any], **options: Any) -> dict[str, Any]:
        scores, actions = self._outputs(batch)[0], self.policy.spaces.actions
        chosen = self.policy.choose(scores)
        action = self.policy.to_env(chosen)
        if not actions.discrete:  # undoes what RLlib's `normalize_actions` will do
            _, _, low, high = actions.scaling
            if np.isfinite([low, high]).all() and actions.dtype in ("float32", "float64"):
                middle, half = (
                    torch.tensor(low / 2 + high / 2),
                    torch.tensor(np.where(high > low, high / 2 - low / 2, 1)),
                )
                action = ((action.reshape(len(action), -1) - middle) / half).to(action.dtype).reshape(action.shape)
            elif np.isfinite([low, high]).all():
                action = action - torch.tensor(low).to(action.dtype).reshape(actions.shape)
        return {Columns.ACTIONS: action, Columns.ACTION_DIST_INPUTS: scores.clamp(min=ILLEGAL)}

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> torch.Tensor:
        return self._outputs(batch)[1]


class MasksFromEnv(ConnectorV2):
    """Adds the masks that an environment gives in `info`, or through `action_masks()`, to the module's batch."""

    def __init__(self, env: Any = None, spaces: Any = None, device: Any = None) -> None:
        super().__init__()
        self._env = env

    def __call__(self, *, batch: dict[str, Any], episodes: list[Any], **options: Any) -> dict[str, Any]:
        for index, episode in enumerate(episodes):
            mask = episode.get_infos(-1).get(MASK_KEY)
            if mask is None:
                mask = self._env.unwrapped.envs[index % self._env.num_envs].get_wrapper_attr("action_masks")()
            self.add_batch_item(batch, MASK_KEY, flat_mask(mask).astype(bool), episode)
        return batch


def _observation_space(array: Array) -> spaces.Space:
    dtype: Any = np.dtype(array.given or array.dtype).type
    if array.categories and not array.shape:
        return spaces.Discrete(array.categories[0], start=array.starts[0])
    if array.categories:
        return spaces.MultiDiscrete(
            np.reshape(array.categories, array.shape), dtype, start=np.reshape(array.starts, array.shape)
        )
    if array.dtype == "uint8":
        return spaces.Box(0, array.peak, array.shape, dtype)
    limits = np.iinfo(dtype) if np.issubdtype(dtype, np.integer) else None
    return spaces.Box(limits.min if limits else -np.inf, limits.max if limits else np.inf, array.shape, dtype)


def _action_space(actions: Actions) -> spaces.Space:
    dtype: Any = np.dtype(actions.dtype).type
    low = np.reshape(actions.low, actions.shape).astype(dtype)
    if actions.kind == "Box":
        return spaces.Box(low, np.reshape(actions.high, actions.shape).astype(dtype), dtype=dtype)
    if actions.kind == "MultiDiscrete":
        return spaces.MultiDiscrete(np.reshape(actions.choices, actions.shape), dtype, start=low)
    return spaces.MultiBinary(actions.shape) if actions.multiple else spaces.Discrete(actions.size, start=int(low))


def export_rllib(policy: SavedPolicy, path: Path) -> None:
    known, observations = policy.spaces, policy.spaces.observations
    seen = observations.nest(
        [_observation_space(part.array) for part in observations.leaves], spaces.Dict, spaces.Tuple
    )
    if known.mask_dtype:
        seen[MASK_KEY] = spaces.Box(0, 1, (known.actions.size,), np.dtype(known.mask_dtype).type)
    config: dict[str, Any] = {"snapshot": policy.snapshot.encode()}
    if policy.snapshot.architecture.network.trunk and policy.checkpoint:
        config |= {name: policy.checkpoint.manifest[name] for name in ("code", "sources")}
        config["checkpoint"] = str(policy.checkpoint.path.resolve())
    module = OffbookModule(observation_space=seen, action_space=_action_space(known.actions), model_config=config)
    with replacing(path) as partial:
        module.save_to_path(partial.resolve())
