"""The failures that offbook reports as one message."""

import difflib
import importlib
import logging
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType


class UserError(Exception):
    """A mistake in what the user asked for. The command line exits with 2."""


class RunError(Exception):
    """A fault that ended a run which had started. The command line exits with 1."""


class ActorError(RunError):
    """A fault on the acting side, after which the learner's state is still sound."""


class ActorCrash(ActorError):
    """An exception in an actor, which a new one may not meet again. Its arguments are the actor and the traceback."""

    @property
    def trace(self) -> str:
        return self.args[1]

    def __str__(self) -> str:
        return "{} failed:\n{}".format(*self.args)


class CallbackError(RunError):
    """A fault in a callback."""


class StoreLost(RunError):
    """The replay service cannot be reached, or has forgotten the run."""


def trace_of(error: BaseException) -> str:
    """Its traceback, from the first frame of the user's own code if there is one."""
    described = traceback.TracebackException.from_exception(error)
    own = (f"{Path(__file__).parents[1] / name}/" for name in ("core", "envs", "actors", "learner", "cluster"))
    not_theirs = *own, f"{sys.prefix}/lib", f"{sys.base_prefix}/lib", "<"
    theirs = [depth for depth, frame in enumerate(described.stack) if not frame.filename.startswith(not_theirs)]
    del described.stack[: min(theirs, default=0)]
    return "".join(described.format()).rstrip()


@contextmanager
def silenced() -> Iterator[None]:
    """Nothing is logged meanwhile."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(before)


def notice(message: str) -> None:
    """Something that the user should know, though the work goes on. Unless logging is set up, it goes to stderr."""
    logging.getLogger("offbook").warning(message)


def extra(module: str, name: str) -> ModuleType:
    """Imports a library that only one of offbook's extras installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(module, name) from error


def missing_extra(module: str, name: str) -> UserError:
    return UserError(f"That needs {module}, which is not installed. In offbook's folder, run: pip install '.[{name}]'")


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing if none is near."""
    spelling = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), spelling, n=1)
    return f" Did you mean '{spelling[nearest[0]]}'?" if nearest else ""
