"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from ..configs import presets
from ..core.errors import RunError, UserError

app = typer.Typer(
    help="Train DQN, PPO and AlphaZero with Ray actors, a replay service and a learner.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)

RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder, or one of its checkpoints.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]
DeviceOption = Annotated[str, typer.Option(help="Where the network runs: cpu, cuda, cuda:N, mps or auto.")]


@app.command()
def train(
    words: Annotated[list[str] | None, typer.Argument(metavar="[PRESET | FILE.yaml] [KEY=VALUE]...")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The run's folder. [default: a new one in runs/]")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out if it is there.")] = False,
) -> None:
    """Train from a preset, a file, or env= and algorithm= alone.

    \b
    offbook train connect4-alphazero stop.seconds=120
    offbook train env=Acrobot-v1 algorithm=ppo stop.env_steps=200_000
    """
    from ..cluster import api, config

    settings = list(words or [])
    source = settings.pop(0) if settings and ("=" not in settings[0] or Path(settings[0]).is_file()) else None
    overrides = config.parse_overrides(settings)
    _watch(lambda progress: api.launch(source, overrides, out, resume, progress))


@app.command()
def resume(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")],
    settings: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")] = None,
) -> None:
    """Continue a run from its newest checkpoint, with any settings changed."""
    from ..cluster import api, config

    overrides = config.parse_overrides(settings or [])
    _watch(lambda progress: api.relaunch(run, overrides, progress))


def _watch(start: Callable[[Any], Any]) -> None:
    from ..cluster import Interrupted
    from .progress import Display, command, describe_summary

    try:
        with Display() as display:
            run = start(display.show)
    except Interrupted as stopped:
        _tell(f"Stopped, with a checkpoint. To go on: {command('resume', stopped.run.path)}")
        raise typer.Exit(128 + stopped.signal_number) from None
    print(describe_summary(run.path, run.summary, display.resumed_at))


@app.command("eval")
def evaluate(
    run: RunArgument,
    episodes: Annotated[int, typer.Option(min=1, max=10_000_000, help="For a game: against each opponent.")] = 100,
    simulations: Annotated[int, typer.Option(min=0, help="For a game: the agent's, for each move.")] = 100,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    device: DeviceOption = "cpu",
    as_json: JsonOption = False,
) -> None:
    """Measure a policy's return or, for a game, its score against fixed opponents."""
    from contextlib import redirect_stdout

    from ..actors import evaluation, load_policy

    with redirect_stdout(sys.stderr):  # an environment may print
        policy = load_policy(run, device)
        if not as_json:
            print(
                f"Playing {episodes} {'games against each opponent' if policy.spaces.game else 'episodes'}...",
                flush=True,
            )
        result = evaluation.evaluate(policy, episodes, simulations, seed)
    if as_json:
        print(json.dumps(result))
    elif "opponents" in result:
        print(f"With {simulations} simulations a move, from random openings, playing both sides:")
        print(f"{'opponent':<15}{'wins':>6}{'draws':>7}{'losses':>8}  score")
        for name, match in result["opponents"].items():
            print(f"{name:<15}{match['wins']:>6}{match['draws']:>7}{match['losses']:>8}  {_interval(match, '.0%')}")
    else:
        print(f"Mean return {_interval(result, '.2f')} over {result['episodes']} episodes")


def _interval(result: dict[str, Any], form: str) -> str:
    return f"{result['mean']:{form}}" + ("" if result["ci95"] is None else f" ± {result['ci95']:{form}}")


@app.command()
def analyze(
    run: RunArgument,
    positions: Annotated[Path, typer.Option(metavar="FILE", help="A position on each line, as its moves: 4453.")],
    simulations: Annotated[int, typer.Option(min=0, help="0 asks the network alone.")] = 600,
    device: DeviceOption = "cpu",
    as_json: JsonOption = False,
) -> None:
    """Give a game agent's move, value and policy for each position in a file."""
    from ..actors import analysis, load_policy

    for found in analysis.analyze(load_policy(run, device), positions, simulations):
        if as_json:
            print(json.dumps(found))
        else:
            policy = " ".join(f"{share:.2f}" for share in found["policy"])
            print(f"move {found['move']}  value {found['value']:+.2f}  policy {policy}  after {found['position']}")


@app.command("list")
def list_presets() -> None:
    """Show the presets."""
    for name, path in presets().items():
        print(f"{name:<21}{path.read_text('utf-8').splitlines()[0].removeprefix('# ')}")
    print("\nOr: offbook train env=ENV algorithm=dqn|ppo|alphazero")
    print("ENV is connect4, tictactoe, an Atari game (ALE/Breakout-v5), or a Gymnasium id with Box or Discrete spaces.")


def _tell(message: str) -> None:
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
