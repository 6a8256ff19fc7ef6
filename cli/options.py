"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ..core.errors import UserError

RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder, RUN/best, or a checkpoint's folder.")]
WordsArgument = Annotated[list[str] | None, typer.Argument(metavar="[PRESET | FILE.yaml] [KEY=VALUE]...")]
SettingsArgument = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]
DeviceOption = Annotated[str, typer.Option(help="Where the network runs: cpu, cuda, cuda:N, mps or auto.")]
SampleOption = Annotated[bool, typer.Option("--sample", help="Draw actions as in training, if the policy is random.")]
PortOption = Annotated[
    int, typer.Option(min=0, max=65_535, help="On 127.0.0.1. [default: a free one]", show_default=False)
]
BrowserOption = Annotated[bool, typer.Option(help="Open the page in a browser.")]


class TakesSettings(TyperCommand):
    """A command to which an unknown `--seed 1` is most likely meant as `seed=1`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except typer.TyperException as error:
            if hasattr(error, "possibilities") and (name := vars(error)["option_name"]).startswith("--"):
                error.message += f". A setting is written {name[2:].replace('-', '_')}=VALUE."
            raise


def environment_changes(
    context: typer.Context, words: list[str] | None, owner: str = "the environment"
) -> dict[str, Any]:
    """Checked here, since a stray `seed=1` would collide with the option of that name when passed on as a keyword."""
    from ..cluster import config, sources
    from ..core.settings import EnvSettings

    changes = sources.parse_overrides(words or [])
    options = {name for parameter in context.command.params for name in parameter.opts}
    if stray := next((key for key in changes if f"--{key}" in options), None):
        raise UserError(f"'{stray}' is not a setting of {owner}, but an option: write --{stray}.")
    config.check_known(changes, EnvSettings, owner)
    return changes
