"""From a task and the settings that were given to all that a method needs, with every mistake found."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ...core.errors import UserError, suggest
from ...core.features import MAX_LISTED, Coding, observations_of, own_features, stored_of
from ...core.settings import validated
from ..methods import METHODS, Settings
from . import chains
from .inverse import UNDISCOUNTED, checked_features
from .policies import check_policies, given_policy
from .problems import Problem
from .projections import check_solvable

MAX_NUMBERS, MAX_WEIGHTS = 64, 2**27
KINDS = "table", "groups", "tiles"
_PREDICTIONS = "policy-evaluation", "mc-prediction", "td", "batch-td", "lstd"
_ACTORS = {"REINFORCE": 0.002, "ACTOR_CRITIC": 0.05, "DPG": 0.005}  # their default step sizes, on a table


class Setup:
    """`objects` stands in for the settings `features`, `policy` and `behaviour`, with arrays or functions."""

    def __init__(self, problem: Problem, given: dict[str, Any], objects: dict[str, Any]) -> None:
        self.problem, self._objects = problem, objects
        self.algorithm, self.method = given["algorithm"], METHODS[given["algorithm"]]
        gamma = UNDISCOUNTED if self.method.inverse and problem.gamma == 1 else problem.gamma
        self.settings = self._with(given, {"gamma": gamma})
        self.predicts = self.algorithm in _PREDICTIONS or (self.given("policy") is not None and not self.method.inverse)
        kind, keys = self.method.kind, self.method.keys.split()
        self.action_values = kind in ("SARSA", "EXPECTED") or self.algorithm == "mc-control"
        self.action_values |= self.settings.values == "action"
        self._check_actions()
        if kind == "exact" or self.option("exploring_starts"):
            self._check_model()
        defaults = {"gamma": gamma} | self._coding_defaults(given.get("features"), "features" in keys)
        self.settings = self._with(given, defaults)
        self.table, self.coding = problem.table, self._coding()
        if not self.coding.function and self.settings.features != "table":
            given = given | {"low": self.coding.low, "high": self.coding.high}  # so that a resumed run has the same
        self.size = self._size()
        self.settings = self._with(given, defaults | self._learning_defaults())
        self._choose_step_sizes()
        self._check_learning()
        self.target, self.behaviour = given_policy(self, "policy"), given_policy(self, "behaviour")
        check_policies(self)

    def _with(self, given: dict[str, Any], defaults: dict[str, Any]) -> Settings:
        return validated(Settings, defaults | given)

    def option(self, key: str) -> Any:
        """A setting, or what the algorithm has in its place."""
        return self.method.fixed.get(key, getattr(self.settings, key))

    def given(self, key: str) -> Any:
        return self._objects.get(key, getattr(self.settings, key))

    def _refusal(self, why: str) -> UserError:
        return UserError(f"{self.algorithm} does not fit {self.problem.name}: {why}")

    def _check_actions(self) -> None:
        actions, for_boxes = self.problem.spaces.actions, self.method.kind == "DPG"
        if actions.discrete == for_boxes:
            wanted, other = ("Box", "linear-actor-critic") if for_boxes else ("Discrete", "linear-dpg")
            raise self._refusal(f"it needs {wanted} actions, and these are {actions.kind}. Use {other}, or ppo.")
        if actions.multiple and (self.predicts or not self.action_values or math.prod(actions.choices) > 4096):
            raise self._refusal(
                f"{actions.kind} actions need control by action values, and at most 4,096 combinations."
            )
        self.actions = math.prod(actions.choices) if actions.discrete else actions.size
        extra = {"REINFORCE": self.actions, "ACTOR_CRITIC": self.actions, "DPG": 2 * self.actions}
        self.columns = self.actions if self.action_values else 1 + extra.get(self.method.kind, 0)

    def _check_model(self) -> None:
        try:
            model = self.problem.model
        except UserError as error:
            needs = "exploring_starts" if self.settings.exploring_starts else self.algorithm
            raise UserError(f"{needs} needs a model. {error}") from None
        if self.method.kind == "exact" and not self.predicts and model.observations < model.states:
            raise self._refusal("some of its states look alike. Use linear-reinforce.")

    def _coding_defaults(self, features: Any, free: bool) -> dict[str, Any]:
        numbers = sum(part.array.elements for part in self.problem.spaces.observations.leaves)
        if numbers > MAX_NUMBERS and features in (None, *KINDS):
            raise self._refusal(
                f"an observation has {numbers:,} numbers, and tables and tiles take at most {MAX_NUMBERS}. Give "
                "features=file.py:function, or use dqn."
            )
        listable = self.problem.table is not None
        if not listable and (features == "table" or not free):
            raise self._refusal(
                f"a table needs observations of whole numbers within bounds, and at most {MAX_LISTED:,} of them. "
                + ("Use features=tiles." if free else "Use q-learning, which can use tiles.")
            )
        return {"features": "table" if listable else "tiles", "tilings": 1 << (4 * numbers - 1).bit_length()}

    def _coding(self) -> Coding:
        settings, kind, (low, high, whole) = self.settings, self.settings.features, self.problem.ranges
        ends = {"low": low, "high": high}
        if kind not in KINDS and "features" not in self._objects:
            raise UserError(
                f"features={kind} is not valid.{suggest(kind, KINDS)} Use {', '.join(KINDS)} or file.py:function."
            )
        if kind in ("groups", "tiles"):
            for name, bounds in ends.items():
                if (chosen := getattr(settings, name)) is not None:
                    ends[name] = self._for_each_number(name, chosen)
                elif not np.isfinite(bounds).all():
                    seen = self.problem.sample
                    ends[name] = np.where(np.isfinite(bounds), bounds, seen.min(0) if name == "low" else seen.max(0))
            if (ends["low"] > ends["high"]).any():
                raise UserError(f"low={ends['low'].tolist()} must be below high={ends['high'].tolist()}.")
            whole = whole & (ends["low"] == low) & (ends["high"] == high)
        elif not whole.all():
            return Coding(function=kind)
        coding = Coding(low=ends["low"].tolist(), high=ends["high"].tolist(), whole=whole.tolist())
        if kind not in ("groups", "tiles"):
            return coding.as_table if kind == "table" else coding.model_copy(update={"function": kind})
        tiles = self._for_each_number("tiles", settings.tiles).astype(int).tolist()
        tiles = tuple(min(count, most or count) for count, most in zip(tiles, coding.counts, strict=True))
        return coding.model_copy(update={"tiles": tiles, "tilings": settings.tilings if kind == "tiles" else 1})

    def _for_each_number(self, key: str, value: Any) -> np.ndarray:
        count = len(self.problem.ranges[0])
        if np.size(value) not in (1, count):
            raise UserError(f"{key} needs an entry for each of an observation's {count} numbers, not {np.size(value)}.")
        return np.broadcast_to(np.array(value, float), count)

    def observations(self, numbers: np.ndarray) -> Any:
        space = self.problem.spaces.observations
        return observations_of(space, stored_of(space, numbers))

    @cached_property
    def function(self) -> Callable[[Any], Any] | None:
        """The user's features."""
        if self.coding.function is None or callable(self._objects["features"]):
            return self._objects.get("features")
        return lambda observation: self.matrix[[self.row(self.problem.numbers(observation))]].toarray()[0]

    @cached_property
    def _strides(self) -> np.ndarray:
        assert self.table is not None
        return self.table.tiling().strides

    def row(self, numbers: np.ndarray) -> int:
        low, high, _ = self.problem.ranges
        if numbers.shape != low.shape or not ((low <= numbers) & (numbers <= high) & (numbers % 1 == 0)).all():
            raise UserError(f"{self.problem.name} has no observation {numbers.tolist()}, as its space says.")
        return int((numbers - low) @ self._strides)

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """[observations, features]"""
        if self.table is None:
            raise UserError(
                f"The observations of {self.problem.name} cannot be listed, so features must be a function."
            )
        numbers = self.table.listed()
        held: Any = self._objects.get("features")
        if self.coding.function is None:
            active = (tiles := self.coding.tiling()).active(numbers).astype(np.int32)
            starts = np.arange(0, active.size + 1, active.shape[1])
            return sparse.csr_array((np.ones(active.size), active.ravel(), starts), (len(numbers), tiles.size))
        if callable(held):
            size = len(own_features(held, next(self.observations(numbers[:1]))))
            self._check_size(len(numbers) * size)
            held = np.array([own_features(held, seen, size) for seen in self.observations(numbers)])
        return checked_features(held, len(numbers))

    @cached_property
    def _sampled_features(self) -> sparse.csr_array:
        if not callable(held := self._objects["features"]) or self.problem.is_finite:
            return self.matrix
        seen = list(self.observations(self.problem.sample[:: len(self.problem.sample) // 200]))
        size = len(own_features(held, seen[0]))
        return sparse.csr_array(np.array([own_features(held, one, size) for one in seen]))

    def _check_size(self, count: int) -> None:
        if count > MAX_WEIGHTS:
            raise self._refusal(f"its features would take {count:,} numbers. The limit is {MAX_WEIGHTS:,}.")

    def _size(self) -> int:
        size = self._sampled_features.shape[1] if self.coding.function else self.coding.tiling().size
        self._check_size(size * self.columns)
        if self.method.kind == "LSTD":
            check_solvable(size)
        return size

    @property
    def one_hot(self) -> bool:
        return not self.coding.function and self.coding.tilings == 1

    def _choose_step_sizes(self) -> None:
        """A `step_size` of 0 averages."""
        settings, kind = self.settings, self.method.kind
        length = self._sampled_features.power(2).sum(1).max() or 1 if self.coding.function else self.coding.tilings
        share = 0.01 if kind in ("MONTE_CARLO", "REINFORCE") else 0.2 if self.action_values else 0.1
        named = {"average": 0.0, "auto": 0.0 if kind == "MONTE_CARLO" and self.one_hot else share / length}
        self.step_size = float(named.get(str(settings.step_size), settings.step_size))
        self.actor_step_size = float(settings.actor_step_size or _ACTORS.get(kind, 0) / length)
        falls = settings.step_size == "auto" and (self.step_size > 0) and not settings.actor_step_size
        self.final_step_size = float(not falls if settings.final_step_size is None else settings.final_step_size)

    def _learning_defaults(self) -> dict[str, Any]:
        defaults: dict[str, Any] = {"visits": "first" if self.one_hot else "every"}
        if "forgetting" in self.method.keys:
            certain = self.problem.is_finite and np.diff(self.problem.model_at(0).offsets).max() == 1
            defaults["forgetting"] = 1.0 if certain else 0.1 * (self.algorithm == "dyna-q-plus")
        return defaults

    def _check_learning(self) -> None:
        settings, keys = self.settings, self.method.keys.split()
        if "step_size" in keys and not self.step_size and (not self.one_hot or self.method.kind in _ACTORS):
            raise UserError("step_size=average needs values in a table or in groups.")
        if "visits" in keys and settings.visits == "first" and not self.one_hot:
            raise UserError("visits=first needs a table or groups: other features do not say when a state comes again.")
        for key in (key for key in ("initial_value", "initial_policy") if getattr(settings, key)):
            if self.coding.function:
                raise UserError(f"{key} does not apply to features of your own, whose weights begin at 0.")
        if settings.initial_policy:
            chains.policy_table([settings.initial_policy], np.ones((1, self.actions), bool), "initial_policy")

    @cached_property
    def legal(self) -> np.ndarray:
        """[observations, actions], as far as is known before any are seen."""
        by_model = self.problem.is_finite or self.method.kind == "exact" or self.option("exploring_starts")
        return self.problem.legal(by_model)
