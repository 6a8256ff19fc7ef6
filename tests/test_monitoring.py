"""A live run as a real Prometheus and Ray's dashboard see it, and the advice in the progress display."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import requests
from playwright.sync_api import sync_playwright
from rig import ROOT, Rig, free_port, training, wait_for

from offbook.cli.limits import describe_limit
from offbook.cluster.driver import Status
from offbook.cluster.launcher import Launched
from offbook.cluster.redis_store import local_server

MONITORING = ROOT / "k8s/monitoring"


@pytest.mark.slow
@pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("chromium")), reason="needs prometheus and chromium"
)
def test_every_query_has_data_and_the_dashboard_shows_named_actors_their_logs_and_no_password(tmp_path, redis_server):
    (token := tmp_path / "token").write_text("a-token")
    own = Path(tempfile.mkdtemp(dir="/tmp"))  # in place of /tmp, where other tests' Rays write too
    (tmp_path / "prometheus.yml").write_text((MONITORING / "prometheus.yml").read_text().replace("/tmp/", f"{own}/"))
    port, dashboard = free_port(), json.loads((MONITORING / "grafana-dashboard.json").read_text())
    options = [f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data"]
    environment = os.environ | {"RAY_AUTH_TOKEN_PATH": str(token), "PYTHONUNBUFFERED": "1", "RAY_TMPDIR": str(own)}

    def answered(query):
        with suppress(requests.ConnectionError, ValueError):
            reply = requests.get(f"http://127.0.0.1:{port}/api/v1/query", {"query": query.replace("$run", "selfplay")})
            return [float(series["value"][1]) for series in reply.json()["data"]["result"]]

    with local_server() as server:
        subprocess.run(
            ["redis-cli", "-s", server.url.removeprefix("unix://"), "config", "set", "requirepass", "hunter2"],
            check=True,
        )
        words = [
            "connect4-alphazero",
            "actors=2",
            "games=32",
            "learning_starts=100",
            f"redis={server.url}?password=hunter2",
        ]
        prometheus = subprocess.Popen(
            ["prometheus", *options, f"--web.listen-address=127.0.0.1:{port}"], stderr=subprocess.DEVNULL
        )
        try:
            with (
                training(tmp_path / "selfplay", *words, env=environment) as (driver, _),
                sync_playwright() as playwright,
            ):
                address = next(found[0] for line in driver.stdout if (found := re.search(r"http://\S+", line)))
                queries = {panel["title"]: panel["targets"][0]["expr"] for panel in dashboard["panels"]}
                wait_for(lambda: all(map(answered, queries.values())))
                assert answered(queries["Actors playing"]) == [2] and answered(queries["Simulations a second"])[0] > 0

                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                page = browser.new_page(
                    viewport={"width": 1400, "height": 640}, extra_http_headers={"Authorization": "Bearer a-token"}
                )
                page.route(lambda url: not url.startswith(address), lambda route: route.abort())
                page.goto(f"{address}/#/actors")
                for name in ("selfplay/actor-0", "selfplay/actor-1", "selfplay/learner"):
                    page.get_by_text(name).first.wait_for()
                page.screenshot(path=tmp_path / "actors.png")
                page.locator("tr", has_text="selfplay/learner").get_by_role("link").first.click()
                page.get_by_text(re.compile("env_steps.*updates")).first.wait_for()
                jobs = page.request.get(f"{address}/api/jobs/").text()
                assert "connect4-alphazero" in jobs and "hunter2" not in jobs
                (node,) = page.request.get(f"{address}/nodes?view=summary").json()["data"]["summary"]
                processes = partial(page.request.get, f"{address}/nodes/{node['raylet']['nodeId']}")
                wait_for(lambda: "connect4-alphazero" in processes().text())
                assert "hunter2" not in processes().text()
                assert (
                    subprocess.run(
                        ["grep", "-rq", "hunter2", own / "ray/session_latest/logs", tmp_path / "selfplay"]
                    ).returncode
                    == 1
                )
        finally:
            prometheus.kill()
            prometheus.wait()
            shutil.rmtree(own, ignore_errors=True)
    assert {24, 41} <= {panel["id"] for panel in dashboard["panels"]}


@pytest.mark.parametrize(
    ("algorithm", "waiting", "private", "words"),
    [
        ("dqn", (0.9, 0.05), True, "The learner is the limit.*More actors will not help.*lower replay_ratio"),
        ("dqn", (0.05, 0.8), False, "The actors are the limit.*offbook scale runs/a actors=4"),
        ("dqn", (0.05, 0.8), True, "The actors are the limit.*every core"),
        ("dqn", (0.05, 0.1), True, "Both sides are busy"),
        ("ppo", (0.5, 0.5), True, "take turns.*lag=1"),
    ],
)
def test_the_display_says_which_side_is_the_limit_and_what_to_change(algorithm, waiting, private, words):
    settings = Rig(env="CartPole-v1", algorithm=algorithm).job.settings.model_copy(update={"actors": 2})
    metrics = {"seconds": 30, "updates": 9, "actors": 2, "waiting/actors": waiting[0], "waiting/learner": waiting[1]}
    status = Status(Path("runs/a"), settings, "cpu", None, Launched(private=private), 2, metrics)
    assert re.search(words, " ".join(describe_limit(status)))
    assert describe_limit(replace(status, metrics=metrics | {"seconds": 1})) is None
    assert "every core" not in " ".join(describe_limit(replace(status, actors_for_cores=8)))  # simulators that wait
