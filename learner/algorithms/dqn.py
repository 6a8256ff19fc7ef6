"""Deep Q-learning (Mnih and others, 2015), with the double, dueling, n-step and prioritised forms of Ape-X."""

import copy
import math
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from ...core.chunks import Chunk
from ...core.dense import quickest
from ...core.devices import to_device
from ...core.errors import UserError
from ...core.networks import Architecture, Network
from ...core.packing import load_weights
from ...core.plans import Plan
from ...core.settings import Fraction, LogSettings
from ...core.spaces import Spaces
from ..descent import LOSSES, Descent
from ..optimiser import Adam
from ..replay import rows_in_2_gb
from ..trajectories import ReplaySettings, Trajectories, is_unscaled, replay_plan
from . import Metrics

SMALLEST_ERROR = 1e-6  # so that every step keeps a chance of being replayed
MOST_COMBINATIONS = 4096
OPEN_ENDED_UPDATES = 100_000  # stands in for the budget in schedules, if the run has none


class Settings(ReplaySettings, LogSettings):
    NEEDS = ("outcomes", "rewards")
    LEAST_UPDATES = 8192
    FIXED = (*ReplaySettings.FIXED, *LogSettings.FIXED, "dueling", "prioritised", "priority_alpha", "policy")

    n_step: int = Field(3, ge=1, le=1000)
    target_every: PositiveInt = 48
    """Updates between copies to the target network"""
    broadcast: Literal["online", "target"] = "online"
    """Which network acts, and is the saved policy"""
    target: Literal["q-learning", "sarsa", "expected-sarsa", "monte-carlo"] = "q-learning"
    """What follows `n_step` rewards: the best action's value, the next action's, the policy's mean, or the rest"""
    policy: str | None = None
    """`uniform` or a run: actors follow it, and its values are learned. `expected-sarsa`, `mse` and no priorities are
    then the defaults"""
    conservative: NonNegativeFloat = 0.0
    """The weight of a penalty on the values of actions that were not taken. With `demonstrations` the default is 1,
    with `n_step=1` and no priorities"""
    double: bool = True
    """The online network chooses the next action, and the target network values it"""
    dueling: bool = True
    """Q is a value plus advantages"""
    loss: Literal["mse", "mae", "huber"] = "huber"
    """Between Q and its target"""
    prioritised: bool = True
    """Steps with a large error are replayed more"""
    priority_alpha: Fraction = 0.6
    """A priority is the absolute error to this power"""
    priority_beta: Fraction = 0.4
    """The importance weights' exponent. It rises to 1 over the budget"""
    epsilon_high: Fraction = 0.1
    """The top of a geometric ladder of epsilons, with a rung for each copy"""
    epsilon_low: Fraction = 0.01
    """Its bottom"""
    exploration: Fraction = 0.15
    """The share of the budget over which each epsilon comes down from 1 to its rung"""
    max_grad_norm: PositiveFloat | None = 10

    @model_validator(mode="before")
    @classmethod
    def _for_other_policies(cls, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("policy"):  # any other loss, or priorities, would lead to something else than the mean return
            given = {"target": "expected-sarsa", "loss": "mse", "prioritised": False} | given
        if given.get("demonstrations"):  # a longer target would be of the policy that made them
            given = {"conservative": float(not given.get("policy")), "n_step": 1, "prioritised": False} | given
        return given


def defaults(spaces: Spaces) -> dict[str, Any]:
    observations = spaces.observations
    if spaces.game:
        raise UserError("dqn needs a single-agent environment, and this is a board game. Use algorithm=alphazero.")
    if not spaces.actions.discrete:
        raise UserError("dqn needs Discrete actions, and this environment's are a Box. Use algorithm=ppo.")
    if spaces.actions.multiple and math.prod(spaces.actions.choices) > MOST_COMBINATIONS:
        raise UserError(
            f"dqn values each combination of choices, and these actions have more than {MOST_COMBINATIONS:,}. Use "
            "algorithm=ppo."
        )
    unscaled = is_unscaled(observations)
    if not observations.has_image:
        return {"network.hidden": [128, 128], "normalise_observations": unscaled}
    return {
        "network.kind": "cnn",
        "network.hidden": [512],
        "normalise_observations": unscaled,
        "batch_size": 32,
        "replay_capacity": rows_in_2_gb(observations),
        "learning_starts": 10_000,
        "target_every": 512,
        "broadcast_every": 64,
        "exploration": 0.1,
        "learning_rate": 1e-4,
        "adam_epsilon": 1.5e-4,
    }


def architecture(settings: Settings, spaces: Spaces) -> Architecture:
    head: Literal["dueling", "q"] = "dueling" if settings.dueling else "q"
    shape = Architecture(spaces=spaces, network=settings.network, head=head, normalise=settings.normalise_observations)
    return shape.model_copy(update={"predicts": "drawn"}) if settings.policy else shape


def plan(settings: Settings, spaces: Spaces) -> Plan:
    if settings.policy and (settings.target == "q-learning" or spaces.actions.multiple):
        raise UserError("To predict a policy's values takes Discrete actions, and a target other than q-learning.")
    return replay_plan(settings, spaces, settings.prefetch, offline=bool(settings.demonstrations))


class Algorithm:
    def __init__(self, settings: Settings, network: Network, optimiser: Adam, rng: np.random.Generator) -> None:
        self.settings, self.network, self.optimiser, self.rng = settings, network, optimiser, rng
        self.spaces = network.architecture.spaces
        self.target = copy.deepcopy(network).eval().requires_grad_(False)
        self.replay = Trajectories(self.spaces.observations, settings.replay_capacity, network.device)
        self._updates, self._actions = 0, math.prod(self.spaces.actions.choices)
        self._descend = Descent(self._loss, None if settings.conservative else settings.loss, network, optimiser)
        self._online, self._target = self._descend.outputs, quickest(self.target)
        self._steps = network.graphed(self._gradient_steps)

    def add(self, chunk: Chunk) -> None:
        self.replay.add(chunk, self._priority(chunk.columns.get("error", np.ones(len(chunk.columns["start"])))))

    def _priority(self, error: np.ndarray) -> np.ndarray:
        return (
            (error + SMALLEST_ERROR) ** self.settings.priority_alpha
            if self.settings.prioritised
            else np.ones(len(error))
        )

    def _schedule(self, progress: float | None) -> float:
        return min(1.0, self._updates / OPEN_ENDED_UPDATES) if progress is None else progress

    def update(self, progress: float | None) -> tuple[int, Metrics]:
        settings, replay, device = self.settings, self.replay, self.network.device
        if self._updates == 0 and replay.fill_normaliser(self.network.normaliser, self.rng):
            load_weights(self.target, self.network.state_dict())
        actions, span = self.spaces.actions, replay.capacity if settings.target == "monte-carlo" else settings.n_step
        drawn = replay.sample(settings.prefetch, settings.batch_size, span, settings.gamma, self.rng)
        beta = settings.priority_beta + (1 - settings.priority_beta) * self._schedule(progress)
        weight = (drawn.priority.min() / drawn.priority) ** beta
        next_action = [] if settings.target == "q-learning" else self._next_action(drawn.after[:, -1], progress)
        scalars = np.array([drawn.reward, drawn.discount, weight, *next_action], np.float32)
        batch = [actions.combination(replay.columns["action"][drawn.slot])[:, None], scalars]
        batch += [actions.legal_combinations(replay.columns["legal"][drawn.after[:, -1]])] if self.spaces.masked else []
        observations = replay.observations(drawn.before), replay.observations(drawn.after)
        error, q, loss = self._steps(*observations, *(to_device(array, device) for array in batch)).cpu().numpy()
        if settings.prioritised and np.isfinite(error).all():
            replay.set_priorities(drawn.slot, self._priority(np.abs(error)))
        self._updates += settings.prefetch
        if self._updates % settings.target_every < settings.prefetch:
            load_weights(self.target, self.network.state_dict())
        return settings.prefetch, {"loss": loss.mean(), "q": q.mean(), "annealed": self._annealed(progress)}

    def _gradient_steps(
        self,
        before: torch.Tensor,
        after: torch.Tensor,
        action: torch.Tensor,
        scalars: torch.Tensor,
        legal: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """One for each batch. Their targets come from one large pass, which is cheaper. Returns [errors, Q, losses]."""
        reward, discount, weights, *next_action = scalars
        targets = reward + discount * self._next_value(after, legal, *next_action)
        every = self._descend(self.settings.prefetch, before, action, targets, weights)
        q = every.gather(1, action).squeeze(1)
        return torch.stack([targets - q, q, weights * self._loss(every, action, targets).detach()])

    def _loss(self, every: torch.Tensor, action: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        """[batch], from the values of all actions."""
        q = every.gather(1, action).squeeze(1)
        loss = LOSSES[self.settings.loss](q, target, reduction="none")
        if conservative := self.settings.conservative:  # Kumar and others, 2020
            loss = loss + conservative * (every[:, : self._actions].logsumexp(1) - q)
        return loss

    def _next_action(self, slots: np.ndarray, progress: float | None) -> list[np.ndarray]:
        """The one that was taken, for SARSA, or else -1; and the target policy's epsilon."""
        settings, taken = self.settings, np.full(len(slots), -1)
        if settings.target == "sarsa":
            steps = self.replay.next_steps(slots)
            taken = np.where(steps < 0, -1, self.spaces.actions.combination(self.replay.columns["action"][steps]))
        ladder = np.geomspace(settings.epsilon_high + 1e-12, settings.epsilon_low + 1e-12, settings.envs)
        return [taken, np.full(len(slots), 1 + self._annealed(progress) * (ladder.mean() - 1))]

    @torch.no_grad()
    def _next_value(
        self, observation: torch.Tensor, legal: torch.Tensor | None, *next_action: torch.Tensor
    ) -> torch.Tensor:
        """The target network's value of the best legal action, which in double DQN the online network chooses.

        For the other targets it is that of the action taken next or, failing that, the policy's mean.
        """
        q, predicts = self._target(observation), self.network.architecture.predicts
        if predicts:
            q, chooser = q.chunk(2, dim=1)
        else:
            self.network.eval()
            chooser = self._online(observation) if self.settings.double else q
            self.network.train()
        if legal is not None:
            q, chooser = q.where(legal, 0), chooser.where(legal, -1e30)  # a last observation may allow nothing
        best = q.gather(1, chooser.argmax(1, keepdim=True)).squeeze(1)
        if not next_action:
            return best
        taken, epsilon = next_action
        if predicts:
            expected = (chooser.softmax(1) * q).sum(1) if predicts == "drawn" else best
        else:
            expected = best.lerp(q.sum(1) / (q.shape[1] if legal is None else legal.sum(1).clamp(min=1)), epsilon)
        return expected.where(taken < 0, q.gather(1, taken.long().clamp(min=0)[:, None]).squeeze(1))

    def _annealed(self, progress: float | None) -> float:
        exploration = self.settings.exploration
        return min(1.0, self._schedule(progress) / exploration) if exploration else float(self._updates > 0)

    def acting(self, progress: float | None) -> tuple[Network, dict[str, Any]]:
        settings = self.settings
        ladder = {"high": settings.epsilon_high, "low": settings.epsilon_low, "annealed": self._annealed(progress)}
        network = self.network if settings.broadcast == "online" else self.target
        if predicts := network.architecture.predicts:
            return network, {"kind": "following", "gamma": settings.gamma, "draws": predicts == "drawn"}
        return network, {"kind": "epsilon-greedy", "gamma": settings.gamma} | ladder

    def state(self) -> dict[str, Any]:
        return {
            "target": dict(self.target.state_dict()),
            "priorities": self.replay.priorities,
            "updates": self._updates,
        }

    def load(self, state: dict[str, Any]) -> None:
        load_weights(self.target, state["target"])
        self.replay.set_priorities(np.arange(len(state["priorities"])), state["priorities"])
        self._updates = state["updates"]
