"""The report's page. It has no script and fetches nothing: its switches are plain inputs and CSS."""

from collections.abc import Iterable
from html import escape
from pathlib import Path

import numpy as np

from ...core.intervals import mean_and_ci95
from .charts import chart, number
from .gathering import AXES, Group, shown

MOST_CURVES = 12  # groups that are drawn: the best. The tables have all
_SCORES = ("eval_return", "exact_value", "episode_return", "rating")
_HEADLINE = (*_SCORES, "learned_return", "start_value", "value_error", "episode_length", "env_steps_per_second")
_COUNTERS = (*AXES, "updates", "episodes", "simulations", "version", "eval_ci95")
_PHASES = ("environment", "acting", "learning", "rating", "evaluation", "checkpoints")
_COLOURS = "#0072b2 #d55e00 #009e73 #cc79a7 #e69f00 #56b4e9 #7f3c8d #8c8c00 #a6761d #e7298a #666 #1b4f4f"


def _over_seeds(group: Group, metric: str) -> tuple[float, float]:
    """Of the finished runs, if there are any."""
    runs = [run for run in group.runs if run.stopped_by] or group.runs
    last = [value if isinstance(value := run.last.get(metric), int | float) else np.nan for run in runs]
    mean, half = mean_and_ci95(np.array(last, float))
    return float(mean), float(half)


def _figure(mean: float, half: float = np.nan) -> str:
    return (
        ""
        if np.isnan(mean)
        else number(mean) + ("" if np.isnan(half) else f' <span class="dim">± {number(half, 2)}</span>')
    )


def _table(head: Iterable[str], rows: Iterable[Iterable[str]], kind: str = "") -> str:
    """The cells are HTML already."""
    top = "".join(f'<th scope="col">{cell}</th>' for cell in head)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    table = f'<table class="{kind}"><thead><tr>{top}</tr></thead><tbody>{body}</tbody></table>'
    return f'<div class="scroll" tabindex="0">{table}</div>'


def _name(index: int, group: Group) -> str:
    return f'<span class="key g{index}"></span>' * (index < MOST_CURVES) + escape(group.label)


def _seeds(group: Group) -> str:
    finished = sum(bool(run.stopped_by) for run in group.runs)
    remark = f"and {len(group.runs) - finished} not finished" if finished else "not finished"
    return str(finished or len(group.runs)) + f' <span class="dim">{remark}</span>' * (finished < len(group.runs))


def _results(groups: list[Group], scores: list[str]) -> str:
    rows = []
    for index, group in enumerate(groups):
        steps, seconds = (_over_seeds(group, axis)[0] for axis in AXES)
        totals = [_figure(steps), _figure(seconds), _figure(steps / seconds if seconds else np.nan)]
        rows.append([_name(index, group), _seeds(group), *(_figure(*_over_seeds(group, s)) for s in scores), *totals])
    return _table(["Group", "Seeds", *scores, "Steps", "Seconds", "Steps a second"], rows, "numbers")


def _charts(groups: list[Group], metrics: Iterable[str]) -> str:
    figures, labels = [], [group.label for group in groups]
    for metric in metrics:
        drawings = []
        for axis in AXES:
            curves = {index: curve for index, group in enumerate(groups) if (curve := group.curve(metric, axis))}
            drawings += [chart(metric, axis, curves, labels)] if curves else []
        if drawings:
            figures.append(f"<figure><figcaption>{escape(metric)}</figcaption>{''.join(drawings)}</figure>")
    return f'<div class="charts">{"".join(figures)}</div>' if figures else "<p>No run has metrics yet.</p>"


def _differences(groups: list[Group]) -> str:
    keys = list(dict.fromkeys(key for group in groups for key in group.settings))
    if not keys:
        return "<p>None, but for the seed.</p>" if len(groups[0].runs) > 1 else "<p>There is only one run.</p>"
    names = [_name(index, group) for index, group in enumerate(groups)]
    cells = [[escape(shown(group.settings[key])) if key in group.settings else "" for key in keys] for group in groups]
    if len(keys) > len(groups):  # the longer side runs down the page
        return _table(["Setting", *names], zip(map(escape, keys), *cells, strict=True))
    return _table(["Group", *map(escape, keys)], ([name, *row] for name, row in zip(names, cells, strict=True)))


def _time(groups: list[Group]) -> str:
    rows = []
    for index, group in enumerate(groups):
        seconds = _over_seeds(group, "seconds")[0] or np.nan
        shares = (_over_seeds(group, f"time/{phase}")[0] / seconds for phase in _PHASES)
        bars = (
            "" if np.isnan(s) else f'<span class="bar"><i style="width:{min(1, s):.1%}"></i></span>{s:.0%}'
            for s in shares
        )
        rows.append([_name(index, group), *bars])
    return _table(["Group", *(phase.capitalize() for phase in _PHASES)], rows)


def _runs(groups: list[Group], scores: list[str]) -> str:
    rows = (
        [
            escape(str(run.path)),
            _name(index, group),
            escape(shown(run.settings.get("seed"))),
            escape(str(run.stopped_by or "not finished")),
        ]
        + [_figure(_over_seeds(Group("", {}, [run]), metric)[0]) for metric in (*scores, *AXES)]
        for index, group in enumerate(groups)
        for run in group.runs
    )
    return _table(["Run", "Group", "Seed", "Stopped by", *scores, "Steps", "Seconds"], rows)


def render(groups: list[Group]) -> str:
    metrics = list(dict.fromkeys(name for group in groups for run in group.runs for name, _ in run.curves))
    scores = [score for score in _SCORES if score in metrics]
    shared = [score for score in scores if all(np.isfinite(_over_seeds(group, score)[0]) for group in groups)] or scores
    groups = sorted(groups, key=lambda g: -np.nan_to_num(_over_seeds(g, shared[0])[0], nan=-1e300) if shared else 0)
    drawn, count = groups[:MOST_CURVES], sum(len(group.runs) for group in groups)
    logged = [name for name in metrics if name.startswith(("info/", "eval_info/"))]
    headline = [*(name for name in _HEADLINE if name in metrics), *logged]
    others = [name for name in metrics if name not in (*headline, *_COUNTERS) and not name.startswith("time/")]
    colours = "".join(
        f".g{index}{{--c:{colour}}}body:has(#g{index}:not(:checked)) svg .g{index}{{display:none}}"
        for index, colour in enumerate(_COLOURS.split())
    )
    legend = "".join(
        f'<label><input type="checkbox" id="g{n}" checked>{_name(n, group)}</label>' for n, group in enumerate(drawn)
    )
    left_out = f" The {MOST_CURVES} best groups are drawn." * (len(groups) > MOST_CURVES)
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>offbook report</title><style>{Path(__file__).with_name("page.css").read_text("utf-8")}{colours}</style>
<body><h1>offbook report</h1>
<p class="dim">{count} run{"s" * (count > 1)}. Runs that differ only in their seed are a group. A figure or a line is
the group's mean, and ± or a band is its 95% interval (Student's t).{left_out}</p>
<h2>At the end</h2>{_results(groups, scores)}
<h2>Curves</h2>
<div class="controls"><fieldset><legend>Over</legend>
<label><input type="radio" name="axis" id="by-steps" checked>steps</label>
<label><input type="radio" name="axis" id="by-time">time</label></fieldset>
<fieldset><legend>Show</legend>{legend}</fieldset></div>
{_charts(drawn, headline)}
<details><summary>Losses and other metrics</summary>{_charts(drawn, others)}</details>
<h2>Settings that differ</h2>{_differences(groups)}
<h2>Where the time went</h2>{_time(groups)}
<p class="dim">As shares of the run's seconds. The first two are an average actor's; acting is its network, or its
search. Through Ray these go on side by side, so they can add up to more than 100%. What is missing is waiting and
transport.</p>
<h2>Runs</h2>{_runs(groups, scores)}
</body></html>
"""
