"""Each function draws the results of the experiment of its name, and returns the title."""

from typing import Any

import numpy as np
from cycler import cycler
from matplotlib.figure import Figure

from ...envs.finite import textbook_model
from ...envs.finite.textbook import MOVES
from .experiments import Results

_COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#666666"
STYLE: Any = {
    "axes.prop_cycle": cycler(color=_COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "figure.figsize": (6.4, 4),
    "font.size": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
}
_SHADES = {"#": 0.7, "C": 0.35, "G": 0.15}


def _curves(axes: Any, curves: Results, x: str, y: str, first: int = 1, **options: Any) -> None:
    for label, curve in curves.items():
        axes.plot(first + np.arange(len(curve)), curve, label=label, linestyle="--" if label.startswith("MC,") else "-")
    axes.set(xlabel=x, ylabel=y, **options)
    axes.legend()


def _grid(axes: Any, task: str, title: str, letters: bool = False) -> int:
    """Returns its width."""
    picture = textbook_model(task).picture
    shades = [[_SHADES.get(cell, 0) for cell in row] for row in picture]
    axes.pcolormesh(
        *(np.arange(n + 1) - 0.5 for n in np.shape(shades)[::-1]), shades, cmap="Greys", vmax=1, ec="0.7", lw=0.5
    )
    for (row, column), cell in np.ndenumerate([list(row) for row in picture]):
        if letters and cell in "SG":
            axes.text(column, row, cell, ha="center", va="center", weight="bold")
    axes.set(title=title, aspect="equal", ylim=(len(picture) - 0.5, -0.5))
    axes.axis("off")
    axes.collections[0].set_clip_on(False)
    return len(picture[0])


def _values(axes: Any, task: str, title: str, values: np.ndarray) -> None:
    width = _grid(axes, task, title)
    for state, value in enumerate(values):
        axes.text(state % width, state // width, f"{value:.1f}", ha="center", va="center")


def _arrows(axes: Any, task: str, title: str, q: np.ndarray) -> None:
    width, live = _grid(axes, task, title), ~textbook_model(task).terminal
    for state, action in np.argwhere((q >= q.max(1, keepdims=True) - 1e-6) & live[:, None]):
        down, right = 0.38 * np.array(MOVES[action])
        axes.arrow(state % width, state // width, right, down, head_width=0.14, length_includes_head=True, color="k")


def _path(axes: Any, width: int, path: list[int], label: str) -> None:
    axes.plot(
        np.mod(path, width), np.floor_divide(path, width), label=f"{label}: {len(path) - 1} steps", alpha=0.7, lw=2
    )
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0))


def _surface(axes: Any, title: str, values: np.ndarray) -> None:
    axes.plot_surface(
        *np.meshgrid(range(1, 11), range(12, 22)), values, cmap="viridis", vmin=-1, vmax=1, ec="k", lw=0.2
    )
    axes.set(
        title=title, xlabel="Dealer shows", ylabel="Player's sum", zlim=(-1, 1), zticks=(-1, 0, 1), yticks=(12, 21)
    )
    axes.set_xticks((1, 10), ("A", "10"))
    axes.set_box_aspect((1, 1, 0.45), zoom=0.9)


def optimal_gridworld(figure: Figure, results: Results) -> str:
    figure.set_size_inches(6.4, 3.5)
    left, right = figure.subplots(1, 2)
    _values(left, "gridworld", "Values", results["values"])
    _arrows(right, "gridworld", "Policy", results["q"])
    return "the gridworld's optimum"


def policy_evaluation(figure: Figure, results: Results) -> str:
    figure.set_size_inches(11, 4.3)
    for (above, below), (k, (values, q)) in zip(figure.subplots(2, 6).T, results.items(), strict=True):
        _values(above, "small-gridworld", f"k = {k}", values)
        _arrows(below, "small-gridworld", "greedy", q)
    return "iterative evaluation of the random policy"


def blackjack_values(figure: Figure, results: Results) -> str:
    figure.set_size_inches(7, 6)
    for column, (name, values) in zip(
        figure.subplots(2, 2, subplot_kw={"projection": "3d"}).T, results.items(), strict=True
    ):
        _surface(column[0], f"{name}, usable ace", values[..., 1])
        _surface(column[1], f"{name}, no usable ace", values[..., 0])
    return "Monte Carlo values of sticking on 20 or 21"


def blackjack_policy(figure: Figure, results: Results) -> str:
    figure.set_size_inches(7, 6)
    for row, (ace, name) in enumerate(((1, "Usable ace"), (0, "No usable ace"))):
        axes, policy = figure.add_subplot(2, 2, 2 * row + 1), results["policy"][..., ace]
        axes.pcolormesh(np.arange(1, 11), np.arange(12, 22), policy, cmap="Blues", vmax=2, ec="w", lw=0.3)
        sums, cards = np.nonzero(policy != results["optimal"][..., ace])
        axes.plot(cards + 1, sums + 12, "x", color=_COLOURS[1])
        axes.set(title=f"{name}: blue hits, × is not optimal", xlabel="Dealer shows", ylabel="Player's sum")
        axes.set_xticks(range(1, 11), ["A", *map(str, range(2, 11))])
        _surface(figure.add_subplot(2, 2, 2 * row + 2, projection="3d"), name, results["values"][..., ace])
    return "the policy and values that Monte Carlo with exploring starts finds"


def importance_sampling(figure: Figure, results: Results) -> str:
    _curves(figure.subplots(), results, "Episodes", "Mean squared error, over 100 runs", xscale="log", ylim=(-0.1, 5))
    return "importance sampling, for one state of blackjack"


def random_walk(figure: Figure, results: Results) -> str:
    figure.set_size_inches(9, 4)
    left, right = figure.subplots(1, 2)
    for count, values in results["estimates"].items():
        left.plot(list("ABCDE"), values, "o-", label=f"after {count}")
    left.plot(list("ABCDE"), results["true"], "k:", label="true")
    left.set(xlabel="State", ylabel="TD(0)'s estimate")
    left.legend(title="Episodes")
    _curves(right, results["errors"], "Episodes", "RMS error, over 100 runs", ylim=(0, 0.25))
    return "TD(0) and constant-α Monte Carlo on the random walk"


def batch_updating(figure: Figure, results: Results) -> str:
    axes = figure.subplots()
    for name in ("TD", "MC"):
        axes.plot(results["episodes"], results[name], label=name)
    axes.set(xlabel="Episodes", ylabel="RMS error, over 100 runs", ylim=(0, 0.25))
    axes.legend()
    return "batch updating on the random walk"


def windy_gridworld(figure: Figure, results: Results) -> str:
    figure.set_size_inches(9, 3.8)
    left, right = figure.subplots(1, 2)
    left.plot([0, *results["ends"]], range(len(results["ends"]) + 1))
    left.set(xlabel="Steps", ylabel="Episodes")
    _path(right, _grid(right, "windy-gridworld", "After a million steps", letters=True), results["path"], "Greedy")
    return "Sarsa in the windy gridworld"


def cliff(figure: Figure, results: Results) -> str:
    figure.set_size_inches(9, 3.8)
    left, right = figure.subplots(1, 2)
    returns = {name: curve for name, (curve, _) in results.items()}
    _curves(left, returns, "Episodes", "Return while exploring, over 200 runs", ylim=(-100, 0))
    width = _grid(right, "cliff", "The greedy paths, after 20,000 episodes", letters=True)
    for name, (_, path) in results.items():
        _path(right, width, path, name)
    return "cliff walking"


def dyna_maze(figure: Figure, results: Results) -> str:
    later = {name: curve[1:] for name, curve in results.items()}  # the first is a random walk
    _curves(figure.subplots(), later, "Episodes", "Steps in an episode, over 30 runs", first=2, ylim=(0, 850))
    return "Dyna-Q in a maze"


def _changing_maze(figure: Figure, results: Results) -> None:
    axes = figure.subplots()
    axes.axvline(results["change"], color="0.6", linestyle=":", label="the maze changes")
    _curves(axes, {name: results[name] for name in ("Dyna-Q+", "Dyna-Q")}, "Steps", "Reward so far, over 30 runs", 0)


def blocking_maze(figure: Figure, results: Results) -> str:
    _changing_maze(figure, results)
    return "the blocking maze"


def shortcut_maze(figure: Figure, results: Results) -> str:
    _changing_maze(figure, results)
    return "the shortcut maze"


def gradient_monte_carlo(figure: Figure, results: Results) -> str:
    axes = figure.subplots()
    beside = axes.twinx()
    beside.fill_between(range(1, 1001), results["shares"], color="0.5", alpha=0.3, lw=0)
    beside.set(ylabel="On-policy distribution", ylim=(0, 0.0137))
    _curves(axes, {name: results[name] for name in ("true", "estimates")}, "State", "Value")
    return "gradient Monte Carlo with state aggregation, on the 1,000-state walk"


def semi_gradient_td(figure: Figure, results: Results) -> str:
    _curves(figure.subplots(), results, "State", "Value")
    return "semi-gradient TD(0) with state aggregation, on the 1,000-state walk"


def mountain_car(figure: Figure, results: Results) -> str:
    _curves(
        axes := figure.subplots(),
        results,
        "Episodes",
        "Steps in an episode, over 100 runs",
        yscale="log",
        ylim=(100, 1000),
    )
    axes.set_yticks((100, 200, 400, 1000), ("100", "200", "400", "1000"))
    axes.minorticks_off()
    return "semi-gradient Sarsa with tile coding, on the mountain car"


def short_corridor(figure: Figure, results: Results) -> str:
    axes = figure.subplots()
    axes.axhline(results["best"], color="0.4", linestyle=":", label=f"the best: {results['best']:.2f}")
    _curves(axes, results["returns"], "Episodes", "Return, over 100 runs")
    return "REINFORCE in the short corridor"
