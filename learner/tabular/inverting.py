"""The inverse methods as runs. The policy is the optimal one for the reward that has been recovered."""

from typing import Any

import numpy as np

from ...core.errors import UserError
from ..rewards.models import TableReward
from . import chains, exact, inverse
from .setups import Setup
from .training import Training, logits_of

_ITERATIONS = 100  # between looks at the clock


def expert_of(setup: Setup) -> inverse.Expert:
    model, settings = setup.problem.model, setup.settings
    inverse.discount(model, settings.gamma)
    if (settings.demonstrations is None) == (setup.target is None):
        either = "a policy" if "demonstrations" in settings.unused else "demonstrations=PATH or a policy, and not both"
        raise UserError(f"{setup.algorithm} needs {either}: policy=RUN, file.py:function or a list.")
    if settings.demonstrations is None:
        return inverse.Expert.of_policy(model, setup.target, settings.gamma)
    from ..rewards.demonstrations import read_log  # imports Arrow

    log = read_log(settings.demonstrations, setup.problem.spaces, ("outcomes", "endings"))
    steps = np.stack([log.steps[name].reshape(-1) for name in ("before", "action", "after")])
    return inverse.Expert.of_steps(model, steps, log.first, settings.gamma)


class Inverting(Training):
    """An update is an iteration of the fit, which counts a step for each state."""

    def __init__(self, setup: Setup, copies: int) -> None:
        super().__init__(setup, copies)
        self._model, settings, self._fit = setup.problem.model, setup.settings, None
        self._found = inverse.Recovered(np.zeros(self._model.states), self._model.legal.argmax(1))
        if setup.algorithm == "maxent-irl":
            shape = setup.matrix, settings.hidden, settings.seed
            self._fit = inverse.CausalEntropy(self._model, expert_of(setup), settings.gamma, *shape)

    def _work(self, steps: float, until: float) -> None:
        setup, settings, fit = self.setup, self.setup.settings, self._fit
        if fit is None:
            self._found = inverse.lp_irl(self._model, setup.target, settings.gamma, setup.matrix, settings.penalty)
            self.tally.updates, self.converged = 1, True
        else:
            fit.improve(_ITERATIONS)
            self._found, self.tally.updates, self.converged = fit.result(), fit.iterations, fit.converged
        self.tally.env_steps = self.tally.updates * self._model.states

    @property
    def reward(self) -> TableReward:
        return TableReward(self.setup.problem.spaces, self._found.reward, self.setup.settings.gamma)

    def _metrics(self) -> dict[str, Any]:
        _, _, own, theirs = self._found
        return {} if own is None else {"visit_error": float(np.abs(own - theirs).max())}

    def _saved(self) -> tuple[np.ndarray, dict[str, Any]]:
        model, (reward, policy, *_) = self._model, self._found
        values = exact.evaluate_policy(model.paying(reward[model.next_state]), policy, self.setup.settings.gamma)
        table = chains.policy_table(policy, model.legal)
        return np.column_stack([logits_of(table), values]), {"kind": "categorical", "draws": False}

    def state(self) -> dict[str, Any]:
        return super().state() | {"weights": self._fit and self._fit.weights}

    def load(self, state: dict[str, Any]) -> None:
        super().load(state)
        if self._fit is not None:
            self._fit.weights, self._fit.iterations = state["weights"], self.tally.updates
            self._found = self._fit.result()
        elif self.tally.updates:
            self._work(0, 0)
