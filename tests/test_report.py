"""`offbook report`: its figures, its CSV, and its page in a real browser."""

import csv
import json
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from scipy import stats

from offbook.cli.report import write_report
from offbook.cli.report.gathering import find_runs, group_runs
from offbook.cluster import train
from offbook.core.errors import UserError
from offbook.core.intervals import mean_and_ci95

HOSTILE = "=<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two groups of three seeds, whose returns are lines with known slopes."""
    folder = tmp_path_factory.mktemp("runs")
    for note, slope in (("plain", 1), (HOSTILE, 2)):
        for seed in range(3):
            settings = {"env_args": {"note": note}, "seed": seed, "rollout": 4, "stop": {"env_steps": 1}}
            run = train(env="probes:Noise-v0", algorithm="ppo", actors=0, out=folder / f"{note}{seed}", **settings)
            rows = [
                {
                    "seconds": step / 100,
                    "env_steps": step,
                    "episode_return": slope * step + seed,
                    "time/learning": step / 400,
                }
                for step in range(100, 1001, 100)
            ]
            (run.path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows) + '{"seconds": 1')
            (run.path / "summary.json").unlink()
    return folder


@pytest.mark.parametrize("count", [2, 3, 10, 11, 12, 40])
def test_the_interval_is_students(count):
    samples = np.random.default_rng(0).random(count)
    low, high = stats.t.interval(0.95, count - 1, samples.mean(), stats.sem(samples))
    assert mean_and_ci95(np.append(samples, np.nan)) == pytest.approx((samples.mean(), (high - low) / 2), rel=1e-3)


def test_seeds_are_grouped_and_averaged_with_their_interval(runs):
    steep, plain = group_runs(find_runs([runs, runs / "plain0"]))
    assert (plain.label, plain.settings, len(plain.runs)) == ("env_args.note=plain", {"env_args.note": "plain"}, 3)
    x, mean, half = steep.curve("episode_return", "seconds")
    assert mean == pytest.approx(200 * x + 1) and half == pytest.approx(4.303 / 3**0.5) and x[-1] == 10


def test_a_repeated_seed_is_no_second_sample(runs, tmp_path):
    shutil.copytree(runs / "plain0", tmp_path / "repeat")
    first, again = group_runs([runs / "plain0", runs / "plain1", tmp_path / "repeat"])
    assert (len(first.runs), again.label) == (2, "ppo on probes:Noise-v0 (again: repeat)")


def test_the_csv_has_every_row_and_no_formula(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(runs)
    assert write_report([runs.relative_to(runs)], tmp_path / "all.csv") == 6
    rows = list(csv.DictReader((tmp_path / "all.csv").open(newline="")))
    assert len(rows) == 60 and (rows[0]["run"], rows[-1]["seed"], rows[-1]["episode_return"]) == (
        f"'{HOSTILE}0",
        "2",
        "1002",
    )


def test_what_is_no_run_or_no_reports_name_is_refused(runs, tmp_path):
    for paths, out, message in [([tmp_path], "a.html", "is not a run"), ([runs], "config.yaml", "must end in")]:
        with pytest.raises(UserError, match=message):
            write_report(paths, tmp_path / out)


@pytest.mark.skipif(shutil.which("chromium") is None, reason="chromium is not installed")
def test_the_page_works_in_a_browser_and_fetches_nothing(runs, tictactoe, tmp_path):
    write_report([runs], tmp_path / "report.html")
    write_report([runs, tictactoe.path], tmp_path / "mixed.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            viewport={"width": 380, "height": 800}
        )
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert len(requests) == 1 and page.locator("img, script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        first = page.locator("tbody tr").first.locator("td").all_inner_texts()
        assert first == [f"env_args.note={HOSTILE}", "3 not finished", "2001 ± 2.5", "1000", "10", "100"]
        assert "25%" in page.locator("h2:text('Where the time went') + div").inner_text()

        chart = page.locator("figure", has_text="episode_return")
        assert "environment steps" in chart.locator("svg:visible").text_content()
        assert chart.locator("polyline:visible").count() == chart.locator("polygon:visible").count() == 2
        page.get_by_label("steps", exact=True).press("ArrowRight")
        assert "seconds" in chart.locator("svg:visible").text_content()
        page.get_by_role("checkbox", name="env_args.note=plain").uncheck()
        assert chart.locator("polyline:visible").count() == 1

        page.goto((tmp_path / "mixed.html").as_uri())
        assert page.locator("figure", has_text="rating").locator("polyline:visible").count() == 1
        assert "nan" not in page.content().lower().replace("finan", "")
