"""Sutton and Barto's figures, from real runs."""

import re
from collections.abc import Iterator
from pathlib import Path

from ...core.checkpoints import replacing
from ...core.errors import UserError

# Each is the function of this name in `experiments`, and in `drawings`.
FIGURES = {
    "3.5": "optimal_gridworld",
    "4.1": "policy_evaluation",
    "5.1": "blackjack_values",
    "5.2": "blackjack_policy",
    "5.3": "importance_sampling",
    "example-6.2": "random_walk",
    "6.2": "batch_updating",
    "example-6.5": "windy_gridworld",
    "example-6.6": "cliff",
    "8.2": "dyna_maze",
    "8.4": "blocking_maze",
    "8.5": "shortcut_maze",
    "9.1": "gradient_monte_carlo",
    "9.2": "semi_gradient_td",
    "10.2": "mountain_car",
    "13.1": "short_corridor",
}


def _key(name: str) -> str:
    plain = re.sub(r"[\s_-]+", "-", name.strip().lower())
    key = re.sub(r"^ex(ample)?\.?-?", "example-", re.sub(r"^fig(ure)?\.?-?", "", plain))
    known = {title.replace("_", "-"): number for number, title in FIGURES.items()}
    for candidate in (key, f"example-{key}", known.get(plain)):
        if candidate in FIGURES:
            return candidate
    raise UserError(f"There is no figure '{name}'. There are {', '.join(FIGURES)}.")


def draw_figures(names: list[str], folder: Path, seed: int, format: str) -> Iterator[Path]:
    """Yields each file when it is written. With no names, it draws all."""
    keys = list(dict.fromkeys(map(_key, names or FIGURES)))
    if (format := format.lower().lstrip(".")) not in ("png", "svg", "pdf"):
        raise UserError(f"There is no format '{format}'. Use png, svg or pdf.")
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Choose another --out.")
    import matplotlib
    from matplotlib.figure import Figure

    from . import drawings, experiments

    for key in keys:
        results = getattr(experiments, FIGURES[key])(seed)
        with matplotlib.rc_context(drawings.STYLE), replacing(path := folder / f"{key}.{format}") as partial:
            figure = Figure(layout="constrained")
            title = getattr(drawings, FIGURES[key])(figure, results)
            figure.suptitle(f"{key.replace('example-', 'Example ') if '-' in key else f'Figure {key}'}: {title}")
            figure.savefig(partial, format=format)
        yield path
