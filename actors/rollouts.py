"""Plays copies of an environment, and lays their steps out as rows.

A row is a step together with the observation that it led to, and a copy's rows are in order. An episode begins with
`start` rows, which are no steps and only hold its first observation. So the true last observation of an episode is an
ordinary row, and nothing is stored twice: of a stack of frames a row holds the newest, and the rows before it hold the
rest (an episode has one start row for each frame of the stack).

Columns: copy, start, observation, legal (if masked), action, reward, terminated, truncated, memory (if recurrent), and
the policy's own.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ..core.chunks import Columns
from ..core.errors import ActorError
from ..core.inference import Inference
from ..core.plans import Assignment, Plan
from ..envs.batch import Episode, Step, View
from ..envs.tasks import EnvTask
from .policies import Acted, Squashed, make_policy

LONGEST_WHOLE = 100_000  # steps of an episode, where it has to end

Collected = tuple[int, Columns, dict[str, Any]]  # the number of steps, their rows, and notes for the metrics


class Rollouts:
    def __init__(self, task: EnvTask, plan: Plan, share: Assignment, threads: int, rng: np.random.Generator) -> None:
        self._task, self._plan, self._share, self._rng = task, plan, share, rng
        self._batch = task.make(range(share.copies.start + 1, share.copies.stop + 1), share.total_copies, threads)
        try:
            self._view = self._batch.start(rng)
        except BaseException:
            with suppress(Exception):
                self.close()
            raise
        self._started = self._used = False
        self._memory: np.ndarray | None = None  # a recurrent network's state, before it sees the present view

    def reseat(self, share: Assignment) -> None:
        self._share, self._started = share, False

    def close(self) -> None:
        self._batch.close()

    def collect(self, network: Inference, description: dict[str, Any]) -> Iterator[Collected | None]:
        """Plays one rollout, yielding None after each step so that a slow environment can be interrupted."""
        space = self._task.spaces.actions
        policy, in_env = make_policy(description, space, network), 0.0
        valued = not isinstance(policy, Squashed)  # whose learner needs no values
        if self._plan.whole_episodes and self._used:
            self._view, self._memory = self._batch.start(self._rng), None
        self._used = True
        first = view = self._view
        if self._memory is None and (size := network.state_size):
            self._memory = np.zeros((self._batch.copies, size), np.float32)
        output, memory = network.step(view.observation, self._memory, valued)
        outputs, actions, steps, memories, at_the_end = [output], [], [], [], []
        lengths, episodes = np.zeros(self._batch.copies, int), []  # with whole episodes, of the copies that are done
        while not lengths.all():
            actions.append(policy.explore(outputs[-1], view.legal, self._share, self._rng))
            began = time.perf_counter()
            steps.append(step := self._batch.step(space.to_env(actions[-1])))
            in_env += time.perf_counter() - began
            self._view = view = step.view
            if memory is not None:  # each step's is the state before it saw its observation
                memories.append(self._memory)
                at_the_end.append(memory[step.truncated & ~step.terminated])
                self._memory = memory * ~(step.terminated | step.truncated)[:, None]
            output, memory = network.step(view.observation, self._memory, valued)
            outputs.append(output)
            if len(steps) >= self._plan.rollout:
                episodes += self._finish(step, len(steps), lengths)
            yield None

        reward = np.array([step.reward for step in steps], np.float32)
        terminated = np.array([step.terminated for step in steps])
        truncated = np.array([step.truncated for step in steps]) & ~terminated
        ended = terminated | truncated
        if self._task.clip_rewards:
            reward = reward.clip(-1, 1)
        finals = _join([step.final for step in steps if step.final is not None] or [first.pick(np.arange(0))])
        seen, action = np.array(outputs), np.array(actions)
        legal = None if first.legal is None else np.array([first.legal, *(step.view.legal for step in steps)])
        next_value = policy.value(seen, legal)[1:].copy()
        if truncated.any():
            cut = finals.pick(truncated[ended])
            last = network.step(cut.observation, np.concatenate(at_the_end) if at_the_end else None, valued)[0]
            next_value[truncated] = np.nan_to_num(policy.value(last, cut.legal), neginf=0)
        acted = Acted(seen[:-1], None if legal is None else legal[:-1], action, reward, terminated, next_value)
        per_step = {"action": action, "reward": reward, "terminated": terminated, "truncated": truncated}
        per_step |= policy.annotate(acted) | ({"memory": np.array(memories)} if memories else {})
        columns = self._lay_out(first, steps, finals, ended, per_step, lengths)
        info = {f"step_info/{key}": [mean] for key, mean in self._batch.take_info().items()}
        for episode in episodes:
            for key, number in episode.info.items():
                info.setdefault(f"info/{key}", []).append(number)
        notes = {"returns": [e.total_reward for e in episodes], "lengths": [e.length for e in episodes]}
        yield int(lengths.sum()), columns, notes | {"info": info, "env_seconds": in_env}

    def _finish(self, step: Step, count: int, lengths: np.ndarray) -> list[Episode]:
        """Notes the length of each copy's rollout that ends with this step. Returns the episodes that are part of one.

        A copy that is done is stepped on with the others, but nothing more of it is kept.
        """
        episodes = [episode for episode in self._batch.take_episodes() if not lengths[episode.copy]]
        lengths[(lengths == 0) & (step.terminated | step.truncated | (not self._plan.whole_episodes))] = count
        if count > LONGEST_WHOLE + self._plan.rollout:
            raise ActorError(
                f"An episode of {self._batch.name} has gone on for {LONGEST_WHOLE:,} steps, and the algorithm learns "
                "from whole ones. Give max_episode_steps."
            )
        return episodes

    def _lay_out(
        self, first: View, steps: list[Step], finals: View, ended: np.ndarray, per_step: Columns, lengths: np.ndarray
    ) -> Columns:
        """From arrays [steps, copies, ...] to rows, copy after copy: neighbouring frames compress best."""
        space, copies = self._task.spaces.observations, self._batch.copies
        # An on-policy learner keeps nothing from earlier chunks, so each chunk restates where its copies stand.
        lead = space.stack if self._plan.on_policy or self._plan.self_contained or not self._started else 0
        self._started = True
        rows_taken = np.vstack([np.full(copies, lead), 1 + space.stack * ended])  # [1 + steps, copies]
        offsets = rows_taken.T.cumsum().reshape(copies, -1).T - rows_taken
        row, total = offsets[1:], int(rows_taken.sum())

        columns = {
            "copy": np.repeat(np.arange(copies, dtype=np.int32), rows_taken.sum(0)),
            "start": np.ones(total, bool),
            "observation": np.empty((total, *space.frame_shape), space.dtype),
        }
        columns["start"][row] = False
        if first.legal is not None:
            columns["legal"] = np.ones((total, first.legal.shape[1]), bool)
        for name, values in per_step.items():
            columns[name] = np.zeros((total, *values.shape[2:]), values.dtype)
            columns[name][row] = values

        def show(rows: np.ndarray, view: View, frames: int) -> None:
            """Writes the newest `frames` of each observation so that they end at `rows`."""
            if space.stacked:
                columns["observation"][rows[:, None] + np.arange(1 - frames, 1)] = view.observation[:, -frames:]
            else:
                columns["observation"][rows] = view.observation
            if view.legal is not None:
                columns["legal"][rows] = view.legal

        if lead:
            show(offsets[0] + lead - 1, first, lead)
        for step, rows, over in zip(steps, row, ended, strict=True):
            show(rows, step.view, 1)
            if step.final is not None:
                show(rows[over] + space.stack, step.view.pick(over), space.stack)
        show(row[ended], finals, 1)
        if not self._plan.whole_episodes:
            return columns
        kept = np.arange(total) <= row[lengths - 1, np.arange(copies)][columns["copy"]]
        return {name: column[kept] for name, column in columns.items()}


def _join(views: list[View]) -> View:
    legal = [view.legal for view in views if view.legal is not None]
    return View(np.concatenate([view.observation for view in views]), np.concatenate(legal) if legal else None)
