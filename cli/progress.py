"""The progress display: a live panel on a terminal, and plain lines anywhere else."""

from collections import deque
from contextlib import suppress
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ..cluster.driver import Status
from ..core.code import short
from .limits import describe_limit
from .messages import clock, command, figure, score_of

_LINE_SECONDS = 5
_ADVICE_SECONDS = 30
_RATE_ROWS = 10  # speeds are averaged over this many rows, since work arrives in bursts
_DISRUPTIONS = "actors", "restarts/actor", "restarts/learner", "restarts/store"
_BARS = "▁▂▃▄▅▆▇█"
_CURVE_WIDTH = 40


def _curve(values: list[float]) -> str:
    count = min(len(values), _CURVE_WIDTH)
    shown = [values[(index + 1) * len(values) // count - 1] for index in range(count)]
    low, high = min(shown, default=0), max(shown, default=0)
    return "".join(_BARS[round((value - low) / (high - low or 1) * (len(_BARS) - 1))] for value in shown)


def _describe_start(status: Status) -> str:
    settings = status.settings
    if "actors" in settings.unused:
        how = f"gamma={settings.gamma:g}, features={short(getattr(settings, 'features', ''))}"
    elif getattr(settings, "demonstrations", None):
        how = f"from demonstrations, on {status.device}. A step is a sample of them"
    else:
        workers = f"{settings.actors} Ray actor{'s' * (settings.actors != 1)}" if settings.actors else "inline (no Ray)"
        how = f"{workers}, learner on {status.device}, replay in {'Redis' if settings.redis else 'memory'}"
    origin = "the beginning" if status.resumed is None else f"its checkpoint at {status.resumed['env_steps']:,} steps"
    lines = [f"{short(settings.algorithm)} on {short(settings.env)}: {how}", f"Run: {status.run}, from {origin}"]
    if settings.asks_a_person:
        lines.append(f"It learns its reward from your answers. Give them with: {command('label', status.run)}")
    return "\n".join(lines)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit."""
        self.quiet = True


class Display:
    def __init__(self) -> None:
        self._console = _Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
        self._live = Live(console=self._console, auto_refresh=False) if self._console.is_interactive else None
        self._rows: deque[dict[str, Any]] = deque(maxlen=_RATE_ROWS)
        self._scores: list[float] = []
        self._printed_at = float("-inf")
        self._advice, self._advised_at = "", float("-inf")
        self.start: Status | None = None  # the first that it was shown

    def __enter__(self) -> "Display":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live is not None:
            with suppress(OSError):
                self._live.stop()

    def show(self, status: Status) -> None:
        with suppress(OSError):  # a terminal or a pipe that has closed must not cost the run its work
            if status.metrics:
                self._show(status)
            else:
                self.start = status
                self._console.print(_describe_start(status))

    def _show(self, status: Status) -> None:
        settings, metrics = status.settings, status.metrics
        if not self._rows:
            if status.ray.dashboard:
                token = f" (it asks for the token in {status.ray.token})" if status.ray.token else ""
                self._console.print(f"Ray dashboard: {status.ray.dashboard}{token}")
            if "rating" in metrics and not settings.STAGES:
                self._console.print("The rating is Elo above a random player, of the network alone, without search")
        if self._rows and metrics["seconds"] < self._rows[-1]["seconds"]:  # it has gone back to a checkpoint
            self._rows.clear()
            self._printed_at = float("-inf")
        self._rows.append(metrics)
        steady = all(row[name] == metrics[name] for row in self._rows for name in _DISRUPTIONS)
        limit = describe_limit(status) if steady else None  # the waiting that a fault causes says nothing of balance
        name, value, score = score_of(metrics, settings)
        if value is not None:
            self._scores.append(value)
        if metrics.get("eval_return") is not None:
            score += f" (evaluated: {figure(metrics['eval_return'])})"
        left = self._seconds_left(status)
        done = settings.stop.progress(metrics["seconds"], metrics["env_steps"], metrics["episodes"])
        time_left = "no time limit" if done is None else f"{'-' if left is None else clock(left)} left"
        speed = f"{self._rate('env_steps'):,.0f} steps/s"
        if metrics.get("simulations"):
            speed = f"{self._rate('simulations'):,.0f} simulations/s, {speed}"
        counts = f"{metrics['env_steps']:,} steps, {metrics['updates']:,} updates"

        if self._live is None:
            if metrics["seconds"] - self._printed_at >= _LINE_SECONDS:
                self._printed_at = metrics["seconds"]
                self._console.print(f"{clock(metrics['seconds'])}  {name} {score}  {counts}  {speed}  {time_left}")
                if limit and limit[1] != self._advice and abs(metrics["seconds"] - self._advised_at) >= _ADVICE_SECONDS:
                    self._advice, self._advised_at = limit[1], metrics["seconds"]
                    self._console.print(" ".join(limit))
            return
        timing = Table.grid(padding=(0, 1))
        bar = [] if done is None else [ProgressBar(1, done, width=_CURVE_WIDTH)]
        timing.add_row(*bar, Text(f"{clock(metrics['seconds'])}, {time_left}"))
        panel = Table.grid(padding=(0, 2))
        panel.add_column(style="dim")
        panel.add_row(name, Text.assemble((score, "bold"), "  ", (_curve(self._scores), "green")))
        panel.add_row("speed", Text(speed))
        panel.add_row(
            "so far", Text(f"{counts}, {metrics['episodes']:,} {'games' if 'rating' in metrics else 'episodes'}")
        )
        panel.add_row("time", timing)
        if limit:
            panel.add_row("limit", Text("\n".join(limit)))
        self._live.start()
        self._live.update(panel, refresh=True)

    def _rate(self, count: str) -> float:
        first, last = self._rows[0], self._rows[-1]
        elapsed = last["seconds"] - first["seconds"]
        return (last[count] - first[count]) / elapsed if elapsed else last.get(f"{count}_per_second", 0)

    def _seconds_left(self, status: Status) -> float | None:
        stop, metrics, rate = status.settings.stop, status.metrics, self._rate("env_steps")
        estimates = [stop.seconds - metrics["seconds"]] if stop.seconds else []
        estimates += [(stop.env_steps - metrics["env_steps"]) / rate] if stop.env_steps and rate else []
        return max(0, min(estimates)) if estimates else None
