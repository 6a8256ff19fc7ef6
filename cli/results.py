"""The commands that use what a run has made."""

import json
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.loading import libraries
from .options import (
    BrowserOption,
    DeviceOption,
    JsonOption,
    PortOption,
    RunArgument,
    SampleOption,
    SettingsArgument,
    environment_changes,
)

app = typer.Typer()


@app.command("eval")
def evaluate(
    context: typer.Context,
    run: RunArgument,
    settings: SettingsArgument = None,
    episodes: Annotated[int, typer.Option(min=1, max=10_000_000, help="For a game: against each opponent.")] = 100,
    video: Annotated[Path | None, typer.Option(metavar="FILE", help="Also film it: .gif, .mp4 or .webm.")] = None,
    sample: SampleOption = False,
    simulations: Annotated[
        int | None, typer.Option(min=0, help="For each move. [default: 100 in a game, or MuZero's own]")
    ] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    device: DeviceOption = "cpu",
    as_json: JsonOption = False,
) -> None:
    """Measure a policy's return or, for a game, its score against fixed opponents.

    If the task has a model, it also gives the policy's exact value, and the optimum.

    Settings change the environment: env, env_args.NAME, wrappers, max_episode_steps, log_info.
    """
    with libraries():
        from ..cluster import using
        from .messages import describe_evaluation

    changes = environment_changes(context, settings)
    options: dict[str, Any] = {"simulations": simulations, "seed": seed, "sample": sample, "device": device}
    with redirect_stdout(sys.stderr):  # an environment may print
        result = using.evaluate(run, episodes=episodes, video=video, **options, **changes)
    print(json.dumps(result) if as_json else describe_evaluation(result) + (f"\nWrote {video}" if video else ""))


@app.command()
def record(
    context: typer.Context,
    run: RunArgument,
    out: Annotated[Path, typer.Option(metavar="PATH", help="FILE.parquet, FILE.csv, or a new folder for Parquet.")],
    settings: SettingsArgument = None,
    episodes: Annotated[int, typer.Option(min=1, max=10_000_000)] = 10,
    sample: SampleOption = False,
    rewards: Annotated[bool, typer.Option(help="Write the rewards too.")] = True,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    device: DeviceOption = "cpu",
    as_json: JsonOption = False,
) -> None:
    """Save a policy's episodes as demonstrations, in RLlib's offline columns.

    Settings change the environment, as they do for eval.
    """
    with libraries():
        from ..cluster import using
        from .messages import describe_evaluation

    changes = environment_changes(context, settings)
    options: dict[str, Any] = {"seed": seed, "sample": sample, "rewards": rewards, "device": device}
    with redirect_stdout(sys.stderr):
        result = using.record(run, out, episodes=episodes, **options, **changes)
    wrote = f"Wrote {result['steps']:,} steps to {result['file']}"
    print(json.dumps(result) if as_json else f"{describe_evaluation(result)}\n{wrote}")


@app.command()
def label(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run with reward=preferences, live or stopped.")],
    port: PortOption = 0,
    browser: BrowserOption = True,
) -> None:
    """Rank pairs of clips in a browser, for a run that learns its reward from them."""
    from .label import labelling
    from .serving import announce

    with labelling(run, port) as (address, studio), suppress(KeyboardInterrupt):
        announce("Label", address, browser)
        studio.work()


@app.command()
def export(
    run: RunArgument,
    out: Annotated[Path, typer.Option(metavar="PATH", help="The ONNX file, or the RLlib module's folder.")],
    format: Annotated[str, typer.Option(metavar="onnx|rllib")] = "onnx",
) -> None:
    """Write a policy for use elsewhere, with its normalisation, masks and action scaling inside."""
    with libraries():
        from ..cluster import using

    description = using.export(run, out, format)
    print(f"Wrote {out}\n{description}")


@app.command()
def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, or folders that hold runs.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A page (.html) or a table (.csv).")] = Path("report.html"),
) -> None:
    """Write one self-contained page that compares runs, or their metrics as a CSV."""
    from .report import write_report

    count = write_report(runs, out)
    print(f"Wrote {out}, of {count} run{'s' * (count > 1)}")
