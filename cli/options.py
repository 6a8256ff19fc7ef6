"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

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
