"""What commands print when they are done."""

import json
import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..cluster.references import shortened
from ..core.settings import RunSettings
from ..learner.tally import COUNTS

if TYPE_CHECKING:
    from ..cluster.driver import Status

_STAGE_FIGURES = {
    "accuracy": "accuracy {:.1%}",
    "rollout_accuracy": "rollout policy {:.1%}",
    "improved_score": "improved policy scores {:.0%}",
    "value_error": "value error {:.2f}",
    "search_score": "search scores {:.0%}",
}


def score_of(metrics: dict[str, Any], settings: RunSettings) -> tuple[str, float | None, str]:
    """Its name, its value, and that as text."""
    if stages := len(settings.STAGES):
        figures = (label.format(metrics[key]) for key, label in _STAGE_FIGURES.items() if key in metrics)
        return "stage", None, ", ".join([f"{min(metrics['stage'], stages)} of {stages}", *figures])
    if "rating" in metrics:
        against = "".join(f" ({metrics[key]:.0%} against {key[6:]})" for key in metrics if key.startswith("score/"))
        against += f", mean score {metrics['episode_return']:.3g}" if "episode_return" in metrics else ""
        return "rating", metrics["rating"], "-" if metrics["rating"] is None else f"{metrics['rating']:,.0f}{against}"
    if "start_value" in metrics:
        return "value", metrics["start_value"], f"{metrics['start_value']:.6g} at the start"
    if "visit_error" in metrics:
        return "visit error", metrics["visit_error"], f"{metrics['visit_error']:.2g}"
    if "loss" in metrics and "replay_ratio" not in metrics and not metrics["episodes"]:  # it learns from a file
        return "loss", metrics["loss"], figure(metrics["loss"])
    beside = [f"{figure(metrics['learned_return'])} by the learned reward"] if "learned_return" in metrics else []
    beside += [
        f"{metrics[key]:,} {key.replace('_', ' ')}" for key in ("labels", "synthetic_labels") if metrics.get(key)
    ]
    remark = f" ({', '.join(beside)})" if beside else ""
    return "return", metrics["episode_return"], figure(metrics["episode_return"]) + remark


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def clock(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}" if minutes >= 60 else f"{minutes}:{second:02}"


def command(*words: object) -> str:
    """As the user can type it, also when `make run` started us and the environment is not active."""
    off_the_path = Path(sys.argv[0]).name == "offbook" and shutil.which("offbook") is None
    return shlex.join([sys.argv[0] if off_the_path else "offbook", *map(str, words)])


def describe_summary(start: "Status", summary: dict[str, Any]) -> str:
    run, staged = start.run, bool(start.settings.STAGES)
    name, value, score = score_of(summary, start.settings)
    remark = f", {name} {score}" if staged or value is not None else ""
    cause, before = summary["stopped_by"], start.resumed
    had_time = before and cause == "stop.seconds" and before["seconds"] < start.settings.stop.seconds
    if before and not had_time and all(summary.get(count) == before.get(count) for count in COUNTS):
        remark += ". The run was at that limit already, so nothing was done"
    elif not summary["updates"]:
        remark += ". That was too soon for an update, so the policy is untrained"
    if "exact_value" in summary and ("start_value" not in summary or summary["value_error"] is None):
        remark += f".\n{_exactly(summary['exact_value'], summary['exact_gap'])}"
        if summary["value_error"] is not None:
            remark += f".\n{_own_estimates(summary)}"
    if "eval_return" in summary:
        remark += f".\nEvaluated, it scores {figure(summary['eval_return'])}. The best checkpoint is {run / 'best'}"
    lines = [
        f"{'Stopped by' if cause == 'a callback' else 'Reached'} {cause} after {clock(summary['seconds'])}: "
        f"{summary['env_steps']:,} steps, {_counted(summary['updates'], 'update')}{remark}.",
        f"To measure it: {command('eval', run)}",
    ]
    lines += [f"To play it:    {command('play', run)}"] * ("rating" in summary)
    more = f"To train on:   {command('resume', run)} stop.seconds={2 * max(30, round(summary['seconds']))}"
    if staged:
        return "\n".join(lines + [f"To finish it:  {command('resume', run)} stop=null"] * (cause != "its last stage"))
    return "\n".join(lines + [more] * ("start_value" not in summary or cause.startswith("stop.")))


def _exactly(value: float | None, gap: float | None) -> str:
    if value is None:
        return "It has no exact value, since some of its episodes never end"
    if not gap:
        return f"Its exact value is {value:.6g}" + ", which is the optimum" * (gap == 0)
    share = f" ({gap / abs(value + gap):.2%})" if gap < abs(value + gap) else ""
    return f"Its exact value is {value:.6g}, which is {gap:.3g}{share} below the optimum of {value + gap:.6g}"


def _describe_exact(exact: dict[str, Any]) -> list[str]:
    lines = [] if exact.get("return") is None else [f"From the model, that mean is exactly {exact['return']:.6g}"]
    lines.append(f"With gamma={exact['gamma']:g} and no time limit:")
    lines.append(f"  {_exactly(exact['value'], exact['gap'])}")
    if exact.get("std") is not None:
        lines.append(f"  Its return has a standard deviation of {exact['std']:.4g}")
    return lines if exact["value_error"] is None else [*lines, f"  {_own_estimates(exact)}"]


def _own_estimates(found: dict[str, Any]) -> str:
    return f"Its own estimates of the values are off by {found['value_error']:.3g} (root mean square)"


def _interval(result: dict[str, Any], form: str) -> str:
    return f"{result['mean']:{form}}" + ("" if result["ci95"] is None else f" ± {result['ci95']:{form}}")


def describe_evaluation(result: dict[str, Any]) -> str:
    if "opponents" not in result:
        form = ".2f" if abs(result["mean"]) >= 0.1 else ".3g"
        lines = [f"Mean return {_interval(result, form)} over {_counted(result['episodes'], 'episode')}"]
        if "cut_short" in result:
            lines.append(
                f"{result['cut_short']} did not end, and were cut short. Give max_episode_steps to set a limit"
            )
        lines += _describe_exact(result["exact"]) if "exact" in result else []
        return "\n".join(lines + [f"Mean {name} {result[name]:.4g}" for name in result if name.startswith("info/")])
    lines = [
        f"With {result['simulations']} simulations a move, from random openings:",
        f"{'opponent':<15}{'wins':>6}{'draws':>7}{'losses':>8}  score",
    ]
    for name, match in result["opponents"].items():
        lines.append(f"{name:<15}{match['wins']:>6}{match['draws']:>7}{match['losses']:>8}  {_interval(match, '.0%')}")
    return "\n".join(lines)


def describe_analysis(found: dict[str, Any]) -> str:
    if isinstance(policy := found["policy"], list):
        shares = [f"{share:.2f}" for share in policy]
    else:
        shares = [f"{name} {policy[name]:.2f}" for name in sorted(policy, key=policy.get, reverse=True)[:5]]
    return f"move {found['move']}  value {found['value']:+.2f}  policy {' '.join(shares)}  after {found['position']}"


def describe_match(match: dict[str, Any]) -> str:
    counts = "{first} against {second}: {wins} won, {draws} drawn, {losses} lost".format_map(match)
    return f"{counts}, a score of {_interval(match, '.0%')}"


def describe_ratings(ratings: list[dict[str, Any]]) -> str:
    lines = ["", f"{'Elo':>6} {'± 95%':>6}  player"]
    for entry in sorted(ratings, key=lambda entry: -entry["elo"]):
        spread = f"{entry['ci95']:.0f}" if entry["ci95"] else ""
        lines.append(f"{entry['elo']:>6.0f} {spread:>6}  {entry['player']}")
    return "\n".join(lines)


def describe_ranking(ranking: list[dict[str, Any]], best: Path) -> str:
    lines = [f"{'':3} {'mean':>10} {'± 95%':>10} {'seeds':>5}  settings"]
    for entry in ranking:
        settings = shortened(entry["settings"])
        words = [
            f"{key}={json.dumps(value, separators=(',', ':'))}".replace('"', "") for key, value in settings.items()
        ]
        words += [f"({len(entry['errors'])} failed)"] * bool(entry["errors"])
        scores = f"{figure(entry['mean']):>10} {figure(entry['ci95']):>10} {len(entry['scores']):>5}"
        lines.append(f"{entry['number']:03d} {scores}  {' '.join(words)}")
    ending = f"To train it:   {command('train', best)}\nTo see curves: {command('report', best.parent)}"
    return "\n".join([*lines, "", f"The best, in {best}:", "", best.read_text("utf-8"), ending])
