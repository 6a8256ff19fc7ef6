"""From an environment's steps, through rows, to what the learner samples."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rig import Rig

from offbook.actors.rollouts import Rollouts
from offbook.core.chunks import Chunk, Stamp
from offbook.core.plans import Assignment, Plan
from offbook.core.spaces import Actions, Observations, Spaces
from offbook.envs.batch import Batch, Step, View
from offbook.learner.replay import Table
from offbook.learner.trajectories import Trajectories

CPU = torch.device("cpu")
RANDOM = {"kind": "epsilon-greedy", "high": 1, "low": 1, "annealed": 1, "gamma": 0.5}


class Film(Batch):
    """Every frame is a number of its own. It keeps each step, by its newest frame, to compare with."""

    clip_rewards = False

    def __init__(self, stack, seed, first_frame):
        self.spaces = Spaces(
            observations=Observations(shape=(stack, 1), dtype="float32", stacked=True), actions=Actions(choices=(2,))
        )
        self.stack, self.rng, self.frame, self.steps = stack, np.random.default_rng(seed), first_frame, {}

    def make(self, indices, workers, threads):
        super().__init__("film", self.spaces, len(indices))
        return self

    def frames(self, count):
        self.frame += count
        return list(range(self.frame - count, self.frame))

    def view(self, stacks):
        return View(np.array(stacks, np.float32).reshape(-1, self.stack, 1))

    def _reset(self, seeds):
        self.now = [self.frames(self.stack) for _ in seeds]
        return self.view(self.now)

    def _step(self, actions):
        reward, (terminated, truncated) = self.rng.random(self.copies), self.rng.random((2, self.copies)) < 0.15
        finals = []
        for copy, before in enumerate(self.now):
            self.now[copy] = after = before[1:] + self.frames(1)
            self.steps[before[-1]] = before, actions[copy], reward[copy], terminated[copy], after
            if terminated[copy] or truncated[copy]:
                finals.append(after)
                self.now[copy] = self.frames(self.stack)
        return Step(self.view(self.now), reward, terminated, truncated, self.view(finals) if finals else None)

    def close(self):
        pass


BLANK = SimpleNamespace(state_size=0, step=lambda seen, *others: (np.zeros((len(seen), 2), np.float32), None))


@given(st.integers(0, 2**32), st.integers(1, 4), st.integers(1, 6), st.integers(1, 5), st.integers(0, 200))
def test_samples_are_the_steps_that_were_played(seed, stack, rollout, n_step, spare):
    rng, copies = np.random.default_rng(seed), 3
    films = [Film(stack, [seed, actor], actor * 100_000) for actor in range(2)]
    plan, share = Plan(copies, rollout, ahead=1), Assignment(0, 0, range(copies), copies)
    actors = [Rollouts(film, plan, share, 1, rng) for film in films]
    replay = Trajectories(films[0].spaces.observations, 2 * copies * (rollout + 1) * (1 + stack) + spare, CPU)
    for sequence in range(30):
        actor = int(rng.random() < 0.2)  # one is slow, so its earlier rows may be gone when it next sends
        *_, (steps, columns, _) = actors[actor].collect(BLANK, RANDOM)
        replay.add(Chunk(Stamp(actor, 0, sequence, 1), steps, columns), np.ones(len(columns["start"])))
        played = films[0].steps | films[1].steps
        if replay.total <= replay.capacity:
            assert replay.priorities.sum() == len(played)
        drawn = replay.sample(1, 64, n_step, 0.5, rng)
        befores, afters = (replay.observations(slots)[..., 0].tolist() for slots in (drawn.before, drawn.after))
        for index, (before, after) in enumerate(zip(befores, afters, strict=True)):
            assert (before, replay.columns["action"][drawn.slot[index]]) == played[before[-1]][:2]
            reached, total, discount = before, 0, 1
            for _ in range(n_step):
                if reached[-1] in played:
                    _, _, reward, terminated, reached = played[reached[-1]]
                    total, discount = total + discount * reward, discount * 0.5 * (not terminated)
            assert (after, drawn.reward[index], drawn.discount[index]) == (reached, pytest.approx(total), discount)


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
def test_episodes_of_three_steps_are_stored_as_such_though_the_environment_reuses_its_array(algorithm):
    chunk = Rig(env="probes:Reusing-v0", algorithm=algorithm, envs=2, rollout=6).play()
    rows = chunk.columns
    assert chunk.notes == chunk.notes | {"returns": [1] * 4, "lengths": [3] * 4}
    assert rows["observation"][:, 0].tolist() == [0, 1, 2, 3, 0, 1, 2, 3, 0] * 2
    assert (rows["start"] == (rows["observation"][:, 0] == 0)).all()
    assert (rows["terminated"] == (rows["observation"][:, 0] == 3)).all()


def test_priorities_hold_after_wrapping_around(device):
    replay = Trajectories(Observations(shape=(), dtype="float32"), 3, torch.device(device))
    for sequence, priority in enumerate([50, 60, 70, 80, 90, 1, 3]):
        row = {
            "copy": [0],
            "start": [sequence == 0],
            "observation": np.float32([priority]),
            "reward": [0.0],
            "terminated": [False],
        }
        replay.add(
            Chunk(Stamp(0, 0, sequence, 1), 1, {name: np.array(v) for name, v in row.items()}), np.array([priority])
        )
    seen = replay.observations(replay.sample(1, 4000, 1, 0.9, np.random.default_rng(0)).after)
    assert [(seen == priority).float().mean().item() for priority in (1, 3)] == pytest.approx([0.25, 0.75], abs=0.001)


def test_a_chunk_larger_than_the_table_leaves_its_newest_rows():
    table = Table(Observations(shape=(), dtype="int64"), 4, CPU)
    table.append({"observation": np.arange(10), "twice": 2 * np.arange(10)})
    assert table.observations(np.arange(4)).tolist() == [8, 9, 6, 7]
    assert table.columns["twice"].tolist() == [16, 18, 12, 14]


def test_actors_give_each_step_its_first_priority_from_the_values_that_they_acted_on():
    rig = Rig(env="probes:Noise-v0", algorithm="dqn", envs=2, rollout=40, gamma=0.9, priority_alpha=0.5).rounds(1)
    rows = rig.log[0].columns
    steps = np.flatnonzero(~rows["start"])
    q = rig.learner.network(torch.tensor(rows["observation"])).detach().numpy()
    error = (
        rows["reward"][steps] + 0.9 * ~rows["terminated"][steps] * q[steps].max(1) - q[steps - 1, rows["action"][steps]]
    )
    assert rows["terminated"].any() and rows["truncated"].any()
    np.testing.assert_allclose(rig.learner.algorithm.replay.priorities[steps], np.abs(error) ** 0.5, atol=1e-3)


def test_atari_stacks_are_rebuilt_exactly_from_frames_stored_once(device):
    rig = Rig(env="ALE/Breakout-v5", algorithm="dqn", envs=2, rollout=150, replay_capacity=2000, device=device)
    batch, shown = rig.actors[0]._collector._batch, set()
    step = batch.step

    def watching(actions):
        result = step(actions)
        shown.update(stack.tobytes() for view in (result.view, result.final) if view for stack in view.observation)
        return result

    batch.step = watching
    rig.rounds(2)
    replay, episodes = rig.learner.algorithm.replay, rig.learner.tally.episodes
    assert episodes and len(replay) == 600 + 4 * (2 + episodes)
    stacks = replay.observations(replay.sample(1, 300, 3, 0.9, np.random.default_rng(0)).after).cpu().numpy()
    assert stacks.dtype == np.uint8 and all(stack.tobytes() in shown for stack in stacks)


def test_a_chunk_that_arrives_twice_counts_once():
    rig = Rig(env="probes:Noise-v0", algorithm="dqn", envs=2, rollout=5)
    rig.learner.intake.receive(2, dataclasses.replace(rig.play()))
    while rig.learner.step():
        pass
    assert rig.learner.tally.env_steps == 10
