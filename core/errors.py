"""The failures that offbook reports as one message."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A mistake in what the user asked for. The command line exits with 2."""


class RunError(Exception):
    """A fault that ended a run which had started. The command line exits with 1."""


class ActorError(RunError):
    """A fault on the acting side, after which the learner's state is still sound."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing if none is near."""
    spelling = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), spelling, n=1)
    return f" Did you mean '{spelling[nearest[0]]}'?" if nearest else ""
