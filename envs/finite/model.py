"""A finite Markov decision process, as the list of all that each action can lead to."""

import copy
import functools
import zlib
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ...core.errors import UserError

MAX_OUTCOMES = 2**30
MAX_PAIRS = 2**28  # states × actions
SUM_TOLERANCE = 1e-6  # float32 and six written digits pass. Sums within it are made exactly 1


def as_array(given: Any, name: str, whole: bool = False) -> np.ndarray:
    try:
        array = np.asarray(given)
        if whole and array.dtype.kind in "iu":
            return array
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        raise UserError(f"{name} must be an array of numbers.") from None
    if whole and not ((np.abs(array) < 2**53) & (array == array.round())).all():
        raise UserError(f"{name} must be whole numbers.")
    return array.astype(np.int64) if whole else array


def normalised(shares: np.ndarray, name: str) -> np.ndarray:
    """Probabilities along the last axis, which are checked."""
    totals = shares.sum(-1, keepdims=True)
    wrong = ~(np.abs(totals[..., 0] - 1) <= SUM_TOLERANCE) | (shares < 0).any(-1)
    if wrong.any():
        row, where = (shares, "") if shares.ndim == 1 else (shares[wrong.argmax()], f" in state {wrong.argmax()}")
        fault = f"include {row.min():g}" if row.min() < 0 else f"sum to {row.sum():.9g}, not 1"
        raise UserError(f"The probabilities of {name}{where} {fault}.")
    return shares / totals


def draw(cumulative: np.ndarray, rng: np.random.Generator) -> int:
    return int(cumulative.searchsorted(rng.random(), "right"))


class Model:
    """p(next state, reward | state, action), from equally long arrays with an entry for each outcome.

    States and actions count from 0. An action with no outcome is illegal in that state. An outcome that is `terminated`
    ends the episode, as does entering a state that has no actions, or that cannot be left and pays nothing.

    `start` is a state, or each state's probability; by default every state that is not terminal is as likely. `gamma`
    is the discount where no other is given. `shown` is what an agent sees of each state, if some look alike.
    """

    picture: tuple[str, ...] = ()  # a grid's rows, with a character for each state

    def __init__(
        self,
        state: Any,
        action: Any,
        probability: Any,
        next_state: Any,
        reward: Any,
        terminated: Any = False,
        *,
        start: Any = None,
        gamma: float = 0.99,
        shape: tuple[int, int] | None = None,
        shown: Any = None,
    ) -> None:
        places = {"state": state, "action": action, "next_state": next_state}
        numbers = {"probability": probability, "reward": reward}
        given = [as_array(held, name, name in places) for name, held in (places | numbers).items()]
        try:
            columns = [column.reshape(-1) for column in np.broadcast_arrays(*given, np.asarray(terminated, bool))]
        except ValueError:
            raise UserError(f"A model's arrays must be equally long, not {[held.shape for held in given]}.") from None
        state, action, next_state, probability, reward, terminated = columns
        if not len(state):
            raise UserError("The model has no outcomes.")
        self.states, self.actions = shape or (int(max(state.max(), next_state.max())) + 1, int(action.max()) + 1)
        if len(state) > MAX_OUTCOMES or self.states * self.actions > MAX_PAIRS:
            raise UserError(f"A model has at most {MAX_PAIRS:,} states × actions, and {MAX_OUTCOMES:,} outcomes.")
        for name, column, count in zip(places, columns, (self.states, self.actions, self.states), strict=False):
            if (outside := (column < 0) | (column >= count)).any():
                raise UserError(f"The model has {name} {column[outside.argmax()]}, which is not from 0 to {count - 1}.")
        self._arrange(state.astype(np.int32) * self.actions + action.astype(np.int32), *columns[2:])
        self.gamma = gamma
        self.shown = np.arange(self.states) if shown is None else as_array(shown, "shown", whole=True)
        if self.shown.shape != (self.states,) or self.shown.min() < 0:
            raise UserError(f"shown needs an observation, from 0 up, for each of the {self.states:,} states.")
        self.observations = int(self.shown.max()) + 1
        self.start = self._start(start)
        if shown is not None:
            self._check_shown()

    def _check_shown(self) -> None:
        if self.observations >= self.states and (self.shown != np.arange(self.states)).any():
            raise UserError("shown is for states that look alike: it must number fewer observations than states.")
        if (self.shown_legal()[self.shown] != self.legal)[~self.terminal].any():
            raise UserError("States that look alike must have the same legal actions.")

    def shown_legal(self) -> np.ndarray:
        """[observations, actions]"""
        legal = np.ones((self.observations, self.actions), bool)
        legal[self.shown[~self.terminal]] = self.legal[~self.terminal]
        return legal

    def _arrange(self, pair: np.ndarray, *columns: np.ndarray) -> None:
        """Checks the outcomes, and sorts them by state and action."""
        next_state, probability, reward, terminated = columns
        shape = self.states, self.actions
        listed = np.bincount(pair, minlength=self.states * self.actions) > 0
        totals = np.bincount(pair, probability, len(listed))
        unbalanced = listed & ~(np.abs(totals - 1) <= SUM_TOLERANCE)
        for wrong, pairs, shown, fault in (
            (~(probability >= 0), pair, probability, "has the probability {:g}"),
            (unbalanced, None, totals, "has probabilities that sum to {:.9g}, not 1"),
            (~np.isfinite(reward) & (probability > 0), pair, reward, "has the reward {:g}"),
        ):
            if wrong.any():
                first = wrong.argmax()
                state, action = divmod(int(first if pairs is None else pairs[first]), self.actions)
                raise UserError(f"In the model, action {action} in state {state} {fault.format(shown[first])}.")
        possible, source = probability > 0, pair // self.actions
        self.terminal = np.ones(self.states, bool)
        self.terminal[source[possible & ((next_state != source) | (reward != 0))]] = False
        ended = np.flatnonzero(self.terminal.repeat(self.actions)).astype(np.int32)  # these are given all actions
        kept = np.flatnonzero(possible & ~self.terminal[source]).astype(np.int32)
        totals[ended], pairs = 1, np.concatenate([pair[kept], ended])
        counts = np.bincount(pairs, minlength=len(listed))
        order = np.concatenate([kept, np.full(len(ended), -1, np.int32)])[np.argsort(pairs, kind="stable")]
        added = np.flatnonzero(order < 0)
        del possible, source, kept, pairs  # of a large model, each is tens of megabytes

        def arranged(column: np.ndarray, at_the_end: Any, dtype: Any) -> np.ndarray:
            (held := column[order].astype(dtype, copy=False))[added] = at_the_end
            return held

        self.offsets = np.concatenate([[0], counts.cumsum()], dtype=np.int32)  # each pair's first outcome
        self.legal = counts.reshape(shape) > 0
        self.next_state = arranged(next_state, ended // self.actions, np.int32)
        self.probability = arranged(probability, 1, np.float64)
        self.probability /= totals.repeat(counts)
        self.reward = arranged(reward, 0, np.float64)
        self.terminated = arranged(terminated, True, bool) | self.terminal[self.next_state]

    def _start(self, start: Any) -> np.ndarray:
        if start is None:
            live = ~self.terminal | self.terminal.all()
            return live / live.sum()
        shares = as_array(start, "start")
        if shares.shape == () and shares % 1 == 0 and 0 <= shares < self.states:
            return (np.arange(self.states) == shares).astype(np.float64)
        if shares.shape != (self.states,):
            raise UserError(f"start must be a state from 0 to {self.states - 1}, or a probability for each.")
        return normalised(shares, "start")

    def starting_at(self, start: Any) -> "Model":
        """The same model with another `start`."""
        other = copy.copy(self)
        other.start = self._start(start)
        vars(other).pop("starts", None)
        return other

    def paying(self, reward: np.ndarray) -> "Model":
        """The same model with another reward for each outcome. A terminal state still pays nothing."""
        other = copy.copy(self)
        other.reward = np.where(self.terminal[self.source], 0, reward).astype(np.float64)
        for name in ("rewards", "digest"):
            vars(other).pop(name, None)
        return other

    @property
    def source(self) -> np.ndarray:
        """The state that each outcome is from."""
        return np.arange(self.states).repeat(np.diff(self.offsets[:: self.actions]))

    def as_env(self) -> Any:
        """A Gymnasium environment."""
        from .env import ModelEnv

        return ModelEnv(self)

    def __repr__(self) -> str:
        return f"<Model of {self.states:,} states, {self.actions:,} actions and {len(self.reward):,} outcomes>"

    def expected(self, of_outcomes: np.ndarray) -> np.ndarray:
        """[states, actions]: the mean of a number that each outcome has."""
        means = np.zeros(self.legal.shape)
        means[self.legal] = np.add.reduceat(self.probability * of_outcomes, self.offsets[:-1][self.legal.ravel()])
        return means

    @cached_property
    def going_on(self) -> np.ndarray:
        """Each outcome's probability, or 0 if it ends the episode."""
        return np.where(self.terminated, 0, self.probability)

    @cached_property
    def transitions(self) -> sparse.csr_array:
        """[states × actions, states]. What a row lacks of 1 is the chance that the episode ends."""
        held = self.going_on, self.next_state, self.offsets  # which SciPy would sort in place, were they not copied
        (matrix := sparse.csr_array(held, (self.legal.size, self.states), copy=True)).sum_duplicates()
        matrix.eliminate_zeros()
        return matrix

    @cached_property
    def digest(self) -> int:
        held = self.offsets, self.next_state, self.probability, self.reward, self.terminated
        return functools.reduce(lambda so_far, array: zlib.crc32(array.data, so_far), held, 0)

    @cached_property
    def rewards(self) -> np.ndarray:
        """[states, actions]: the expected reward."""
        return self.expected(self.reward)

    @cached_property
    def endings(self) -> np.ndarray:
        """[states, actions]: the chance that the episode ends."""
        return self.expected(self.terminated)

    @cached_property
    def cumulative(self) -> np.ndarray:
        """Of the probabilities, among the outcomes of each state and action."""
        sums = np.concatenate([[0], self.probability.cumsum()])
        sums = sums[1:] - sums[self.offsets[:-1]].repeat(np.diff(self.offsets))
        sums[self.offsets[1:][self.legal.ravel()] - 1] = 1
        return sums

    @cached_property
    def starts(self) -> tuple[np.ndarray, np.ndarray]:
        """The states in which an episode can begin, and their cumulative probabilities."""
        states = np.flatnonzero(self.start)
        return states, np.append(self.start[states[:-1]].cumsum(), 1)

    def _span(self, state: int, action: int) -> slice:
        if not (0 <= state < self.states and 0 <= action < self.actions and self.legal[state, action]):
            raise UserError(f"The model has no action {action} in state {state}.")
        pair = int(state) * self.actions + int(action)
        return slice(self.offsets[pair], self.offsets[pair + 1])

    def outcomes(self, state: int, action: int) -> list[tuple[float, int, float, bool]]:
        """As a distribution model: (probability, next state, reward, terminated), as in Gymnasium's `P`."""
        span, columns = self._span(state, action), (self.probability, self.next_state, self.reward, self.terminated)
        return list(zip(*(column[span].tolist() for column in columns), strict=True))

    def sample(self, state: int, action: int, rng: np.random.Generator) -> tuple[int, float, bool]:
        """As a sample model: (next state, reward, terminated)."""
        span = self._span(state, action)
        drawn = span.start + draw(self.cumulative[span], rng)
        return self.next_state.item(drawn), self.reward.item(drawn), self.terminated.item(drawn)

    def sample_start(self, rng: np.random.Generator) -> int:
        states, cumulative = self.starts
        return states.item(draw(cumulative, rng))
