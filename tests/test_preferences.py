"""A reward from preferences: the relabelling, the synthetic teacher, and the page on which a person answers."""

import re
import signal

import numpy as np
import pytest
import requests
import torch
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from playwright.sync_api import expect
from probes import Probe
from rig import Rig, started, wait_for

from offbook.actors import load_policy
from offbook.cluster import Run, resume
from offbook.core.errors import RunError, UserError
from offbook.core.packing import pack, unpack
from offbook.core.spaces import Actions, Observations, Spaces
from offbook.learner.rewards import load_reward
from offbook.learner.rewards.clips import Clip, Cutter, Reel, disputed
from offbook.learner.rewards.labels import Answer, Answers, write_answer
from offbook.learner.rewards.models import Ensemble, Moves
from offbook.learner.rewards.preferences import Label

SPACES = Spaces(observations=Observations(shape=(1,), dtype="float32"), actions=Actions(choices=(2,)))
TEACHER = {
    "teacher": "synthetic",
    "comparisons": 40,
    "clip_steps": 4,
    "updates": 8,
    "hidden": [8],
    "learning_rate": 0.03,
}
QUICK = {"algorithm": "ppo", "reward": "preferences", "envs": 8, "rollout": 16, "epochs": 4, "learning_rate": 0.01}


@given(
    st.lists(st.tuples(st.integers(1, 12), st.booleans()), min_size=1, max_size=4), st.integers(1, 5), st.integers(1, 7)
)
def test_clips_are_the_same_however_steps_arrive_and_never_span_episodes(episodes, length, piece):
    cutter, clips, wanted = Cutter(SPACES.observations, length), [], []
    for steps, terminated in episodes:
        t = np.arange(steps)
        moves = Moves(t[:, None], t % 2, t[:, None] + 1, terminated & (t == steps - 1))
        for first in range(0, steps, piece):
            span = slice(first, first + piece)
            clips += cutter.add(moves.pick(span), t[span], first + piece >= steps)
        spans = [t[first : first + length] for first in range(0, steps, length)]
        wanted += [moves.pick(span) for span in spans if len(span) in (length, steps) or terminated]
    reel = Reel([clip for clip, _ in clips], SPACES.observations)
    assert len(clips) == len(wanted)
    for index in reversed(range(len(clips))):
        np.testing.assert_equal(reel.moves(np.array([index]))[0], wanted[index])
        assert_array_equal(clips[index][1], wanted[index].before[:, 0])


def test_the_pairs_that_the_members_dispute_come_first(monkeypatch):
    worth = torch.tensor([[0, 0, 3, -3, 9, 9], [0, 0, -3, 3, 9, 8.0]])
    ensemble = Ensemble(SPACES, 2, ())
    monkeypatch.setattr(ensemble, "each", lambda moves: worth[:, moves.after[:, 0]])
    clips = [Clip(np.array([[0], [index]]), np.zeros(1, int), False) for index in range(6)]
    assert [set(pair) for pair in disputed(ensemble, clips, 9)] == [{2, 3}, {4, 5}, {0, 1}]


@pytest.mark.parametrize("env", ["probes:Noise-v0", "ALE/Breakout-v5"])
def test_the_replay_holds_the_newest_reward_of_each_step_also_in_a_restored_learner(env, device):
    settings = {"env": env, "algorithm": "dqn", "reward": "preferences", "envs": 4, "rollout": 3, "device": device}
    settings |= {"preferences": TEACHER | {"updates": 1, "comparisons": 8}, "stop": {"env_steps": 300}}
    rig = Rig(actors=2, replay_capacity=200, **settings, **{"atari": {"frame_size": 36}} if "ALE" in env else {})
    original, restored = rig.rounds(30).learner, rig.new_learner()
    state, (first, last) = unpack(pack(original.state())), original.replayed
    restored.prepare_refill(state)
    for position in range(first, last + 1):
        restored.add(position, rig.log[position - 1])
    restored.load(state)
    assert restored.metrics()["synthetic_labels"] == 8
    np.testing.assert_equal(*(unpack(pack(learner.state()))["preferences"] for learner in (original, restored)))
    for learner in (original, restored):
        replay, slots = learner.algorithm.replay, np.flatnonzero(original.algorithm.replay.priorities)
        before, after = (replay.observations(rows).cpu().numpy() for rows in replay.around(slots))
        wanted = original.rewards.reward.of(
            Moves(before, replay.columns["action"][slots], after, replay.columns["terminated"][slots])
        )
        assert wanted.std() > 0 and "error" not in replay.columns
        assert_allclose(replay.columns["reward"][slots], wanted, atol=2e-2 if device == "cuda" else 1e-3)


def test_learned_returns_add_up_across_chunks():
    rig = Rig(actors=2, env="probes:CutAtFive-v0", **QUICK | {"rollout": 3})
    rig.learner.rewards.reward.of = lambda moves: np.full(len(moves.action), 2, np.float32)
    metrics = rig.rounds(6).learner.metrics()
    assert (metrics["learned_return"], metrics["episode_return"]) == (10, 5)


class Dial(Probe):
    """It pays for actions near 12."""

    action_space = Box(10, 20, (1,))

    def observe(self):
        return self.np_random.random(1, np.float32)

    def move(self, action):
        return -abs(action[0] - 12), False


def prefers_18(observation, action, next_observation):
    return -abs(action[0] - 18)


@pytest.mark.parametrize(("teacher", "goal"), [({"noise": 0.1}, 12), ({"teacher": prefers_18}, 18)])
def test_each_teacher_gets_the_behaviour_that_it_prefers(run, teacher, goal, device):
    trained = run(env=Dial, max_episode_steps=8, **QUICK, preferences=TEACHER | teacher, steps=3000, device=device)
    assert abs(load_policy(trained).act([0.5])[0] - goal) < 2.01 and trained.summary["synthetic_labels"] == 40
    assert load_reward(trained)([0.5], [goal], [0.5]) > load_reward(trained)([0.5], [30 - goal], [0.5])


class Exit(Probe):
    """Action 1 ends the episode, and each step pays `pay`."""

    def move(self, action):
        return self.pay, action == 1


@pytest.mark.parametrize(("pay", "action"), [(1.0, 0), (-1.0, 1)])
def test_a_teacher_can_prefer_lasting_or_ending(run, pay, action):
    trained = run(env=Exit, env_args={"pay": pay}, max_episode_steps=8, **QUICK, preferences=TEACHER, steps=2000)
    assert load_policy(trained).act([0.0]) == action


@pytest.mark.parametrize(("algorithm", "own"), [("ppo", {}), ("dqn", {"learning_starts": 20})])
def test_nothing_of_the_true_reward_reaches_the_agent(run, algorithm, own):
    settings = {"env": Exit, "algorithm": algorithm, "reward": "preferences", "envs": 2, "rollout": 8} | own
    settings["preferences"] = TEACHER | {"teacher": lambda before, action, after: after[0], "comparisons": 4}
    paid, charged = (load_policy(run(**settings, env_args={"pay": pay}, steps=200)) for pay in (1.0, -7.0))
    np.testing.assert_equal(paid.snapshot.weights, charged.snapshot.weights)


def test_before_the_first_answer_the_policy_stays_as_it_is_and_the_reward_is_refused(run):
    settings = {"env": "probes:Noise-v0", **QUICK}
    short, long = (run(**settings, steps=steps) for steps in (1, 400))
    assert_array_equal(*(load_policy(one).snapshot.weights["head.weight"] for one in (short, long)))
    with pytest.raises(UserError, match="has learned from no answer"):
        run(**settings | {"reward": long}, steps=1)


def test_an_answer_that_is_undone_is_unlearned():
    learner = Rig(env="probes:Noise-v0", **QUICK, preferences={"updates": 30, "learning_rate": 0.01}).learner
    clip = lambda x: Clip(np.full((2, 1), x, np.float32), np.zeros(1, int), False)  # noqa: E731
    learner.tally.seconds = 1e6  # or a round on a slow machine would use up its share of the time
    sound = {"a": Label(clip(0), clip(0.2), 0), "b": Label(clip(0.2), clip(0.4), 0), "c": Label(clip(0), clip(1), 0)}
    for news, rises in ((sound | {"slip": Label(clip(0.6), clip(0.9), 1)}, False), ({"slip": None}, True)):
        learner.preferences.hear(news)
        while learner.step():
            pass
        assert (learner.rewards.reward([0.9], 0, [0.9]) > learner.rewards.reward([0.6], 0, [0.6])) == rises


def test_a_teacher_that_fails_is_named(run):
    with pytest.raises(RunError, match=r"teacher .* must give one number"):
        run(env=Dial, **QUICK, preferences=TEACHER | {"teacher": lambda *step: [1, 2]}, steps=500)


def test_the_log_outlasts_a_torn_line_and_the_last_answer_for_a_pair_counts(tmp_path):
    clips = (Clip(np.zeros((2, 1), np.float32), np.zeros(1, int), False),) * 2
    answers, (one, two) = Answers(tmp_path), ("a" * 32, "b" * 32)
    write_answer(tmp_path, Answer(pair=one, answer="right"), clips)
    with (tmp_path / "labels/answers.jsonl").open("a") as log:
        log.write('{"pair": "ccc')
    assert answers.news()[one].preference == 0
    for pair, answer in ((two, "equal"), (one, "undone")):
        write_answer(tmp_path, Answer(pair=pair, answer=answer), clips)
    for reader in (answers, Answers(tmp_path)):
        assert (news := reader.news())[one] is None and news[two].preference == 0.5 and not reader.news()
    (tmp_path / f"labels/{two}.safetensors").write_bytes(b"junk")
    with pytest.raises(UserError, match="cannot be read"):
        Answers(tmp_path).news()


@pytest.mark.slow
def test_a_person_labels_by_keyboard_the_run_is_killed_and_resumed_and_has_every_answer(browser, tmp_path, run):
    out, words = tmp_path / "run", ["env=dyna-maze", "algorithm=ppo", "reward=preferences", "envs=2", "epochs=1"]
    words += ["preferences.updates=5", "preferences.clip_steps=5", "actors=1", "dashboard=false", "device=cpu"]
    newest = lambda: (Run(out).metrics or [{}])[-1]  # noqa: E731
    with started("train", *words, "--out", out) as driver:
        wait_for((out / "config.yaml").exists)
        with started("label", out, "--no-browser") as server:
            address = re.search(r"http://127.0.0.1:\d+/", server.stdout.readline())[0]
            wait_for(lambda: newest().get("updates"))  # it does not wait for answers
            page, faults = browser.new_page(viewport={"width": 360, "height": 640}), []
            page.on("pageerror", lambda error: faults.append(error))
            page.route(lambda url: not url.startswith(address), lambda route: (faults.append(route), route.abort()))
            page.goto(address)

            def press(key, count):
                expect(page.locator("[data-answer=left]")).to_have_attribute("aria-disabled", "false")
                pair = page.locator("#clips").get_attribute("data-pair")
                page.keyboard.press(key)
                expect(page.get_by_role("status")).to_contain_text(f"{count} answer")
                return pair

            given = {press(key, n): key for n, key in enumerate(["ArrowLeft", "ArrowRight", "ArrowDown"], 1)}
            press("u", 2)
            assert press("ArrowUp", 3) == list(given)[-1]
            wait_for(lambda: newest()["labels"] == 3 and newest()["learned_return"] != 0 and "reward_loss" in newest())
            assert (
                page.evaluate(
                    "new Set(document.querySelector('canvas').getContext('2d').getImageData(0, 0, 288, 192).data).size"
                )
                > 4
            )
            assert not faults and page.evaluate("document.documentElement.scrollWidth") <= 360

            pair = requests.get(address + "question", timeout=30).json()["pair"]
            for headers in ({}, {"Origin": "http://example.com"}, {"Origin": "http://a.test", "Host": "a.test"}):
                answer = {"pair": pair, "answer": "left"}
                assert requests.post(address, json=answer, headers=headers, timeout=30).status_code == 403
            stale = {"pair": next(iter(given)), "answer": "right"}
            assert requests.post(address, json=stale, headers={"Origin": address[:-1]}, timeout=30).status_code == 400

            given[press("ArrowDown", 4)] = given[press("ArrowLeft", 5)] = None
            for process in (server, driver):
                process.send_signal(signal.SIGKILL)
                process.wait(30)
    (answers := Answers(out)).refresh()
    assert answers.latest == dict(zip(given, ["left", "right", "equal", "unsure", "left"], strict=True))
    summary = resume(out, actors=0, stop={"env_steps": newest()["env_steps"] // 100 + 1000}).summary
    assert summary["labels"] == 4
    second = run(env="dyna-maze", **QUICK, preferences={"labels_from": out, "updates": 1}, steps=1)
    assert second.summary["labels"] == 4 and "reward_loss" in second.summary
