"""The page on which a person ranks pairs of clips."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ...actors.film import filmed_copy
from ...cluster import config, runs, sources, using
from ...core.checkpoints import checkpoint_paths
from ...core.devices import set_threads
from ...core.errors import UserError
from ...core.settings import PREFERENCES, RunSettings
from ...envs.tasks import EnvTask
from ...learner.rewards.labels import Answer
from ..serving import serving_page
from .desk import Desk
from .studio import Studio


@contextmanager
def labelling(run: Path, port: int = 0) -> Iterator[tuple[str, Studio]]:
    """Gives the page's address, and the studio that must be kept at work for the page to have questions."""
    settings = config.validate(RunSettings, sources.read_source(runs.config_of(run)))
    if not settings.asks_a_person:
        raise UserError(f"{run} asks no person. Train with reward={PREFERENCES}, and leave preferences.teacher out.")
    while not checkpoint_paths(run) and runs.is_live(run):  # it is starting
        time.sleep(0.2)
    set_threads(1)
    with using.in_its_task(run, 1, "cpu", {}) as (policy, task):
        assert isinstance(task, EnvTask)
        with closing(filmed_copy(policy, task)) as batch:
            desk = Desk(run, batch.frames_per_second)
            studio = Studio(run, batch, settings.preferences.clip_steps, desk)
            studio.ask()  # what cannot be filmed is refused before there is a page
            reply = lambda body: desk.answer(Answer.model_validate_json(body))  # noqa: E731
            with serving_page(Path(__file__).parent, {"/question": desk.view}, reply, port) as address:
                yield address, studio
