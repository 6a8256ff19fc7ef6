"""Runs on a Ray cluster of three nodes, and the Kubernetes manifests. `k8s/validate.py` shows them to an API server."""

import json
import os
import socket
import subprocess
import time
from pathlib import Path

import pytest
import torch
import yaml
from nodes import DASHBOARD, HEAD, Cluster, isolated, sh, until
from rig import ROOT, command, newest_row, started, wait_for

from offbook.cluster import Run, config, sources, train
from offbook.cluster.placement import place_on_cluster
from offbook.core.errors import UserError

JOB, *_ = yaml.safe_load_all((ROOT / "k8s/base/rayjob.yaml").read_text())
GROUPS = [JOB["spec"]["rayClusterSpec"]["headGroupSpec"], *JOB["spec"]["rayClusterSpec"]["workerGroupSpecs"]]
PASSWORD = "hunter2hunter2"


def the_jobs_command():
    from ray.job_submission import JobSubmissionClient
    from ray.util import state

    # What the manifests mount, and Redis by their own command, under its Service's name.
    Path("hosts").write_text(f"127.0.0.1 localhost\n{HEAD} offbook-redis {os.uname().nodename}\n")
    sh(f"mount --bind hosts /etc/hosts && mkdir /mnt/settings /mnt/runs && cp {ROOT}/k8s/base/run.yaml /mnt/settings")
    cluster = Cluster(
        OFFBOOK_REDIS_PASSWORD=PASSWORD, RAY_health_check_period_ms="1000", RAY_health_check_timeout_ms="2000"
    )
    _, deployment, _ = yaml.safe_load_all((ROOT / "k8s/base/redis.yaml").read_text())
    redis = deployment["spec"]["template"]["spec"]["containers"][0]["command"]
    client, run = JobSubmissionClient(DASHBOARD), Run(Path("/mnt/runs/selfplay"))

    def submit(name):
        sh(f"ray job submit --address {DASHBOARD} --submission-id {name} --no-wait -- {JOB['spec']['entrypoint']}")
        return client, name

    def stop(name):
        client.stop_job(name)
        wait_for(lambda: client.get_job_status(name).is_terminal())
        assert "Stopped, with a checkpoint" in client.get_job_logs(name), client.get_job_logs(name)

    job = submit("first")  # before it has a Redis or a node
    wait_for(
        lambda: "Waiting for a node for the learner, with 1 learner (the cluster has no" in client.get_job_logs("first")
    )
    subprocess.Popen(
        redis, env=os.environ | {"REDISCLI_AUTH": PASSWORD, "OMP_NUM_THREADS": "1"}, stdout=subprocess.DEVNULL
    )
    cluster.add(f"--num-cpus=1 --resources={GROUPS[1]['rayStartParams']['resources']}")
    until(run, job, lambda row: row["actors"] == 1 and row["updates"])
    asked = state.list_actors(DASHBOARD, filters=[("state", "=", "PENDING_CREATION")], detail=True)
    assert [actor.required_resources["CPU"] for actor in asked] == [1] * 15  # which is what the autoscaler sees

    cut_off = cluster.add("--num-cpus=1")
    until(run, job, lambda row: row["actors"] == 2)
    scaled = command("scale", "selfplay", "actors=3", f"ray_address={DASHBOARD}")
    assert scaled.stdout == "Scaling from 16 to 3 actors.\n", scaled
    cut_off()
    began = time.monotonic()
    after = until(run, job, lambda row: row["actors"] == 1 and row["restarts/actor"])
    print(f"The lost node was given up after {time.monotonic() - began:.0f} s")
    until(run, job, lambda row: row["updates"] > after["updates"])
    stop("first")
    logs = client.get_job_logs("first")
    assert "lost its node" in logs and "died" not in logs and "Training with 1 of" in logs
    print(logs)

    steps = run.metrics[-1]["env_steps"]
    until(run, submit("second"), lambda row: row["env_steps"] > steps)
    stop("second")
    assert f"from its checkpoint at {steps:,} steps" in client.get_job_logs("second")
    assert subprocess.run(["grep", "-rq", PASSWORD, "/mnt", "/tmp/ray"]).returncode == 1


@pytest.mark.slow
def test_the_jobs_exact_command_trains_while_nodes_come_and_go_and_resumes_when_run_again(tmp_path, redis_server):
    isolated(the_jobs_command, tmp_path)


WHERE = """
import gymnasium, socket, numpy as np
from neighbour import PAY

class Where(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

    def __init__(self):
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect(("10.77.0.1", 9))
            self.node = int(probe.getsockname()[0].split(".")[-1])

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, PAY, True, False, {f"node{self.node}": 1}
"""


def a_users_environment():
    from ray.util import state

    cluster = Cluster()
    cluster.add("""--num-gpus=1 --num-cpus=2 --resources='{"licence": 1}'""")
    Path("/mnt/where.py").write_text(WHERE)  # on the head alone
    Path("/mnt/neighbour.py").write_text("PAY = 7")
    run = Run(Path("/mnt/run"))
    words = ["env=/mnt/where.py", "algorithm=ppo", "envs=4", "rollout=32", "epochs=1", "log_info=[node1,node2,node3]"]
    words += ["actors=3", "actor_resources.licence=1", f"ray_address={HEAD}:6380", "faults.hang_seconds=4"]
    words += ["learner_resources.GPU=0.5", "device=cpu"]  # the node only claims to have one
    with started("train", *words, "--out", run.path) as driver:
        wait_for(lambda: newest_row(driver, run).get("actors") == 1)
        (learner,) = state.list_actors(DASHBOARD, filters=[("class_name", "=", "Learner")])
        assert state.get_node(learner.node_id, DASHBOARD).node_ip == "10.77.0.2"
        cut_off = cluster.add("""--num-cpus=2 --resources='{"licence": 1}'""")
        wait_for(lambda: "info/node3" in newest_row(driver, run))
        assert newest_row(driver, run)["actors"] == 2
        cut_off()
        wait_for(lambda: newest_row(driver, run)["actors"] == 1)
        assert "Scaling from 3 to 1" in command("scale", "run", "actors=1", f"ray_address={DASHBOARD}").stdout
        driver.terminate()
        print(driver.communicate(timeout=120)[1])
    last = run.metrics[-1]
    assert (
        driver.returncode == 143 and last["episode_return"] == 7 and "info/node2" in last and "info/node1" not in last
    )
    assert last["env_steps"] == last["updates"] * 4 * 32  # every batch was whole


@pytest.mark.slow
def test_a_users_file_reaches_nodes_that_share_no_disk_while_one_joins_and_is_cut_off(tmp_path):
    isolated(a_users_environment, tmp_path)


def on_a_cluster(total, **settings):
    job = config.resolve(sources.read_source("connect4-alphazero") | {"ray_address": "auto"} | settings)
    job = config.settle(job, total)
    return job.settings.actors, job.device.type, place_on_cluster(job.settings, job.device)


def test_the_learner_takes_a_clusters_gpu_and_actors_fill_what_is_left():
    actors, device, placement = on_a_cluster({"CPU": 40, "GPU": 1})
    assert (actors, device, placement.learner_resources, placement.actor_device.type) == (40, "cuda", {"GPU": 1}, "cpu")
    actors, _, placement = on_a_cluster({"CPU": 40, "GPU": 3}, **{"actor_resources.GPU": 0.25})
    assert (actors, placement.actor_resources, placement.actor_device) == (
        8,
        {"CPU": 1, "GPU": 0.25},
        torch.device("cuda"),
    )
    assert on_a_cluster({"CPU": 0})[:2] == (1, "cpu") and on_a_cluster({}, device="cuda")[2].learner_resources == {
        "GPU": 1
    }


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ray_address": "http://127.0.0.1:8265"}, "ray job submit"),
        ({"ray_address": "127.0.0.1:{closed}"}, "cannot be reached"),
        ({"ray_address": "auto", "actors": 0}, "would do nothing"),
        ({"ray_address": "auto", "redis": "local"}, "Other nodes cannot reach"),
        ({"ray_address": "auto", "actor_resources": {"gpu": 1}}, "in capitals"),
    ],
)
def test_a_mistake_about_a_cluster_is_named_at_once(tmp_path, settings, message):
    with socket.socket() as closed, pytest.raises(UserError, match=message):
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        address = settings["ray_address"].format(closed=closed.getsockname()[1])
        train("connect4-alphazero", out=tmp_path / "run", **settings | {"ray_address": address})
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Ray's own, on importing its command line
def test_the_manifests_hold_what_an_api_server_would_not_check():
    from ray import __version__
    from ray.scripts.scripts import start

    options = {name for option in start.params for name in option.opts}
    assert all(f"--{name}" in options for group in GROUPS for name in group["rayStartParams"])
    assert JOB["spec"]["rayClusterSpec"]["rayVersion"] == __version__ and len(JOB["metadata"]["name"]) <= 47
    settings = config.resolve(sources.read_source(ROOT / "k8s/base/run.yaml") | {"ray_address": "auto"}).settings
    assert settings.learner_resources == json.loads(json.loads(GROUPS[1]["rayStartParams"]["resources"]))
    for template in (JOB["spec"]["submitterPodTemplate"], *(group["template"] for group in GROUPS)):
        (container,) = template["spec"]["containers"]
        assert template["spec"]["securityContext"]["runAsNonRoot"] and set(container["resources"]) == {
            "requests",
            "limits",
        }
