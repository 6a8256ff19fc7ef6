"""Advantage actor-critic (Mnih and others, 2016), also for the average reward and with the all-action gradient."""

from typing import Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from ...core.errors import UserError
from ...core.networks import Network
from ...core.packing import load_weights
from ...core.plans import Plan
from ...core.settings import Copies, Fraction
from ...core.spaces import Spaces
from .. import on_policy
from ..on_policy import OnPolicySettings, PolicyGradient, Steps, explained_variance, split, total_loss
from ..optimiser import Adam
from . import Metrics

defaults, architecture = on_policy.defaults, on_policy.architecture


class Settings(OnPolicySettings):
    FIXED = (*OnPolicySettings.FIXED, "objective", "all_actions")

    rollout: Copies = 8
    gae_lambda: Fraction = 1.0
    """1 is the n-step return, to the end of the rollout. 0 is the one-step actor-critic"""
    objective: Literal["discounted", "average"] = "discounted"
    """`average` is the reward for each step, in a continuing task. It ignores `gamma`, and an ending is just a step"""
    average_step_size: float = Field(0.1, gt=0, le=1)
    """How far each batch moves the estimate of that average. It decays with the learning rate"""
    all_actions: bool = False
    """The gradient sums over all actions, by a learned Q, in the place of the one that was taken"""
    entropy_weight: NonNegativeFloat = 0.003
    learning_rate: PositiveFloat = 2e-3


def plan(settings: Settings, spaces: Spaces) -> Plan:
    if settings.all_actions and spaces.actions.kind != "Discrete":
        raise UserError(f"all_actions needs Discrete actions to sum over, and these are {spaces.actions.kind}.")
    return Plan(settings.envs, settings.rollout, ahead=1, on_policy=True)


class Algorithm(PolicyGradient[Settings]):
    def __init__(self, settings: Settings, network: Network, optimiser: Adam, rng: np.random.Generator) -> None:
        super().__init__(settings, network, optimiser, rng)
        self.average = 0.0  # reward, in the environment's units
        self.q: Network | None = None
        if settings.all_actions:  # it learns Q less the critic's value, which leaves the gradient as it is
            shape = network.architecture.model_copy(update={"head": "q", "separate_value": False})
            self.q = Network(shape).place(network.device, settings.precision).eval()
            self.q.initialise_orthogonally()
            self.q.normaliser, self._q_optimiser = network.normaliser, Adam(self.q, settings)

    def update(self, progress: float | None) -> tuple[int, Metrics]:
        settings, steps = self.settings, self.take()
        advantage, target = self._differential(steps) if settings.objective == "average" else self._discounted(steps)
        observations, action = steps.observations(), steps.tensor(steps["action"])
        policy, value = split(self.outputs(observations))
        policy = self.distribution.of(policy, steps.legal)
        if self.q is None:
            policy_loss = -(self.distribution.log_prob(policy, action) * steps.tensor(advantage)).mean()
        else:  # ∇ Σ π(a) Q(a)
            q = self.q(observations)
            policy_loss = -(policy.exp() * q.detach()).sum() / len(steps)
            self._q_optimiser.follow_schedule(progress)
            self._q_optimiser.minimise((q.gather(1, action[:, None])[:, 0] - steps.tensor(advantage)).square().mean())
        loss, metrics = total_loss(
            settings, policy_loss, self.distribution.entropy(policy), value, steps.tensor(target)
        )
        self.optimiser.minimise(loss)
        steps.update_normaliser()
        metrics["explained_variance"] = explained_variance(advantage, target)
        return 1, metrics | ({"average_reward": self.average} if settings.objective == "average" else {})

    def _discounted(self, steps: Steps) -> tuple[np.ndarray, np.ndarray]:
        discount = steps.discounts(self.settings.gamma)
        return steps.advantages(self.scale.rewards(steps, discount), discount, self.settings.gae_lambda)

    def _differential(self, steps: Steps) -> tuple[np.ndarray, np.ndarray]:
        """δ = reward - average + v(s') - v(s), whose mean moves the average (Sutton and Barto, 13.6)."""
        settings, undiscounted = self.settings, np.ones(len(steps))
        reward = self.scale.rewards(steps, undiscounted) - self.average / self.scale.size
        step_size = settings.average_step_size * self.optimiser.learning_rate / settings.learning_rate
        self.average += step_size * self.scale.size * float(np.mean(reward + steps["next_value"] - steps["value"]))
        return steps.advantages(reward, undiscounted, settings.gae_lambda)

    def state(self) -> dict[str, Any]:
        q = {} if self.q is None else {"q": dict(self.q.state_dict()), "optimiser": self._q_optimiser.state()}
        return super().state() | {"average": self.average} | q

    def load(self, state: dict[str, Any]) -> None:
        super().load(state)
        self.average = state["average"]
        if self.q is not None:
            load_weights(self.q, state["q"])
            self._q_optimiser.load(state["optimiser"])
