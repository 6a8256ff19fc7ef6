"""Owns the arrays of the compiled loops: makes them, keeps them large enough, and feeds them a user's environment."""

import math
import time
from typing import Any

import numba
import numpy as np

from ...core.errors import ActorError, UserError
from ...core.features import Coding, own_features
from ...core.spaces import pick
from ...envs.finite import Model
from ...envs.gym import mask_reader
from . import arrays, loops
from .arrays import Agent, Memory, Rule, Sight
from .policies import check_coverage
from .projections import least_squares
from .setups import Setup

NEVER = 2**62
LONGEST_COMPILED, LONGEST_OUTSIDE = 20_000_000, 1_000_000  # steps of an episode that has to end
_TAPE_BYTES = 2**30
_SLICE = 2**21  # features looked at, between looks at the clock
_LOG = 32_768
_SAVED = "weights", "counts", "system", "now"


def _grown(array: np.ndarray) -> np.ndarray:
    return np.concatenate([array, array if array.dtype.names is None else np.zeros_like(array)])


class Learner:
    """`steps` is the budget that schedules follow. `watched` are rows, whose values are noted after each episode."""

    def __init__(self, setup: Setup, steps: int | None, watched: Any = ()) -> None:
        self.setup, problem, kind = setup, setup.problem, setup.method.kind
        self._finite = problem.is_finite or setup.option("exploring_starts")
        given = callable(setup.target) or callable(setup.behaviour)
        self.compiled = self._finite or (problem.is_car and not (setup.coding.function or given))
        coding = Coding(low=(0,), high=(0,), whole=(True,)).as_table if setup.coding.function else setup.coding
        self._tiles = coding.tiling()
        rule, shape, taped = self._rule(steps), (setup.size, setup.columns), kind in ("MONTE_CARLO", "REINFORCE")
        if len(watched) and not self._finite:
            raise UserError("Only the states of a model can be watched.")
        sight = self._sight(setup.size + 1 if rule.planning_steps else 256 if taped else 2)
        planned = len(sight.legal) if rule.planning_steps else 0
        memory = Memory(
            np.zeros((planned, setup.actions), arrays.PAIR),
            np.zeros(planned * setup.actions, np.int64),
            np.zeros(4 * setup.actions + 8 if planned else 0, arrays.OUTCOME),
        )
        self.agent = Agent(
            now=np.zeros(1, arrays.NOW),
            rule=rule,
            sight=sight,
            weights=np.zeros(shape),
            counts=np.zeros(shape if rule.step_size == 0 else (0, 0)),
            visited=np.zeros(shape if rule.first_visit else (0, 0), np.int64),
            tape=np.zeros(256 * taped, arrays.STEP),
            memory=memory,
            system=np.zeros((setup.size, setup.size + 1) if kind == "LSTD" else (0, 0)),
            scratch=np.zeros((2, setup.actions)),
            log=np.zeros(_LOG, arrays.EPISODE),
            watched=np.array(watched, np.int64),
            history=np.zeros((_LOG, len(watched))),
        )
        self._initial = setup.settings.initial_value / setup.coding.tilings
        self.agent.weights[:, 0 if setup.action_values else -1 :] = self._initial
        if setup.settings.initial_policy:
            self.agent.weights[:, :-1] = np.log(setup.settings.initial_policy) / setup.coding.tilings
        self.now = self.agent.now[0]
        self.now["length"] = -1
        self.now["random"] = np.random.SeedSequence(setup.settings.seed).generate_state(1, np.uint64)[0]
        self._logs: list[tuple[np.ndarray, np.ndarray]] = []
        self._worlds: dict[int, loops.World] = {}
        self._seeded = False
        listed = problem.spaces.masked and not self._finite and setup.table is not None
        self.masks = np.zeros(setup.legal.shape if listed else (0, 0), bool)  # each action that has been legal there

    def _rule(self, steps: int | None) -> Rule:
        setup, settings = self.setup, self.setup.settings
        keys, target = setup.method.keys.split(), setup.option("target_epsilon")
        epsilon = 1.0 if setup.predicts else settings.epsilon * ("epsilon" in keys)
        final_epsilon = epsilon if settings.final_epsilon is None or setup.predicts else settings.final_epsilon
        return Rule(
            method=getattr(arrays, setup.method.kind),
            gamma=float(settings.gamma),
            step_size=setup.step_size,
            final_step_size=setup.final_step_size,
            actor_step_size=setup.actor_step_size,
            epsilon=float(epsilon),
            final_epsilon=float(final_epsilon),
            target_epsilon=-1.0 if target is None else float(target),
            per_step=1 / steps if steps else 0.0,
            action_values=setup.action_values,
            first_visit="visits" in keys and settings.visits == "first",
            weighted=settings.sampling == "weighted",
            baseline=settings.baseline,
            exploring_starts=setup.option("exploring_starts") and setup.action_values,
            limit=setup.option("max_episode_steps") or setup.problem.limit or NEVER,
            planning_steps=settings.planning_steps * ("planning_steps" in keys),
            kappa=float(settings.kappa * ("kappa" in keys)),
            forgetting=float(settings.forgetting),
            noise=float(settings.noise),
        )

    def _sight(self, rows: int) -> Sight:
        setup = self.setup
        if self._finite:
            matrix, legal = setup.matrix, setup.legal
            counts = np.diff(matrix.indptr)
            held = np.arange(max(1, counts.max())) < counts[:, None]
            index, value = np.zeros(held.shape, np.uint32), np.zeros(held.shape)
            index[held], value[held] = matrix.indices, matrix.data
        else:
            width = setup.size if setup.coding.function else setup.coding.tilings
            index = np.zeros((rows, width), np.uint32) + np.arange(width, dtype=np.uint32)
            if rows > setup.size and width == 1:  # Dyna's rows are the table's own
                index[: setup.size, 0] = range(setup.size)
            value, legal = np.ones(index.shape), np.ones((rows, setup.actions), bool)

        def table(policy: Any) -> np.ndarray:
            if policy is None:
                return np.zeros((0, setup.actions))
            known = self._finite and isinstance(policy, np.ndarray)
            return np.ascontiguousarray(policy) if known else legal / legal.sum(1, keepdims=True)

        return Sight(index, value, legal, table(setup.target), table(setup.behaviour))

    def _world(self) -> loops.World:
        if not self._finite:
            return loops.CAR
        model: Model = self.setup.problem.model_at(self.now["steps"])
        if id(model) not in self._worlds:
            starts = (model.starting_at(None) if self.setup.option("exploring_starts") else model).starts
            guide = starts[1].searchsorted(np.linspace(0, 1, 8 * len(starts[1]), endpoint=False), "left")
            outcomes = model.offsets, model.cumulative, model.next_state, model.reward, model.terminated
            self._worlds[id(model)] = loops.World(*outcomes, model.shown.astype(np.int64), *starts, guide)
        return self._worlds[id(model)]

    def compile(self) -> None:
        """So that it does not count as training."""
        if self.compiled:
            loops.play(self.agent, self._world(), self._tiles, 0, 0)
        else:
            loops.hear(self.agent, self._tiles, np.zeros((2, 0)), np.full(3, np.nan), 0, False)

    def run(self, steps: float = NEVER, episodes: int = NEVER, until: float = math.inf) -> None:
        """Until there have been so many steps or episodes in all, or the monotonic clock reads `until`."""
        now, rule, changing = self.now, self.agent.rule, self.setup.problem.changing
        effort = self.agent.sight.index.shape[1] * (1 + rule.planning_steps) * max(1, self.setup.actions // 4)
        effort *= self.agent.sight.index.shape[1] if len(self.agent.system) else 1
        must_end = rule.limit == NEVER and (len(self.agent.tape) > 0 or rule.gamma == 1 or episodes < NEVER)
        while now["steps"] < steps and now["episodes"] < episodes:
            stop = int(min(steps, now["steps"] + (1 + _SLICE // effort if self.compiled else 10_000)))
            if changing and now["steps"] < changing.change_at:
                stop = min(stop, changing.change_at)
            if self.compiled:
                loops.play(self.agent, self._world(), self._tiles, stop, episodes)
            else:
                self._play_outside(stop, episodes, until)
            self._attend(must_end)
            if time.monotonic() >= until:
                return

    def _attend(self, must_end: bool) -> None:
        agent, now = self.agent, self.now
        self.check_sound()
        if (count := now["logged"]) and self.setup.algorithm != "q-planning":  # whose steps are no episodes
            self._logs.append((agent.log[:count].copy(), agent.history[:count].copy()))
        now["logged"] = 0
        full = 0 < len(agent.tape) <= now["length"] + 1
        lent = [] if self._finite else list(agent.sight)
        too_long = must_end and now["length"] >= (LONGEST_COMPILED if self.compiled else LONGEST_OUTSIDE)
        if too_long or (full and sum(array.nbytes for array in (agent.tape, *lent)) > _TAPE_BYTES / 2):
            raise UserError(
                f"An episode of {self.setup.problem.name} has gone on for {now['length']:,} steps, and "
                f"{self.setup.algorithm} needs it to end. Give max_episode_steps"
                + (", or a gamma below 1." if agent.rule.gamma == 1 and not len(agent.tape) else ".")
            )
        if full:
            agent = agent._replace(tape=_grown(agent.tape), sight=Sight(*map(_grown, lent)) if lent else agent.sight)
        if 0 < len(agent.memory.outcomes) <= now["outcomes"] + self.setup.actions + 1:
            agent = agent._replace(memory=agent.memory._replace(outcomes=_grown(agent.memory.outcomes)))
        self.agent = agent

    def check_sound(self) -> None:
        if self.now["diverged"]:
            raise UserError(
                f"The weights diverged, at step {self.now['steps']:,}. Lower step_size: times the squared length of "
                "the features (for tiles, the tilings) it must be below 1. Off-policy, features may diverge anyway."
            )

    def _play_outside(self, steps: int, episodes: int, until: float) -> None:
        setup, problem, agent, now, tiles = self.setup, self.setup.problem, self.agent, self.now, self._tiles
        env, actions, function = problem.env, problem.spaces.actions, setup.function
        low, high, whole = problem.ranges
        bounds = np.array([np.where(whole, low, -1e300), np.where(whole, high, 1e300)])
        event, leaves, first = np.zeros(3 + len(low)), [], 3
        for part in problem.spaces.observations.leaves:
            leaves.append((part.path, event[first : (first := first + part.array.elements)].reshape(part.array.shape)))
        reward, terminated, truncated = event[:3, None]
        read_mask = mask_reader(env, problem.spaces) if problem.spaces.masked else None
        given = setup.target is not None or setup.behaviour is not None
        choices: Any = None
        if actions.discrete:
            choices = actions.to_env(actions.combinations if actions.multiple else np.arange(setup.actions))
            choices = choices if actions.multiple else choices.tolist()
        taped, planned, lent_row = len(agent.tape) > 0, len(agent.memory.pairs) - 1, loops.lent_row.py_func
        length, action, left = int(now["length"]), int(now["action"]), steps - int(now["steps"])
        # Working out the types of so many arrays at each call would take longer than the step.
        hear = loops.hear.compile(tuple(map(numba.typeof, (agent, tiles, bounds, event, 0, True))))
        while left and action >= 0:
            if length < 0:
                seed = None if self._seeded else int(now["random"] >> np.uint64(33))
                (observation, info), self._seeded, event[:3] = env.reset(seed=seed), True, 0
            else:
                chosen = actions.to_env(agent.scratch[:1])[0] if choices is None else choices[action]
                observation, reward[...], terminated[...], truncated[...], info = env.step(chosen)
                left -= 1
            for path, leaf in leaves:
                leaf[...] = pick(observation, path) if path else observation
            row = planned if planned >= 0 else lent_row(length, taped)
            if function:
                agent.sight.value[row] = own_features(function, observation, setup.size)
            if read_mask:
                self._mask(row, read_mask(observation, info), event)
            if given:
                self._give(row, observation, event[3:], bool(event[1]))
            action, length = hear(agent, tiles, bounds, event, row, not function)
            if action == loops.IMPOSSIBLE:
                outside = f"the observation {observation}, which is outside its space,"
                raise self._fault(outside if abs(event[0]) < 1e300 else f"the reward {event[0]:g}")
            if (length < 0 and now["episodes"] >= episodes) or time.monotonic() >= until:
                return

    def _fault(self, what: str) -> ActorError:
        return ActorError(f"The environment {self.setup.problem.name} gave {what} at step {self.now['steps'] + 1:,}.")

    def _mask(self, row: int, mask: Any, event: np.ndarray) -> None:
        """A last observation that allows nothing has no future, even if the episode was only cut short."""
        legal = self.agent.sight.legal[row]
        legal[:] = True if mask is None else self.setup.problem.spaces.actions.legal_combinations(np.asarray(mask))
        if not np.count_nonzero(legal):
            if not (event[1] or event[2]):
                raise self._fault("a mask with no legal action")
            legal[:], event[1] = True, True
        elif len(self.masks) and not event[1]:
            self.masks[self.setup.row(event[3:])] |= legal

    def _give(self, row: int, observation: Any, numbers: np.ndarray, terminated: bool) -> None:
        setup, sight = self.setup, self.agent.sight
        legal = sight.legal[row]
        for policy, table in ((setup.target, sight.target), (setup.behaviour, sight.behaviour)):
            if isinstance(policy, str) or (policy is not None and terminated):
                table[row] = legal / np.count_nonzero(legal)
            elif policy is not None:
                table[row] = policy(observation) if callable(policy) else policy[setup.row(numbers)]
                if np.count_nonzero(table[row][~legal]):
                    raise UserError(f"A given policy takes an illegal action on the observation {observation}.")
        if len(sight.behaviour) and not isinstance(setup.behaviour, str):
            check_coverage(sight.target[row] > 0 if len(sight.target) else legal, sight.behaviour[row], observation)

    def take_episodes(self) -> tuple[np.ndarray, np.ndarray]:
        """Those that have ended since the last call, as EPISODE, and the watched values after each."""
        logs, self._logs = [(self.agent.log[:0], self.agent.history[:0]), *self._logs], []
        return np.concatenate([log for log, _ in logs]), np.concatenate([history for _, history in logs])

    @property
    def weights(self) -> np.ndarray:
        if len(system := self.agent.system):
            self.agent.weights[:, 0] = least_squares(system[:, :-1], system[:, -1], self._initial)
        return self.agent.weights

    def state(self) -> dict[str, np.ndarray]:
        self.check_sound()
        agent, memory, size = self.agent, self.agent.memory, min(len(self.agent.memory.pairs), self.setup.size)
        held = {name: getattr(agent, name) for name in _SAVED} | {"weights": self.weights, "masks": self.masks}
        held |= {"pairs": memory.pairs[:size], "tried": memory.tried[: self.now["pairs"]], "outcomes": memory.outcomes}
        held["legal"] = agent.sight.legal[:size]
        return {name: array.view(np.int64) if array.dtype.names else array for name, array in held.items()}

    def load(self, state: dict[str, np.ndarray]) -> None:
        """An episode that was going on is left. What a change of settings has made of another shape begins anew."""
        agent, now = self.agent, self.now
        for name, array in ({name: getattr(agent, name) for name in _SAVED} | {"masks": self.masks}).items():
            if (raw := array.view(np.int64) if array.dtype.names else array).shape == state[name].shape:
                raw[...] = state[name]
        now["length"], size, tried = -1, len(state["pairs"]), state["tried"]
        planning = size and len(agent.memory.pairs)
        if planning and not self._finite:
            agent.sight.legal[:size] = state["legal"]
        if planning and agent.sight.legal[tried >> 32, tried & 0xFFFFFFFF].all():
            agent.memory.pairs[:size], agent.memory.tried[: len(tried)] = state["pairs"].view(arrays.PAIR), tried
            outcomes = state["outcomes"].view(arrays.OUTCOME).copy()
            self.agent = agent._replace(memory=agent.memory._replace(outcomes=outcomes))
        else:
            now["pairs"] = now["outcomes"] = 0
