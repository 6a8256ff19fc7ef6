"""These methods as a run needs them: a stretch of work at a time, metrics, a state to save, and a policy."""

import copy
import dataclasses
import math
import time
import zlib
from functools import cached_property
from typing import Any

import numpy as np

from ...actors.saved import SavedPolicy
from ...core.errors import UserError
from ...core.networks import ILLEGAL, Architecture
from ...core.settings import NetworkSettings
from ...core.snapshots import Snapshot
from ..rewards import Reward
from ..tally import GROWTH, RECENT_EPISODES, Tally
from . import chains, exact
from .learners import NEVER, Learner
from .oracle import Oracle
from .paid import PaidProblem
from .results import Learned
from .setups import Setup

_JUDGING = 0.2  # the share of a run's time, beyond a second, that exact values in its metrics may take
_MOST_RECENT = 10_000  # episodes
_LEAST_STEPS = 100  # in the first stretch


def architecture_of(setup: Setup) -> tuple[Architecture, dict[str, tuple[int, ...]]]:
    """With its weights' shapes. Where it can, it has a table in the place of the user's code."""
    coding, size = setup.coding, setup.size
    of_given = setup.predicts and (setup.action_values or isinstance(setup.target, np.ndarray))
    if setup.table is not None and (coding.function or setup.method.inverse or of_given):
        coding, size = setup.table, math.prod(setup.table.counts)
    by_value = setup.action_values and not setup.predicts
    outputs = setup.actions if by_value else 1 + setup.actions * (1 + (setup.method.kind == "DPG"))
    architecture = Architecture(
        spaces=setup.problem.spaces, network=NetworkSettings(), head="q" if by_value else "actor-critic", coding=coding
    )
    return architecture, {"weights": (size, outputs), "bias": (outputs,)}


def logits_of(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities, out=np.full(probabilities.shape, ILLEGAL), where=probabilities > 0)


class Training:
    """What the exact methods and the sampling ones share."""

    converged = False

    def __init__(self, setup: Setup, copies: int) -> None:
        self.setup, self.tally, self._copies = setup, Tally(), copies
        self._architecture, self._judging = architecture_of(setup)[0], 0.0

    def _work(self, steps: float, until: float) -> None:
        raise NotImplementedError

    def _saved(self) -> tuple[np.ndarray, dict[str, Any]]:
        """The weights of a `Linear`, and the policy's description."""
        raise NotImplementedError

    def _metrics(self) -> dict[str, Any]:
        raise NotImplementedError

    def advance(self, seconds: float, steps: float) -> None:
        began, stop, tally = time.monotonic(), self.setup.settings.stop, self.tally
        steps = min(steps, stop.env_steps or math.inf, max(_LEAST_STEPS, math.ceil(GROWTH * tally.env_steps)))
        try:
            self._work(steps, began + min(seconds, (stop.seconds or math.inf) - tally.seconds))
        finally:
            tally.seconds += time.monotonic() - began

    @property
    def limit_reached(self) -> str | None:
        if self.converged:
            return "sweeps" if self.setup.predicts and self.setup.settings.sweeps else "convergence"
        return self.tally.limit_reached(self.setup.settings.stop, RECENT_EPISODES)

    @cached_property
    def _oracle(self) -> Oracle | None:
        problem = self.setup.problem
        known = problem.has_model and (problem.is_finite or self.setup.method.kind == "exact")
        small = known and problem.model.states <= chains.SMALL
        return Oracle(problem.true_model, self.setup.settings.gamma, None) if small else None

    @property
    def reward(self) -> Reward | None:
        """The learned one that it trains on, or has recovered."""
        return self.setup.problem.reward if isinstance(self.setup.problem, PaidProblem) else None

    def metrics(self, saving: bool) -> dict[str, Any]:
        row = self.tally.metrics(game=False) | self._metrics()
        if self._oracle is not None and (saving or self._judging <= 1 + _JUDGING * self.tally.seconds):
            began, found = time.monotonic(), self._oracle.judge(SavedPolicy(self.snapshot()), whole=False)
            self._judging += time.monotonic() - began
            row |= {"exact_value": found["value"], "exact_gap": found["gap"]}
            row["value_error"] = None if self.reward else found["value_error"]  # its estimates are of another reward
        return row

    def snapshot(self) -> Snapshot:
        (weights, policy), settings = self._saved(), self.setup.settings
        bias = np.zeros(weights.shape[1])
        if policy["kind"] == "gaussian":
            bias[self.setup.actions : -1] = math.log(settings.noise)
        held = {"weights": weights, "bias": bias}
        return Snapshot(
            self.tally.updates, settings.environment, self._copies, settings.gamma, self._architecture, policy, held
        )

    def state(self) -> dict[str, Any]:
        return {"tally": dataclasses.asdict(self.tally)}

    def load(self, state: dict[str, Any]) -> None:
        self.tally = Tally(**state["tally"])


class Solving(Training):
    """A step is one state's backup, and an update is a sweep, or an exact evaluation."""

    def __init__(self, setup: Setup, copies: int) -> None:
        super().__init__(setup, copies)
        self._model, settings = setup.problem.model, setup.settings
        self._values, self._iteration = np.zeros(self._model.states), None
        if not setup.predicts:
            self._iteration = exact.Iteration(self._model, settings.gamma, setup.option("sweeps"), settings.tolerance)

    def _work(self, steps: float, until: float) -> None:
        tally, iteration, settings = self.tally, self._iteration, self.setup.settings
        while not self.converged and tally.env_steps < steps:
            if iteration is None:
                self._values = exact.evaluate_policy(self._model, self._target, settings.gamma, settings.sweeps)
                tally.updates, self.converged = tally.updates + (settings.sweeps or 1), True
            else:
                before = iteration.swept
                iteration.step()
                tally.updates += iteration.swept - before
                self._values, self.converged = iteration.values, iteration.converged
            tally.env_steps = tally.updates * self._model.states
            if time.monotonic() >= until:
                return

    @property
    def _target(self) -> np.ndarray:
        target = self.setup.target
        return target if isinstance(target, np.ndarray) else chains.policy_table(None, self.setup.legal)

    def _metrics(self) -> dict[str, Any]:
        known = np.nan_to_num(self._values)
        change = {"change": self._iteration.change} if self._iteration and self._iteration.iterations else {}
        return {"start_value": float(self._model.start @ known)} | change

    def _saved(self) -> tuple[np.ndarray, dict[str, Any]]:
        model, values = self._model, np.nan_to_num(self._values)
        if self._iteration is not None:
            table = np.eye(model.actions)[self._iteration.policy]
        else:
            table = self._target
            if model.observations < model.states:  # the mean of those that look alike
                shares = exact.on_policy_distribution(model, table)
                values = np.bincount(model.shown, shares * values) / np.bincount(model.shown, shares).clip(1e-300)
        return np.column_stack([logits_of(table), values]), {"kind": "categorical", "draws": self._iteration is None}

    def state(self) -> dict[str, Any]:
        held = ("values", "policy", "iterations", "swept", "change") if self._iteration else ()
        iteration = {name: getattr(self._iteration, name) for name in held}
        return super().state() | {"iteration": iteration, "model": self._model.digest}

    def load(self, state: dict[str, Any]) -> None:
        """It finds out anew whether it has converged. With another model, it begins anew."""
        super().load(state)
        if self._iteration is not None and state["model"] == self._model.digest:
            vars(self._iteration).update(copy.deepcopy(state["iteration"]))
            self._values = self._iteration.values


class Sampling(Training):
    def __init__(self, setup: Setup, copies: int) -> None:
        super().__init__(setup, copies)
        self._learner = Learner(setup, setup.settings.stop.env_steps)
        self._learner.compile()
        self._learned: list[float] = []  # recent returns, by a learned reward

    def _work(self, steps: float, until: float) -> None:
        learner, tally, stop = self._learner, self.tally, self.setup.settings.stop
        learner.now["spent"] = stop.progress(tally.seconds, 0, tally.episodes) or 0
        episodes = min(stop.episodes, tally.episodes + 1 + stop.episodes // 100) if stop.episodes else NEVER
        try:
            learner.run(steps, episodes, until)
        finally:
            tally.env_steps, tally.updates = int(learner.now["steps"]), int(learner.now["updates"])
            log = learner.take_episodes()[0]
            if self.setup.algorithm != "q-planning":  # whose steps make no episodes
                recent, tally.episodes = min(_MOST_RECENT, max(RECENT_EPISODES, len(log))), int(learner.now["episodes"])
                returns = log["total"][-recent:].tolist()
                if isinstance(self.setup.problem, PaidProblem):
                    self._learned, returns = (self._learned + returns)[-recent:], self.setup.problem.take_true_returns()
                tally.returns = (tally.returns + returns)[-recent:]
                tally.lengths = (tally.lengths + log["length"][-recent:].tolist())[-recent:]

    def _metrics(self) -> dict[str, Any]:
        setup, now = self.setup, self._learner.now
        names = ["step_size"] * bool(setup.step_size) + ["epsilon"] * (not setup.predicts)
        learned = {"learned_return": float(np.mean(self._learned))} if self._learned else {}
        return {name: float(now[name]) for name in names if name in setup.method.keys.split()} | learned

    def _saved(self) -> tuple[np.ndarray, dict[str, Any]]:
        setup, learned, actions = self.setup, Learned(self._learner), self.setup.actions
        tabulated = self._architecture.coding != setup.coding or setup.coding == setup.table
        weights = setup.matrix @ learned.weights if self._architecture.coding != setup.coding else learned.weights
        if setup.predicts and tabulated and isinstance(setup.target, np.ndarray):
            return np.column_stack([logits_of(learned.policy), learned.values]), {"kind": "categorical", "draws": True}
        if setup.predicts:
            values = learned.values if tabulated else weights.mean(1)
            return np.column_stack([np.zeros((len(values), actions)), values]), {"kind": "categorical", "draws": True}
        if setup.action_values:
            epsilon, gamma = float(self._learner.now["epsilon"]), setup.settings.gamma
            return weights, {"kind": "epsilon-greedy", "high": epsilon, "low": epsilon, "annealed": 1, "gamma": gamma}
        if setup.method.kind == "DPG":
            return weights * np.repeat([1, 0, 1], [actions, actions, 1]), {"kind": "gaussian"}
        hidden = setup.problem.is_finite and (model := setup.problem.model_at(0)).observations < model.states
        return weights, {"kind": "categorical", "draws": hidden}  # where states look alike, the best policy is random

    def state(self) -> dict[str, Any]:
        return super().state() | self._learner.state() | {"target": self._target_digest}

    @property
    def _target_digest(self) -> int:
        target = self.setup.target
        return zlib.crc32(target.round(9).tobytes()) if isinstance(target, np.ndarray) else 0

    def load(self, state: dict[str, Any]) -> None:
        if state["target"] != self._target_digest:
            raise UserError(
                f"policy={self.setup.settings.policy} has changed since this run began to predict it. Start a new run."
            )
        super().load(state)
        self._learner.load(state)
