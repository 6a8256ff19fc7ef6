"""Files of steps: written, read as people save them, refused by row, and learned from."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pyarrow as pa
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.testing import assert_allclose, assert_array_equal
from probes import Probe
from pyarrow import parquet
from rig import command, weights_of
from test_spaces import Random

from offbook.actors import load_policy
from offbook.cluster import evaluate, record, resume, train
from offbook.core.devices import CPU
from offbook.core.errors import UserError
from offbook.core.spaces import Actions, Observations, Spaces
from offbook.learner.rewards import load_reward
from offbook.learner.rewards.demonstrations import read_log
from offbook.learner.trajectories import Trajectories

SPACES = Spaces(observations=Observations(shape=(2,), dtype="float32"), actions=Actions(choices=(2,)))
CLEAN = """eps_id,obs_0,obs_1,actions,rewards,terminateds
a,0.5,1,0,1.5,false
a,1.5,2,1,2,true
b,2.5,3,1,3,false
b,3.5,4,0,4,false
b,4.5,5,0,5,false
"""


def read(folder, text, needs=("outcomes", "rewards")):
    (path := Path(folder, "steps.csv")).write_bytes(text.encode())
    return read_log(str(path), SPACES, needs)


def test_without_next_observations_a_step_leads_to_the_next_row_and_the_last_of_a_cut_episode_is_left_out(tmp_path):
    log = read(tmp_path, CLEAN)
    assert log.steps["reward"].tolist() == [1.5, 2, 3, 4] and log.first.tolist() == [True, False, True, False]
    assert log.steps["after"][:, 1].tolist() == [2, 2, 4, 5]
    assert log.steps["terminated"].tolist() == [0, 1, 0, 0] and log.steps["truncated"].tolist() == [0, 0, 0, 1]
    assert len(read(tmp_path, CLEAN, ()).first) == 5
    with pytest.raises(UserError, match="no column new_obs, and a learned reward depends"):
        read(tmp_path, CLEAN, ("outcomes", "endings"))


def test_with_next_observations_alone_an_episode_is_cut_where_the_rows_jump(tmp_path):
    text = "obs,action,new_obs,terminated\n0 0,0,1 1,0\n1 1,0,2 2,0\n0 0,0,1 1,1\n0 0,0,1 1,0"
    assert read(tmp_path, text, ("outcomes",)).steps["truncated"].tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.replace("true\n", "true\n\n,,,,,\n \n").replace(",", " , "),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").upper(),
        CLEAN.replace(
            "eps_id,obs_0,obs_1,actions,rewards,terminateds", "Episode,obs[1],Obs 2,action,reward,terminated"
        ),
        "episode,obs,action,reward,terminated\n"
        'a,"[0.5, 1]",0,1.5,0\nb,[2.5 3. ],1,3,0\na,"(np.float32(1.5),2)",1.0,2,1\nb,3.5 4,0,4,0\nb,4.5 5,0,5,0',
    ],
)
def test_a_csv_as_people_save_it_reads_as_the_clean_one(tmp_path, text):
    np.testing.assert_equal(read(tmp_path, text).steps, read(tmp_path, CLEAN).steps)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("b,3.5,4,0", "\nb,3.5,4,2", "row 6: the action 2.0 is impossible: actions are whole numbers from 0 to 1"),
        ("b,3.5,4,0", "b,3.5,4,0.5", "row 5: the action 0.5 is impossible"),
        ("b,3.5", "b,3.5,7", "row 5: it has 7 cells, and the header has 6"),
        ("2.5", "", "row 4: obs_0 is empty"),
        ("2.5", "two", "row 4: obs_0 holds 'two', which is no number"),
        ("2.5", "nan", r"row 4: obs is \[nan, 3.0\], which is outside its space"),
        ("2.5", "(2.5)", r"row 4: obs_0 holds '\(2.5\)'"),
        ("3,false", '3,"false', "row 4: a quote in terminateds is not closed"),
        (
            CLEAN,
            CLEAN.replace(",", ";").replace("0.5", "0,5"),
            "row 3: obs_0 has a point, in a file with decimal commas",
        ),
        ("2.5", "[1 2]", "row 4: obs_0 has 2 numbers, where 1 is needed"),
        ("1.5,false", "1e99,false", "row 2: the reward is inf"),
        ("true", "2", "row 3: terminated is 2.0"),
        ("actions", "moves", "no column actions. It has: eps_id, obs_0"),
        ("terminateds", "done", "no column terminateds, to tell a true ending"),
        ("eps_id", "name", "no column new_obs, eps_id or truncateds"),
        ("rewards", "score", "no column rewards"),
        ("obs_1", "other", "1 columns of obs, and the environment's has 2"),
        ("obs_1", "obs_2", "no column obs_1"),
        ("rewards", "Action", "two columns for one thing"),
        (CLEAN.partition("\n")[2], "", "holds no step"),
    ],
)
def test_a_fault_is_named_by_its_row_or_column(tmp_path, old, new, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, CLEAN.replace(old, new))


def test_a_parquet_files_faults_are_named_by_row(tmp_path):
    grid = SPACES.model_copy(update={"observations": Observations(shape=(2, 3), dtype="uint8")})
    for seen, spaces, message in [
        ([[1, 2], [1, 2, 3]], SPACES, "row 2: obs has 3 numbers"),
        ([[1, 2], [1, None]], SPACES, "row 2: obs is empty"),
        ([[[1, 2]] * 3] * 2, grid, r"row 1: obs has the shape \(3, 2\)"),
        ([[1] * 6, [256] * 6], grid, "row 2: obs is .256"),
    ]:
        parquet.write_table(pa.table({"obs": seen, "actions": [0, 1]}), tmp_path / "a.parquet")
        with pytest.raises(UserError, match=message):
            read_log(str(tmp_path), spaces, ())


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
@pytest.mark.parametrize(
    ("seen", "taken", "masks"),
    [
        (Box(-1, 1, (2, 3), np.float64), Box(10, 20, (2,)), None),
        (Discrete(5, start=-2), Discrete(3, start=-1), "info"),
        (Tuple([Discrete(3), Box(0, 255, (2,), np.uint8)]), MultiBinary(2), None),
        (
            Dict({"Arm 1": Box(0, 1, (2,)), "a": Box(0, 1, ()), "b": Dict(c=MultiDiscrete([2, 3]))}),
            MultiDiscrete([2, 3]),
            "key",
        ),
    ],
)
def test_what_is_recorded_is_what_the_environment_saw(run, tmp_path, seen, taken, masks, suffix):
    steps = []

    class Watched(Random):
        def step(self, action):
            observation, reward, _, _, info = super().step(action)
            steps.append((observation, action))
            return observation, reward, len(steps) % 5 == 0, False, info

    env = partial(Watched, seen, taken, masks)
    trained = run(env=env, algorithm="ppo", steps=1, envs=1, rollout=8, epochs=1)
    result = record(trained, tmp_path / f"shown{suffix}", episodes=3, sample=True, env=env)
    policy = load_policy(trained)
    log = read_log(result["file"], policy.spaces)
    assert log.first.sum() == 3 and len(log.first) == result["steps"] and log.steps["terminated"].sum() == 3
    for (observation, action), after, chosen in zip(
        steps[::-1], *(log.steps[k][::-1] for k in ("after", "action")), strict=False
    ):
        assert_array_equal(policy._read(observation, None, False)[0][0], after)
        assert_allclose(policy.spaces.actions.to_env(chosen[None])[0], action, rtol=1e-6)
    assert not masks or not log.steps["legal"].all()
    assert run(env=env, algorithm="iq-learn", demonstrations=result["file"], steps=1).summary["updates"]


def test_stacked_frames_come_out_of_the_replay_as_they_were_recorded(run, tmp_path):
    trained = run(
        env="ALE/Breakout-v5",
        algorithm="ppo",
        atari={"frame_size": 36},
        max_episode_steps=600,
        steps=1,
        envs=2,
        rollout=2,
    )
    record(trained, tmp_path / "shown", episodes=3, sample=True)
    log = read_log(str(tmp_path / "shown"), spaces := load_policy(trained).spaces)
    replay = Trajectories(spaces.observations, log.rows, CPU)
    for chunk in log.chunks():
        replay.add(chunk, np.ones(len(chunk.columns["start"])))
    assert log.first.sum() == 3 and replay.total == log.rows
    for name, slots in zip(("before", "after"), replay.around(np.flatnonzero(replay.priorities)), strict=True):
        assert_array_equal(replay.observations(slots), log.steps[name])


BY_RLLIB = """
import sys
from offbook.cluster.launcher import private_ray
with private_ray(False, cpus=1):
    import ray
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.offline.offline_env_runner import OfflineSingleAgentEnvRunner
    ray.data.DataContext.get_current().read_op_min_num_blocks = 2
    for name, compressed in (("plain", []), ("pickled", ["obs"])):
        config = PPOConfig().environment("Pendulum-v1").offline_data(
            output=f"{sys.argv[1]}/{name}", output_write_episodes=False, output_compress_columns=compressed
        )
        OfflineSingleAgentEnvRunner(config=config).sample(num_timesteps=8)
    assert ray.data.read_parquet(f"{sys.argv[1]}/ours.parquet").take_batch(200)["new_obs"].shape == (200, 3)
"""


@pytest.mark.slow
def test_rllibs_plain_columns_load_its_pickles_are_refused_and_it_reads_ours(run, tmp_path):
    pytest.importorskip("ray.rllib")
    record(trained := run(env="Pendulum-v1", algorithm="ppo", steps=1, envs=1), tmp_path / "ours.parquet", episodes=1)
    done = subprocess.run([sys.executable, "-c", BY_RLLIB, tmp_path], capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    log = read_log(str(tmp_path / "plain"), spaces := load_policy(trained).spaces)
    assert len(log.first) == 8 and log.first.sum() == 1
    (_, sine, speed), torque = log.steps["before"].T, spaces.actions.to_env(log.steps["action"])[:, 0]
    assert_allclose(log.steps["after"][:, 2], speed + 0.05 * (15 * sine + 3 * torque), atol=1e-4)  # its units
    with pytest.raises(UserError, match=r"pickled.*output_compress_columns=\[\]"):
        read_log(str(tmp_path / "pickled"), spaces)
    parquet.write_table(pa.table({"item": [b"an episode"]}), tmp_path / "episodes.parquet")
    with pytest.raises(UserError, match="output_write_episodes=False"):
        read_log(str(tmp_path / "episodes.parquet"), spaces)


class Ledge(Probe):
    """Action 1 ends the episode, at any step. It pays nothing."""

    def move(self, action):
        return 0.0, action == 1

    def observe(self):
        return np.array([self.t / 10], np.float32)


def ledge_file(folder, jump_at):
    rows = [f"{t / 10},{int(t == jump_at)},{t == jump_at},{t == 9}" for t in range(min(jump_at, 9) + 1)]
    (path := folder / "ledge.csv").write_text("\n".join(["obs,action,terminated,truncated", *rows * 3]))
    return path


@pytest.mark.parametrize(("jump_at", "length"), [(2, 3), (99, 10)])
def test_an_agent_on_the_recovered_reward_ends_or_lasts_as_the_expert_does(run, tmp_path, jump_at, length, device):
    task = {"env": Ledge, "max_episode_steps": 10}
    shown = ledge_file(tmp_path, jump_at)
    inverse = run(**task, algorithm="iq-learn", demonstrations=shown, steps=20_000, learning_rate=0.01, device=device)
    reward = load_reward(inverse)
    assert reward([0.0], 0, [0.1]) == pytest.approx(
        reward([[0.0]] * 2, [0, 1], [[0.1]] * 2, [False, True])[0], abs=1e-5
    )
    agent = run(
        **task, algorithm="ppo", reward=inverse, steps=3000, rollout=16, epochs=4, learning_rate=0.01, device=device
    )
    assert record(agent, tmp_path / "played.csv", episodes=1)["steps"] == length
    assert agent.summary["episode_return"] == 0 and agent.summary["learned_return"]


@pytest.fixture(scope="module")
def balanced(tmp_path_factory):
    """Five episodes of a rule that balances the pole, with no rewards."""
    env, rows = gymnasium.make("CartPole-v1"), []
    for episode in range(5):
        (seen, _), over = env.reset(seed=episode), False
        while not over:
            after, _, ended, cut, _ = env.step(action := int(seen @ [0.1, 0.5, 3, 1] > 0))
            rows.append({"obs": seen, "actions": action, "new_obs": after, "terminateds": ended})
            seen, over = after, ended or cut
    parquet.write_table(pa.Table.from_pylist(rows), path := tmp_path_factory.mktemp("shown") / "pole.parquet")
    return path


def test_cloning_ends_by_itself_balances_the_pole_and_starts_ppo(run, balanced, tmp_path):
    done = command("train", "env=CartPole-v1", "algorithm=bc", f"demonstrations={balanced}", "--out", tmp_path / "bc")
    assert done.returncode == 0 and "2,500" in done.stderr and "1,024 updates, loss" in done.stdout
    assert evaluate(tmp_path / "bc", episodes=8)["mean"] >= 475
    improved = run(
        env="CartPole-v1", algorithm="ppo", start_from=tmp_path / "bc", steps=1, envs=4, rollout=500, epochs=1
    )
    assert improved.summary["episode_return"] > 200


class Unplayable(Probe):
    action_space = Discrete(3)

    def move(self, action):
        raise AssertionError("it was stepped")


def test_offline_dqn_beats_the_logs_policy_and_only_the_penalty_keeps_it_from_what_was_never_tried(
    run, tmp_path, device
):
    rows = [f"0,{action},{reward},1,true" for action, reward in [(0, -9)] * 3 + [(1, -5)]]
    (path := tmp_path / "log.csv").write_text("\n".join(["obs,action,reward,new_obs,terminated", *rows]))
    settings = {"env": Unplayable, "algorithm": "dqn", "demonstrations": path, "loss": "mse", "dueling": False}
    settings |= {"steps": 10_000, "batch_size": 32, "learning_rate": 0.02, "network": {"hidden": []}, "device": device}
    assert [load_policy(run(**settings, **own)).act([0.0]) for own in ({}, {"conservative": 0})] == [1, 2]


def test_an_offline_run_resumes_to_the_bit_when_its_file_is_gone(run, tmp_path):
    settings = {
        "env": Ledge,
        "algorithm": "iq-learn",
        "demonstrations": ledge_file(tmp_path, 4),
        "final_learning_rate": 1,
    }
    whole, half = (run(**settings, steps=steps) for steps in (4096, 2048))
    settings["demonstrations"].unlink()
    resume(half, stop={"env_steps": 3000})
    assert train(**settings, out=half, resume=True).summary["env_steps"] == 4096  # as a job does, with the run's budget
    assert_array_equal(*(weights_of(load_policy(one).network.network) for one in (whole, half)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"demonstrations": None}, "Give demonstrations=PATH"),
        ({"demonstrations": "gone.csv"}, "is no file or folder"),
        ({"actors": 2}, "has no actors"),
        ({"stop": {"episodes": 3}}, "plays no episodes"),
        ({"algorithm": "dqn"}, "no column rewards"),
        ({"algorithm": "ppo"}, "'demonstrations' is not a setting of ppo"),
        ({"env": "Acrobot-v1"}, "row 1: obs has 4 numbers, where 6 are needed"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(balanced, settings, message):
    with tempfile.TemporaryDirectory() as folder, pytest.raises(UserError, match=message):
        try:
            train(**{"env": "CartPole-v1", "algorithm": "bc", "demonstrations": balanced, "out": folder} | settings)
        finally:
            assert not any(Path(folder).iterdir())


def test_record_overwrites_nothing(run, balanced):
    with pytest.raises(UserError, match="exists already"):
        record(run("cartpole-ppo", steps=1), balanced)
