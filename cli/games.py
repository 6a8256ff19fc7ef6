"""The commands for a board game's agent."""

import json
import re
import sys
import threading
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.loading import libraries
from .options import BrowserOption, DeviceOption, JsonOption, PortOption, RunArgument, environment_changes

app = typer.Typer()


@app.command()
def analyze(
    run: RunArgument,
    positions: Annotated[Path, typer.Option(metavar="FILE", help="A position on each line, as its moves: 4453.")],
    simulations: Annotated[int, typer.Option(min=0, help="0 asks the network alone.")] = 600,
    device: DeviceOption = "cpu",
    as_json: JsonOption = False,
) -> None:
    """Give a game agent's move, value and policy for each position in a file."""
    with libraries():
        from ..actors import analysis, load_policy
        from .messages import describe_analysis

    output = sys.stdout
    with redirect_stdout(sys.stderr):  # a game may print
        for found in analysis.analyze(load_policy(run, device), positions, simulations):
            print(json.dumps(found) if as_json else describe_analysis(found), file=output)


@app.command()
def arena(
    context: typer.Context,
    words: Annotated[list[str], typer.Argument(metavar="PLAYER PLAYER... [env=GAME]")],
    games: Annotated[int, typer.Option(help="For each pair of players: an even number.")] = 100,
    simulations: Annotated[int, typer.Option(min=0, help="Each agent's, for a move.")] = 100,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    record: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the games: .sgf for Go, or .txt.")] = None,
    device: DeviceOption = "cpu",
    as_json: JsonOption = False,
) -> None:
    """Play every player against every other, and give Elo ratings.

    A player is a run, a checkpoint, random, rollouts:N or gtp:COMMAND. Without a run, name the game.

    \b
    offbook arena runs/new runs/old rollouts:1000
    offbook arena runs/go "gtp:gnugo --mode gtp --chinese-rules --capture-all-dead --positional-superko"
    offbook arena runs/go runs/go,simulations=0 --record games.sgf
    offbook arena rollouts:100 random env=othello
    """
    with libraries():
        from ..cluster import tournament
        from .messages import describe_match, describe_ratings

    named = [word for word in words if re.match(r"[^,:]*=", word) and not Path(word.partition(",")[0]).exists()]
    changes = environment_changes(context, named, "the game")
    output = sys.stderr if as_json else sys.stdout
    options: dict[str, Any] = {"games": games, "simulations": simulations, "seed": seed, "device": device}
    options["record"] = record
    options["progress"] = lambda match: print(describe_match(match), file=output, flush=True)
    with redirect_stdout(sys.stderr):
        result = tournament.arena(*(word for word in words if word not in named), **options, **changes)
    print(json.dumps(result) if as_json else describe_ratings(result["ratings"]))


@app.command()
def play(
    run: RunArgument,
    simulations: Annotated[
        int | None, typer.Option(min=0, help="The strength to begin with. [default: up to 600, within half a second]")
    ] = None,
    port: PortOption = 0,
    browser: BrowserOption = True,
    device: DeviceOption = "cpu",
) -> None:
    """Play against a game agent, in a browser."""
    with libraries():
        from ..actors import load_policy
        from ..core.code import short
        from ..core.devices import set_threads
        from ..envs.trial import blamed
        from .play import serving
        from .serving import announce

    set_threads(1)  # a few leaves at a time are too little work to share
    policy = load_policy(run, device)
    game = short(policy.snapshot.environment.env)
    with (
        blamed(f"The game {game} cannot be played"),
        serving(policy.agent, f"{game}: {run}", simulations, port) as address,
    ):
        announce("Play", address, browser)
        with suppress(KeyboardInterrupt):
            threading.Event().wait()


@app.command()
def gtp(
    run: RunArgument,
    simulations: Annotated[int, typer.Option(min=0, help="For each move.")] = 600,
    device: DeviceOption = "cpu",
) -> None:
    """Be a Go engine: speak the Go Text Protocol on standard input and output."""
    with libraries():
        from ..actors import load_policy
        from ..actors.gtp import Engine
        from ..core.devices import set_threads

    set_threads(1)
    lines = (line.decode(errors="replace") for line in sys.stdin.buffer)
    for response in Engine(load_policy(run, device).agent, simulations).serve(lines):
        print(response, end="", flush=True)
