"""The docs' examples. The tutorial runs as it is written; elsewhere each run is inline and cut to a few steps.

A block that begins with a file's name as a comment is that file. Of a shell block, the offbook commands are run.
"""

import ast
import dataclasses
import importlib
import re
import shlex
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest
from rig import OFFBOOK, ROOT

from offbook.actors.arena import play_match
from offbook.cli.main import app
from offbook.cluster import config, sweeps, tournament
from offbook.learner.algorithms import ALGORITHMS, find_algorithm, source_of

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    """Writes the files in the working folder as it goes. Yields each command as its words, and each program."""
    for language, text in re.findall(r"```(\w*)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if named := re.match(r"# (\w+\.(py|yaml))\n", text):
            Path(named[1]).write_text(text)
        elif language == "python":
            yield text
        elif language == "sh":
            for line in re.split(r"\n| && ", text):
                words = shlex.split(line, comments=True)
                if words[:1] == ["echo"]:
                    subprocess.run(line, shell=True, check=True)
                elif words[:1] == ["offbook"]:
                    yield words[1:]


def test_the_tutorial_gets_from_an_empty_folder_to_a_working_onnx_policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example in examples(ROOT / "docs/tutorial.md"):
        words = [sys.executable, "-c", example] if isinstance(example, str) else [*OFFBOOK, *example]
        result = subprocess.run(words, capture_output=True, text=True, timeout=240)
        assert (result.returncode, result.stderr) == (0, "") and "Warning" not in result.stdout, example
    assert {"docking.onnx", "docking.gif", "report.html"} <= {path.name for path in tmp_path.iterdir()}


@pytest.fixture
def briefly(monkeypatch, tmp_path):
    resolve, plan = config.resolve, sweeps.plan

    def cut_short(flat, *others):
        settings = (job := resolve(flat, *others)).settings
        small = {"envs": 2, "rollout": 4, "games": 4, "replay_capacity": 1000, "max_episode_steps": 20}
        flat = {key: value for key, value in flat.items() if not key.startswith("stop")}
        if job.task.spaces.game:
            del small["max_episode_steps"]
        return resolve(
            flat | {key: small[key] for key in small if hasattr(settings, key)} | {"stop.env_steps": 1, "actors": 0},
            *others,
        )

    def one_trial(*arguments):
        whole = plan(*arguments)
        return dataclasses.replace(
            whole, base=whole.base | {"stop.env_steps": 1}, variants=whole.variants[:1], seeds=[0]
        )

    monkeypatch.setattr(config, "resolve", cut_short)
    monkeypatch.setattr(sweeps, "plan", one_trial)
    monkeypatch.setattr("offbook.actors.evaluation.OPPONENTS", [0])
    monkeypatch.setattr("offbook.actors.film.ENOUGH_SECONDS", 0)
    monkeypatch.setattr(tournament, "play_match", lambda *arguments: play_match(*arguments[:3], 2, *arguments[4:]))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[] if page.stem == "README" else pytest.mark.slow)
        for page in PAGES
        if ("```sh" in page.read_text("utf-8") or page.stem == "runs") and page.stem != "tutorial"
    ],
)
def test_every_other_example_runs(page, briefly):
    count = 0
    for count, example in enumerate(examples(page), 1):  # noqa: B007
        if isinstance(example, list):
            words, file = (example[:-2], example[-1]) if ">" in example else (example, "output.txt")
            with open(file, "w") as output, redirect_stdout(output):
                assert not app(words, standalone_mode=False)
        elif "rllib" in example:  # RLlib would start a Ray of its own
            program = (
                f"from offbook.cluster.launcher import private_ray\nwith private_ray(False, cpus=1): exec({example!r})"
            )
            subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, timeout=240)
        else:
            exec(example, {"__name__": "example"})
    assert count


def test_links_lead_to_pages_and_headings():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            text = (page.parent / target if target else page).read_text("utf-8", "replace")
            headings = {
                re.sub(r"[^\w -]", "", line).strip().lower().replace(" ", "-")
                for line in re.findall(r"^#+ .*", text, re.M)
            }
            assert not anchor or anchor in headings, (page.name, target, anchor)


def test_what_an_algorithm_may_rely_on_exists_and_covers_the_built_in_ones():
    rows = re.findall(r"^\| `(offbook\.[\w.]+)` \| (.*) \|$", (ROOT / "docs/extending.md").read_text("utf-8"), re.M)
    promised = {(module, name) for module, names in rows for name in re.findall(r"`(\w+)`", names)}
    for algorithm in ALGORITHMS:
        package = find_algorithm(algorithm).__package__
        for line in ast.parse(source_of(algorithm).read_text()).body:
            if isinstance(line, ast.ImportFrom) and line.level:
                module = importlib.util.resolve_name("." * line.level + (line.module or ""), package)
                assert {(module, alias.name) for alias in line.names} <= promised
    assert all(hasattr(importlib.import_module(module), name) for module, name in promised)


def test_the_settings_in_the_table_for_other_libraries_users_exist():
    known = {name for algorithm in ALGORITHMS for name in config.setting_names(find_algorithm(algorithm).Settings)}
    cells = re.findall(r"^\|.*\|.*\|(.*)\|$", (ROOT / "docs/migrating.md").read_text("utf-8"), re.M)
    named = {name for cell in cells for name in re.findall(r"`([a-z_.]+)`", cell)}
    assert len(named) > 40 and named <= known
