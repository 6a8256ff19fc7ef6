"""A trained policy, for use in another program."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import kept_code
from ..core.checkpoints import POLICY, Checkpoint, find_checkpoint
from ..core.code import short
from ..core.devices import choose_device
from ..core.errors import UserError
from ..core.inference import Inference
from ..core.linear import Linear
from ..core.plans import Assignment
from ..core.snapshots import Snapshot
from ..core.spaces import MASK_KEY, Observations, Part, describe_path, flat_mask, pick
from .policies import EpsilonGreedy, Following, Policy, make_policy

if TYPE_CHECKING:
    from ..envs.games import Game
    from .agents import Agent, Analysis

SIMULATIONS = 600


class SavedPolicy:
    """Takes one observation or a batch. Actions and values are in the environment's own units.

    `legal` has a truth value for each action. A batch of Dicts or Tuples has a batch in each part, as Gymnasium's
    vector environments give it; a list of Dicts will do as well.
    """

    def __init__(self, snapshot: Snapshot, device: str = "cpu", checkpoint: Checkpoint | None = None) -> None:
        self.snapshot, self.checkpoint = snapshot, checkpoint
        self.spaces = snapshot.architecture.spaces
        # In bfloat16 an answer could depend on the processor, and on what else is in the batch.
        architecture, place = snapshot.architecture, choose_device(device)
        self.network = Linear(architecture) if architecture.coding else Inference(architecture, place, "float32")
        self.network.load(snapshot.weights)
        self.rule = self._new_rule()
        self._state_size = architecture.state_size
        self.value_scale = float(snapshot.weights.get("value_scale", 1))
        self.draws = bool(snapshot.policy.get("draws"))  # it is random by nature, and is evaluated as that

    def _new_rule(self) -> Policy:
        return make_policy(self.snapshot.policy, self.spaces.actions, self.network)

    def act(self, observation: Any, legal: Any = None, rng: np.random.Generator | None = None) -> Any:
        """The action that the policy rates highest or, given a generator, one drawn from a policy that is random."""
        if self._state_size:
            raise UserError("This policy has a memory. Use: action, state = policy.step(observation, state).")
        return self.step(observation, None, legal, rng)[0]

    def step(
        self, observation: Any, state: Any = None, legal: Any = None, rng: np.random.Generator | None = None
    ) -> tuple[Any, np.ndarray | None]:
        """The action, as `act` gives it, and a recurrent policy's next state. An episode begins with None, or zeros."""
        if not isinstance(rng, np.random.Generator | None):
            raise UserError("`rng` must be a NumPy generator, such as np.random.default_rng(0).")
        stored, legal, single = self._read(observation, legal, needs_mask=True)
        actions, state = self.act_on_stored(stored, legal, rng, state)
        if not single:
            return actions, state
        action = int(actions[0]) if self.spaces.actions.kind == "Discrete" else actions[0]
        return action, None if state is None else state[0]

    def value(self, observation: Any, legal: Any = None, state: Any = None) -> Any:
        """The discounted return that the policy expects from here. `state` is what `step` would be given."""
        by_value = isinstance(self.rule, EpsilonGreedy | Following)
        stored, legal, single = self._read(observation, legal, needs_mask=by_value)
        values = self.rule.value(self._outputs(stored, state, value=True)[0], legal) * self.value_scale
        return float(values[0]) if single else values

    def _outputs(self, stored: np.ndarray, state: Any, value: bool) -> tuple[np.ndarray, np.ndarray | None]:
        if not (self._state_size and isinstance(self.network, Inference)):
            return self.network(stored, value), None
        shape = len(stored), self._state_size
        state = np.zeros(shape, np.float32) if state is None else np.asarray(state, np.float32)
        if state.size != shape[0] * shape[1]:
            raise UserError(f"`state` must be None, or have a row for each observation: {shape}, not {state.shape}.")
        return self.network.step(stored, state.reshape(shape))

    def move(self, moves: str | Sequence[str | int] = (), simulations: int = SIMULATIONS, state: Any = None) -> int:
        """A board game's agent's move, as its number. See `analyze`."""
        return self.analyze(moves, simulations, state).move

    def analyze(
        self, moves: str | Sequence[str | int] = (), simulations: int = SIMULATIONS, state: Any = None
    ) -> "Analysis":
        """Searches the position after `moves`, which are names or numbers, or else a `state` as the game has it."""
        return next(self.agent.analyze(self.agent.position(moves, state), simulations))

    def observe(self, moves: str | Sequence[str | int] = (), state: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """A game's position as `act` and an exported network take it: the observation, and the legal moves."""
        states = self.agent.position(moves, state)
        return self.agent.game.observe(states)[0], self.agent.game.legal(states)[0]

    @cached_property
    def agent(self) -> "Agent":
        """A search needs the rules, so this imports the run's copy of a user's game."""
        from ..envs.games import game_spaces, make_game

        environment = self.snapshot.environment
        if not self.spaces.game:
            raise UserError(
                f"Only a board game has positions to search, and this run is of {short(environment.env)}. Use `eval`."
            )
        with kept_code.of_checkpoint(self.checkpoint).active() if self.checkpoint else nullcontext():
            game = make_game(environment)
        if (spaces := game_spaces(game)) != self.spaces:
            raise UserError(f"The game is not the one that the policy learned: {spaces.difference(self.spaces)}.")
        return self.agent_in(game)

    def agent_in(self, game: "Game", changes: dict[str, Any] | None = None) -> "Agent":
        from .agents import Agent  # imports Numba

        assert isinstance(self.network, Inference)
        return Agent(game, self.network, self.snapshot.policy, changes)

    def act_on_stored(
        self, stored: np.ndarray, legal: np.ndarray | None, rng: np.random.Generator | None, state: Any = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """`step`, for a batch as `envs.batch` gives it."""
        if rng is not None and not isinstance(self.rule, EpsilonGreedy):
            return self.explore(stored, legal, rng, state)
        outputs, state = self._outputs(stored, state, value=False)
        return self.spaces.actions.to_env(self.rule.best(outputs, legal)), state

    def explore(
        self, stored: np.ndarray, legal: np.ndarray | None, rng: np.random.Generator, state: Any = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The same, as the run's actors would act: DQN's policy too is then random."""
        outputs, state = self._outputs(stored, state, value=False)
        everyone = Assignment(0, 0, range(len(outputs)), len(outputs))
        return self.spaces.actions.to_env(self._new_rule().explore(outputs, legal, everyone, rng)), state

    def _read(self, observation: Any, legal: Any, needs_mask: bool) -> tuple[np.ndarray, np.ndarray | None, bool]:
        stored, single = stored_observations(self.spaces.observations, observation)
        if legal is None and self.spaces.mask_dtype:
            legal = _pick(observation, (MASK_KEY,), _is_listed(self.spaces.observations, observation))
        if legal is None and needs_mask and self.spaces.masked:
            raise UserError("The policy was trained with masks, so it needs `legal`: act(observation, mask).")
        return stored, None if legal is None else self._mask(legal, len(stored)), single

    def _mask(self, legal: Any, count: int) -> np.ndarray:
        actions = self.spaces.actions
        if not actions.discrete:
            raise UserError("`legal` does not apply to Box actions.")
        if actions.multiple and isinstance(legal, tuple) and np.ndim(legal[0]) == 2:
            legal = np.concatenate(legal, axis=1)  # a batch for each element
        mask = np.asarray(flat_mask(legal) if actions.multiple else legal, bool)
        if mask.size != count * actions.size or not actions.playable(mask := mask.reshape(count, -1)).all():
            raise UserError(f"`legal` needs {actions.size} entries for each observation, and must allow an action.")
        return mask


def _is_listed(space: Observations, observation: Any) -> bool:
    """Whether it is a list of Dicts."""
    listed = isinstance(observation, list) and isinstance(next(iter(observation), None), Mapping)
    return listed and bool(space.parts) and isinstance(space.parts[0].path[0], str)


def stored_observations(space: Observations, observation: Any) -> tuple[np.ndarray, bool]:
    """A batch as networks take it, from what a program gives, and whether that was a single observation."""
    listed = _is_listed(space, observation)
    leaves = [_leaf(observation, part, listed) for part in space.leaves]
    lead = leaves[0].shape[: leaves[0].ndim - len(space.leaves[0].array.shape)][:1]
    for part, leaf in zip(space.leaves, leaves, strict=True):
        if leaf.shape != lead + part.array.shape or lead == (0,):
            wanted = f"{describe_path(part.path)} of shape {part.array.shape}"
            raise UserError(f"The policy takes {wanted}, or a batch, not {leaf.shape}.")
    if space.parts:
        stored = np.zeros((*(lead or (1,)), *space.shape), space.dtype)
        blocks = space.split(stored)
        for view, leaf in zip(space.leaves_of(blocks), leaves, strict=True):
            view[...] = leaf
    else:
        blocks = [stored := np.ascontiguousarray(leaves[0] if lead else leaves[0][None])]
    for block, values in zip(space.blocks, blocks, strict=True):
        if (impossible := block.impossible(values)) is not None:
            fault = f"{values[impossible][0]}, which is outside its space" if block.categories else "NaN or infinity"
            raise UserError(f"The observation holds {fault}.")
    return stored, not lead


def _hint(observation: Any) -> str:
    from_reset = isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict)
    return " Was it given all that reset() returns, (observation, info)?" * from_reset


def _pick(observation: Any, path: tuple[str | int, ...], listed: bool) -> Any:
    try:
        return [pick(one, path) for one in observation] if listed else pick(observation, path)
    except (LookupError, TypeError):
        raise UserError(f"The policy needs {describe_path(path)}, which is missing.{_hint(observation)}") from None


def _leaf(observation: Any, part: Part, listed: bool) -> np.ndarray:
    dtype = part.array.dtype
    try:
        given = np.asarray(_pick(observation, part.path, listed))
        leaf = given.astype(dtype, copy=False)
        if not given.ndim and part.array.elements == 1:  # as training allows
            leaf, given = leaf.reshape(part.array.shape), given.reshape(part.array.shape)
    except (ValueError, TypeError):
        raise UserError(
            f"The policy needs an array of numbers as {describe_path(part.path)}.{_hint(observation)}"
        ) from None
    if dtype != "float32" and leaf is not given and (leaf != given).any():
        whole = "whole numbers" if part.array.categories else f"whole numbers from 0 to {part.array.peak}"
        raise UserError(f"The policy needs {whole} as {describe_path(part.path)}, as the environment gives them.")
    return leaf


def trunk_code(snapshot: Snapshot, checkpoint: Checkpoint) -> AbstractContextManager[None]:
    """Meanwhile a user's trunk or features come from the run's copy: the weights would mean nothing to edited ones."""
    coding = snapshot.architecture.coding
    trunk = coding.function if coding else snapshot.architecture.network.trunk
    return kept_code.for_trunk(checkpoint, trunk).active() if trunk else nullcontext()


def load_policy(run: str | os.PathLike[str], device: str = "cpu") -> SavedPolicy:
    """The policy in a run's newest checkpoint, in RUN/best, or in the checkpoint folder given.

    It runs no code from the run, unless the run has a `network.trunk`, or `features` of real numbers, of its own.
    """
    checkpoint = find_checkpoint(run)
    snapshot = Snapshot.decode(checkpoint.read(POLICY))
    with trunk_code(snapshot, checkpoint):
        return SavedPolicy(snapshot, device, checkpoint)
