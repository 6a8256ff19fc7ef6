"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import json
import os
import sys
import textwrap
import time
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from ..configs import presets
from ..core.errors import RunError, UserError
from ..core.loading import libraries
from . import games, results
from .options import JsonOption, SettingsArgument, TakesSettings, WordsArgument

app = typer.Typer(
    help="Train DQN, PPO and AlphaZero with Ray actors, a replay service and a learner; or tables and linear features.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)

app.add_typer(results.app)
app.add_typer(games.app)


@app.command(cls=TakesSettings)
def check(
    env: Annotated[
        str, typer.Argument(metavar="ENV", help="file.py:Class, module:factory, an id, a game or FILE.yaml.")
    ],
    settings: SettingsArgument = None,
    as_json: JsonOption = False,
) -> None:
    """Play an environment or a game at random: find the usual mistakes, and measure its speed.

    It takes env_args.NAME=VALUE, wrappers and max_episode_steps, as train does.
    """
    with libraries():
        from ..cluster import checking, sources
        from ..core.settings import EnvSettings

    flat = sources.parse_overrides(settings or [])
    if env.lower().endswith((".yaml", ".yml")) or env in presets():
        named = sources.read_source(env)
        flat = {key: named[key] for key in named if key.partition(".")[0] in EnvSettings.model_fields} | flat
    else:
        flat["env"] = env.removeprefix("env=")
    with redirect_stdout(sys.stderr):  # an environment may print
        facts, warnings = checking.check(flat)
    if as_json:
        print(json.dumps({"facts": facts, "warnings": warnings}))
        return
    for name, fact in facts.items():
        print(f"{name:<17}{fact}")
    print("\n" + "\n".join([f"Warning: {warning}" for warning in warnings] or ["No mistakes found."]))


@app.command(cls=TakesSettings)
def train(
    words: WordsArgument = None,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The run's folder. [default: a new one in runs/]")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out if it is there.")] = False,
) -> None:
    """Train from a preset, a file, or env= and algorithm= alone.

    \b
    offbook train connect4-alphazero stop.seconds=120
    offbook train env=Acrobot-v1 algorithm=ppo stop.env_steps=200_000
    offbook train env=my_env.py:MyEnv env_args.size=8 algorithm=dqn
    """
    with libraries():
        from ..cluster import api

    source, overrides = _source_and_settings(words)
    _watch(lambda progress: api.launch(source, overrides, out, resume, progress))


def _source_and_settings(words: list[str] | None) -> tuple[str | None, dict[str, Any]]:
    from ..cluster import sources

    settings = list(words or [])
    source = settings.pop(0) if settings and ("=" not in settings[0] or os.path.isfile(settings[0])) else None
    return source, sources.parse_overrides(settings)


@app.command(cls=TakesSettings)
def resume(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")], settings: SettingsArgument = None
) -> None:
    """Continue a run from its newest checkpoint, with any settings changed."""
    with libraries():
        from ..cluster import api, sources

    overrides = sources.parse_overrides(settings or [])
    _watch(lambda progress: api.relaunch(run, overrides, progress))


def _watch(start: Callable[[Any], Any]) -> None:
    from ..cluster import Interrupted
    from .messages import command, describe_summary
    from .progress import Display

    try:
        with Display() as display:
            run = start(display.show)
    except Interrupted as stopped:
        steps = _saved_steps(stopped.run.path)
        saved = "before it had begun" if steps is None else f"with a checkpoint at {steps:,} steps"
        _tell(f"Stopped, {saved}. To go on: {command('resume', stopped.run.path)}")
        raise typer.Exit(128 + stopped.signal_number) from None
    except RunError as error:
        if display.start is None or not _saved_steps(path := display.start.run):
            raise
        raise RunError(f"{error}\nTo go on from the last checkpoint: {command('resume', path)}") from None
    assert display.start is not None
    print(describe_summary(display.start, run.summary))


@app.command(cls=TakesSettings)
def scale(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A live run's folder. On a cluster, its name will do.")],
    settings: Annotated[list[str], typer.Argument(metavar="actors=N [ray_address=ADDRESS]")],
) -> None:
    """Change the number of actors in a live run.

    \b
    offbook scale runs/connect4 actors=8
    offbook scale connect4 actors=64 ray_address=http://127.0.0.1:8265
    """
    from ..cluster import scaling, sources

    given = sources.parse_overrides(settings)
    if "actors" not in given or given.keys() - {"actors", "ray_address"}:
        raise UserError("scale takes actors=N and, for a run on a cluster, ray_address. To change more, resume.")
    print(scaling.scale(run, **given))


@app.command(cls=TakesSettings)
def sweep(
    words: WordsArgument = None,
    grid: Annotated[list[str] | None, typer.Option(metavar="KEY=A,B", help="Try each value.")] = None,
    random: Annotated[
        list[str] | None, typer.Option(metavar="KEY=RANGE", help="Draw from LOW..HIGH, log:LOW..HIGH or A,B.")
    ] = None,
    samples: Annotated[int, typer.Option(min=1, help="Draws of the --random settings.")] = 10,
    seeds: Annotated[int, typer.Option(min=1, help="Runs of each setting.")] = 3,
    episodes: Annotated[int, typer.Option(min=1, help="In the evaluation that scores a run.")] = 50,
    parallel: Annotated[int | None, typer.Option(min=1, max=4096, help="Runs at once. [default: the cores]")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="[default: a new one in runs/]")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the sweep in --out if it is there.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Try a grid or random settings on Ray Tune, rank them over their seeds, and print the best.

    \b
    offbook sweep cartpole-ppo --grid epochs=2,8 --random learning_rate=log:1e-4..1e-2 --out runs/sweep
    offbook sweep --out runs/sweep --resume
    """
    from ..cluster import sources, sweeps
    from .messages import command, describe_ranking

    source, overrides = _source_and_settings(words)
    if resume and out is None:
        raise UserError("--resume needs --out, to say which sweep.")
    plan = None
    if words or grid or random or not resume:
        base = sources.override({} if source is None else sources.read_source(source), overrides)
        plan = sweeps.plan(base, grid or [], random or [], samples, seeds, episodes)
    path = out or Path(time.strftime("runs/sweep-%Y%m%d-%H%M%S"))
    with redirect_stdout(sys.stderr):
        stopped_by = sweeps.run(plan, path, resume, parallel, _tell)
    if stopped_by:
        _tell(f"Stopped, with a checkpoint for each trial. To go on: {command('sweep', '--out', path, '--resume')}")
        raise typer.Exit(128 + stopped_by)
    ranking = sweeps.rank(path)
    if not ranking[0]["scores"]:
        raise RunError(f"Every trial failed. The first: {ranking[0]['errors'][0]}")
    print(json.dumps(ranking) if as_json else describe_ranking(ranking, path / sweeps.BEST))


@app.command()
def figures(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="Such as 8.2. [default: all]")] = None,
    out: Annotated[Path, typer.Option(metavar="FOLDER")] = Path("figures"),
    format: Annotated[str, typer.Option(metavar="png|svg|pdf")] = "png",
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Draw figures of Sutton and Barto's book, from real runs.

    They are 3.5, 4.1, 5.1, 5.2, 5.3, 6.2, 8.2, 8.4, 8.5, 9.1, 9.2, 10.2 and 13.1, and example-6.2, example-6.5 and
    example-6.6.
    """
    from .figures import draw_figures

    for path in draw_figures(names or [], out, seed, format):
        print(f"Wrote {path}", flush=True)


@app.command("list")
def list_presets() -> None:
    """Show the presets."""
    from ..envs import TEXTBOOK
    from ..learner.methods import ALGORITHMS, METHODS

    for name, path in presets().items():
        print(f"{name:<27}{path.read_text('utf-8').splitlines()[0].removeprefix('# ')}")
    print(f"\nOr: offbook train env=ENV algorithm={'|'.join(ALGORITHMS)}")
    print(
        textwrap.fill(f"With a table or linear features: algorithm={' | '.join(METHODS)}", 120, break_on_hyphens=False)
    )
    print("ENV is a Gymnasium id (ALE/Breakout-v5), file.py:Class or module:factory.")
    print("Board games are connect4, go, othello, tictactoe, openspiel:NAME, or file.py:Class.")
    print(textwrap.fill(f"The textbook's tasks are {', '.join(TEXTBOOK)}.", 120, break_on_hyphens=False))


@app.command("settings")
def show_settings(
    algorithm: Annotated[str | None, typer.Argument(help="An algorithm, or FILE.py.")] = None,
    schema: Annotated[bool, typer.Option("--schema", help="Print a JSON Schema, for an editor.")] = False,
) -> None:
    """Show an algorithm's settings, with their defaults and meanings.

    Without one, a terminal gets the shared settings. A file or a pipe gets every algorithm's, and gets Markdown.
    """
    from ..cluster import references
    from ..core.code import Code
    from . import reference
    from .schema import json_schema

    flat, code = references.gather({"algorithm": algorithm}, Code())
    with code.active():
        if schema:
            print(json_schema(flat["algorithm"]), end="")
        elif sys.stdout.isatty():
            reference.show(flat["algorithm"])
        else:
            print(reference.markdown(flat["algorithm"]), end="")


@app.command()
def copy(
    algorithm: Annotated[str, typer.Argument(help="A deep one, such as ppo.")],
    file: Annotated[Path, typer.Argument(metavar="FILE.py")],
) -> None:
    """Copy a built-in algorithm to a file, to edit and train with algorithm=FILE.py."""
    from ..core.checkpoints import replacing
    from ..learner.algorithms import copy_of

    text = copy_of(algorithm)
    if file.exists() or file.suffix != ".py":
        raise UserError(f"{file} exists already." if file.exists() else f"The name {file} must end in .py.")
    with replacing(file) as partial:
        partial.write_text(text, "utf-8")
    print(f"Wrote {file}. Edit it, and train with algorithm={file}")


def _saved_steps(run: Path) -> int | None:
    from ..core.checkpoints import checkpoint_paths, find_checkpoint

    return find_checkpoint(run).manifest["metrics"]["env_steps"] if checkpoint_paths(run) else None


def _tell(message: str) -> None:
    with suppress(OSError):  # the terminal may have closed
        print(message, file=sys.stderr)


def main() -> None:
    try:
        app(prog_name="offbook")
    except UserError as error:
        _tell(f"Error: {error}")
        sys.exit(2)
    except RunError as error:
        _tell(f"Error: {error}")
        sys.exit(1)
