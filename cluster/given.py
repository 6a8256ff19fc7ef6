"""What a run is given to learn from: demonstrations, another run's reward, or a person's earlier answers."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core import chunks, code
from ..core.checkpoints import POLICY, Checkpoint, find_checkpoint
from ..core.errors import UserError, notice, suggest
from ..core.plans import Plan
from ..core.settings import PERSON, PREFERENCES, SYNTHETIC, LogSettings, PreferenceSettings, RunSettings, Stop
from ..core.snapshots import Snapshot
from ..core.spaces import Spaces
from ..envs.trial import blamed
from .sources import Flat
from .stores import Entry

if TYPE_CHECKING:
    from ..learner.rewards import Reward

_PASSES = 20  # over its demonstrations, if a run is given no budget
_FILMED_SECONDS = 10  # between the checkpoints from which `offbook label` takes its policy


@dataclass(frozen=True)
class Given:
    log: list[Entry] = field(default_factory=list)  # a resumed run has it in its replay
    steps: int = 0
    reward: dict[str, Any] | None = None


def followed_from_files(stored: Flat) -> tuple[Flat, Flat]:
    """Those of a run's settings that its first command need not have named: the suggested ones, and the forced."""
    if not stored.get("demonstrations"):
        return {}, {}
    budget = {key: stored[key] for key in stored if key.startswith("stop.")}
    return budget, {key: stored[key] for key in stored if key == "replay_capacity"}


def learned_reward(run: str, spaces: Spaces, resumed: Checkpoint | None) -> "Reward":
    """A resumed run has its own copy."""
    from ..learner.rewards import load_reward
    from ..learner.rewards.labels import Answers

    if resumed:
        return load_reward(resumed.path, spaces)
    try:
        reward = load_reward((checkpoint := find_checkpoint(run)).path, spaces)
    except UserError as error:
        raise UserError(
            f"reward must be {PREFERENCES} or a run. {error}{suggest(Path(run).name, [PREFERENCES])}"
        ) from None
    if reward.is_blank:
        raise UserError(f"{run} has learned from no answer yet, so its reward is 0. Label, and let it train on.")
    answers, learned = Answers(Path(run)).count(), checkpoint.manifest["metrics"].get("labels", 0)
    if answers > learned:
        notice(f"The reward in {run} has learned from {learned} of its {answers} answers. For all, let it train on.")
    return reward


def read_given(settings: RunSettings, spaces: Spaces, resumed: Checkpoint | None) -> tuple[Given, dict[str, Any]]:
    """With the settings that follow from it."""
    reward, suited, source = None, dict[str, Any](), getattr(settings, "demonstrations", None)
    if settings.reward and spaces.game:
        raise UserError("A board game's result is its reward, so reward= does not apply.")
    if settings.reward == PREFERENCES:
        _check_preferences(settings.preferences, spaces, bool(resumed), bool(source))
        suited = {"checkpoint_seconds": _FILMED_SECONDS} if settings.asks_a_person else {}
    elif settings.preferences != PreferenceSettings():
        raise UserError("The preferences.* settings need reward=preferences.")
    elif settings.reward:
        found = learned_reward(settings.reward, spaces, resumed)
        reward, suited = found.state(), {"gamma": found.gamma} if found.gamma else {}
    suited = {key: suited[key] for key in suited.keys() - settings.model_fields_set}
    if not (isinstance(settings, LogSettings) and source) or resumed:
        return Given(reward=reward), suited

    from ..learner.rewards.demonstrations import read_log  # imports Arrow

    needs = {"outcomes", "endings"} if reward else set(settings.NEEDS)
    log = read_log(source, spaces, needs, settings.scaled_actions)
    notice(f"{source}: read {len(log.first):,} steps. Episodes, or unbroken parts of them: {log.first.sum():,}.")
    entries = list(enumerate(map(chunks.encode, log.chunks()), 1))
    return Given(entries, len(log.first), reward), suited | {"replay_capacity": log.rows}


def _check_preferences(settings: PreferenceSettings, spaces: Spaces, resumed: bool, offline: bool) -> None:
    teacher = settings.teacher
    if offline:
        raise UserError("Preferences are asked of the agent's own play, so they do not go with demonstrations.")
    if teacher not in (known := (PERSON, SYNTHETIC)):
        function = code.load(teacher) if code.is_object(teacher) or code.place_of(teacher) else None
        if not callable(function):
            raise UserError(
                f"preferences.teacher={code.short(teacher)} is not valid.{suggest(teacher, known)} "
                f"Use {', '.join(known)} or file.py:function."
            )
        with blamed(f"The teacher {code.short(teacher)} must take an observation, an action and the next observation"):
            code.signature(function).bind(None, None, None)
    if (run := settings.labels_from) and not resumed:
        from ..learner.rewards.labels import Answers

        theirs = Snapshot.decode(find_checkpoint(run).read(POLICY)).architecture.spaces
        if theirs != spaces:
            raise UserError(f"preferences.labels_from={run} is of another environment: {spaces.difference(theirs)}.")
        if not Answers(Path(run)).news():
            raise UserError(f"preferences.labels_from={run} holds no answers of a person's.")


def offline_settings(settings: RunSettings, plan: Plan, given: Given) -> RunSettings:
    """Nobody acts, and a new run has a budget."""
    stop = settings.stop
    if settings.actors:
        raise UserError(f"A run on demonstrations has no actors, so actors={settings.actors} does not apply.")
    if stop.episodes or stop.episode_return is not None:
        raise UserError("A run on demonstrations plays no episodes. Give stop.env_steps or stop.seconds.")
    if isinstance(settings, LogSettings) and given.steps and stop == Stop():
        stop = Stop(env_steps=max(int(settings.LEAST_UPDATES * plan.batch_size), _PASSES * given.steps))
    return settings.model_copy(update={"actors": 0, "stop": stop})
