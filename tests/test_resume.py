"""Determinism, checkpoints and the run's folder."""

import json

import numpy as np
import pytest
from rig import Rig, contents, weights_of
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from offbook.actors import load_policy
from offbook.cluster import Run, resume, train
from offbook.cluster.runs import locked
from offbook.cluster.segments import read_span
from offbook.cluster.workers import LearnerWorker
from offbook.core.checkpoints import LEARNER, checkpoint_paths, find_checkpoint
from offbook.core.errors import UserError
from offbook.core.packing import pack, unpack

SMALL = {"envs": 4, "rollout": 16, "network": {"hidden": [16]}}
REPLAYING = SMALL | {
    "algorithm": "dqn",
    "learning_starts": 50,
    "batch_size": 16,
    "replay_ratio": 4,
    "replay_capacity": 400,
    "target_every": 7,
    "prefetch": 2,
}
CASES = {
    "dqn": REPLAYING | {"env": "probes:Noise-v0"},
    "dqn-atari": REPLAYING | {"env": "ALE/Breakout-v5", "atari": {"frame_size": 36}},
    "ppo": SMALL | {"env": "Pendulum-v1", "algorithm": "ppo", "epochs": 2, "minibatch_size": 32},
    "alphazero": {
        "env": "tictactoe", "algorithm": "alphazero", "games": 64, "learning_starts": 50, "batch_size": 16,
        "replay_capacity": 300, "network": {"kind": "resnet", "width": 8, "blocks": 1}, "search": {"simulations": 4},
    },
}  # fmt: skip
every_case = pytest.mark.parametrize("settings", CASES.values(), ids=CASES)


def saved_weights(run):
    return weights_of(load_policy(run).network.network)


@pytest.mark.slow
@every_case
def test_a_seed_and_a_step_budget_fix_every_bit(run, settings):
    first, second, other = (saved_weights(run(steps=300, seed=seed, **settings)) for seed in (1, 1, 2))
    assert (first == second).all() and (first != other).any()


@pytest.mark.slow
@every_case
def test_a_runs_config_repeats_it(run, settings, tmp_path):
    first = run(steps=300, seed=3, **settings)
    assert (saved_weights(first) == saved_weights(train(first.path / "config.yaml", out=tmp_path / "again"))).all()


@every_case
def test_a_restored_learner_makes_the_updates_that_the_original_does(settings, device):
    rig = Rig(actors=2, device=device, stop={"env_steps": 10_000}, **settings).rounds(12)
    original, restored = rig.learner, rig.new_learner()
    if not rig.job.plan.on_policy:  # stop between two of a chunk's updates
        rig.play()
        assert original.step() and original.step() and original.replayed[0] > 1
    state, (first, last) = unpack(pack(original.state())), original.replayed
    restored.prepare_refill(state)
    for position in range(first, last + 1):
        restored.add(position, rig.log[position - 1])
    restored.load(state)

    before = weights_of(original.network)
    rig.rounds(2)
    for position, chunk in enumerate(rig.log[last:], last + 1):
        restored.intake.receive(position, chunk)
    while restored.step():
        pass
    assert (weights_of(original.network) != before).any() and restored.tally == original.tally
    tolerance = 0 if device == "cpu" else 0.05  # a GPU adds up in no fixed order
    after = weights_of(original.network)
    assert np.linalg.norm(weights_of(restored.network) - after) <= tolerance * np.linalg.norm(after - before)


@pytest.mark.parametrize("name", ["dqn", "dqn-atari", "alphazero"])
def test_resuming_with_an_empty_store_brings_back_the_replay_from_disk(run, name, monkeypatch):
    drawn = []

    def look(worker):
        replay = worker.learner.algorithm.replay
        drawn.append(
            pack(
                replay.columns
                | {
                    "observation": replay.observations(
                        np.arange(replay.capacity)[:, None].repeat(replay.space.stack, 1)
                    )
                }
            )
        )

    save, start = LearnerWorker.save, LearnerWorker.start
    monkeypatch.setattr(LearnerWorker, "save", lambda self: (look(self), save(self))[1])
    trained = run(steps=1500, **CASES[name])
    monkeypatch.setattr(LearnerWorker, "start", lambda self: (start(self), look(self))[0])
    resume(trained, stop={"env_steps": 1600})
    assert drawn[0] == drawn[1] != drawn[2]


def test_schedules_go_on_across_five_stops():
    settings = CASES["dqn"] | {"exploration": 0.9, "stop": {"env_steps": 768}}
    straight, stopped = Rig(**settings), Rig(**settings)
    for incarnation in range(1, 6):
        straight.rounds(2), stopped.rounds(2)
        for name in ("learning_rate", "annealed", "updates"):
            assert stopped.learner.metrics()[name] == straight.learner.metrics()[name]
        before, stopped = stopped, Rig(incarnation=incarnation, **settings)
        state, (first, last) = unpack(pack(before.learner.state())), before.learner.replayed
        stopped.learner.prepare_refill(state)
        for position in range(first, last + 1):
            stopped.learner.add(position, before.log[position - 1])
        stopped.learner.load(state)
        stopped.log = before.log
    # Learning starts at step 50 and an update is due every 8, so the last of 640 steps' updates stands at step 626.
    assert straight.learner.metrics()["learning_rate"] == pytest.approx(1e-3 * (1 - 626 / 768))


def test_a_larger_budget_plans_the_schedules_anew(run):
    trained = run(steps=64, **CASES["ppo"])
    assert resume(trained, stop={"env_steps": 256}).summary["learning_rate"] == pytest.approx(1e-3 / 4)


def test_resume_goes_on_from_where_the_run_stood_and_applies_overrides(run, device):
    first = run(steps=640, device=device, **CASES["dqn"])
    before = first.summary
    after = resume(first, stop={"env_steps": 1280}, learning_rate=0.125, final_learning_rate=1, device="cpu").summary
    assert (after["env_steps"], after["updates"], after["learning_rate"]) == (1280, (1280 - 50) // 8 * 2, 0.125)
    assert after["seconds"] > before["seconds"] and after["version"] > before["version"]
    assert "learning_rate: 0.125" in (first.path / "config.yaml").read_text()


@pytest.mark.parametrize(
    "change", [{"network": {"hidden": [8]}}, {"env": "CartPole-v1"}, {"algorithm": "ppo"}, {"replay_capacity": 999}]
)
def test_a_change_that_cannot_be_applied_is_refused_and_nothing_is_touched(run, change):
    first = run(steps=64, **CASES["dqn"])
    before = contents(first)
    with pytest.raises(UserError, match=f"{next(iter(change))}.* cannot change"):
        resume(first, **change)
    assert contents(first) == before


def test_editing_the_runs_config_does_not_get_round_that(run):
    config = run(steps=64, **CASES["dqn"]).path / "config.yaml"
    config.write_text(config.read_text().replace("replay_capacity: 400", "replay_capacity: 200"))
    with pytest.raises(UserError, match="replay_capacity cannot change from 400 to 200"):
        resume(config.parent)


def test_train_with_resume_starts_the_run_or_continues_it(tmp_path):
    steps = [
        train(out=tmp_path, resume=True, actors=0, stop={"env_steps": n}, **CASES["ppo"]).summary["env_steps"]
        for n in (64, 64, 192)
    ]
    assert steps == [64, 64, 192]
    assert [row["env_steps"] for row in Run(tmp_path).metrics] == [64, 192]


def test_work_after_the_last_checkpoint_is_neither_shown_nor_replayed(run):
    trained = run(steps=128, **CASES["dqn"])
    resume(trained, stop={"env_steps": 256})
    lost = checkpoint_paths(trained.path)[-1]
    lost.rename(trained.path.with_name("lost"))  # as if killed just before it was written
    resume(trained, stop={"env_steps": 192})
    resume(trained, stop={"env_steps": 320})
    manifest = find_checkpoint(trained).manifest
    positions = [
        position for position, _ in read_span(trained.path / "replay", manifest["replayed"], manifest["segments"])
    ]
    assert positions == [1, 2, 3, 4, 5]
    steps = [row["env_steps"] for row in trained.metrics]
    assert steps == sorted(steps) and {128, 192, 320} <= set(steps) and 256 not in steps
    assert {event.step for event in EventAccumulator(str(trained.path)).Reload().Scalars("updates")} == set(steps)


def test_the_newest_three_checkpoints_and_the_best_are_kept_with_just_the_replay_that_they_need(run):
    trained = run(steps=640, **CASES["dqn"])
    scores = [trained.summary["episode_return"]]
    for budget in range(2, 9):
        scores.append(resume(trained, stop={"env_steps": 640 * budget}).summary["episode_return"])
    kept = [find_checkpoint(path) for path in checkpoint_paths(trained.path)]
    best = find_checkpoint(trained.path / trained.summary["best_checkpoint"])
    assert best.manifest["score"] >= max(scores)
    assert len(kept) == 3 + (best not in kept[-3:]) and kept[-1].manifest["metrics"]["env_steps"] == 640 * 8
    needed = {name for checkpoint in kept for name in checkpoint.manifest["segments"]}
    assert {path.name for path in (trained.path / "replay").iterdir()} == needed and len(needed) <= 4


def test_an_on_policy_run_keeps_no_replay_and_its_folder_holds_what_is_promised(run):
    trained = run(steps=128, **CASES["ppo"])
    assert not list((trained.path / "replay").iterdir())
    for row in (*trained.metrics, trained.summary):
        assert {"seconds", "env_steps", "updates", "episode_return"} <= set(row)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "harm", [flip_a_bit, lambda path: path.write_bytes(path.read_bytes()[:40]), lambda path: path.unlink()]
)
@pytest.mark.parametrize(
    "file", ["checkpoints/*/checkpoint.json", "checkpoints/*/policy.*", "checkpoints/*/learner.*", "replay/*"]
)
def test_a_damaged_checkpoint_is_named_and_nothing_is_overwritten(run, file, harm):
    trained = run(steps=128, **CASES["dqn"])
    harm(harmed := next(trained.path.glob(file)))
    before = contents(trained)
    with pytest.raises(UserError, match=f"000001 is damaged.*{harmed.name}"):
        resume(trained, stop={"env_steps": 256})
    assert contents(trained) == before


def test_a_checkpoint_from_a_later_format_says_so(run):
    manifest = next(run(steps=64, **CASES["ppo"]).path.glob("checkpoints/*/checkpoint.json"))
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(UserError, match="newer offbook"):
        load_policy(manifest.parent)


def test_a_policy_loads_without_the_learners_state(run):
    trained = run(steps=64, **CASES["ppo"])
    next(trained.path.glob(f"checkpoints/*/{LEARNER}")).unlink()
    assert load_policy(trained).act([1, 0, 0]).shape == (1,)


def test_two_drivers_cannot_write_one_run(run):
    trained = run(steps=64, **CASES["ppo"])
    with locked(trained.path), pytest.raises(UserError, match="another process"):
        resume(trained)
