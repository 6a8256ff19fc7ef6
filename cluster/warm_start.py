"""`start_from`: a new run that begins with another's weights."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core import kept_code
from ..core.checkpoints import POLICY, Checkpoint, find_checkpoint
from ..core.code import Code
from ..core.errors import UserError, notice
from ..core.networks import Architecture, member_of
from ..core.snapshots import Snapshot
from ..core.spaces import Spaces
from .sources import Flat, flatten

FOLLOWED = "followed."  # begins the names of a followed policy's weights
_SHARED = ("trunk.", "normaliser.")  # what does not depend on the actions or the algorithm


def _policy_of(run: str | Path, blame: str) -> Snapshot:
    try:
        return Snapshot.decode(find_checkpoint(run).read(POLICY))
    except UserError as error:
        raise UserError(f"{blame} {error}") from None


def read(run: str | Path) -> Snapshot:
    snapshot = _policy_of(run, "start_from:")
    if snapshot.architecture.coding:
        raise UserError(f"start_from={run} has a table or linear features, and no network to begin with.")
    return snapshot


def followed(run: str, spaces: Spaces) -> Snapshot:
    """The policy that a run names as its `policy`."""
    snapshot = _policy_of(run, "policy must be uniform or a run.")
    if (theirs := snapshot.architecture).spaces != spaces:
        raise UserError(f"policy={run} is of another environment: {spaces.difference(theirs.spaces)}.")
    if theirs.memory or theirs.predicts or theirs.network.trunk or (theirs.coding and theirs.coding.function):
        raise UserError(f"policy={run} has a memory or code of its own, or follows another, so it cannot be followed.")
    return snapshot


def following(run: str, architecture: Architecture, resumed: Checkpoint | None) -> Architecture:
    """With that policy inside. A resumed run has its own copy."""
    if resumed is not None:
        own = read(resumed.path).architecture
        predicts, theirs = own.predicts, own.followed
    else:
        snapshot = followed(run, architecture.spaces)
        predicts, theirs = "drawn" if snapshot.policy.get("draws") else "best", snapshot.architecture
    return architecture.model_copy(update={"predicts": predicts, "followed": theirs})


def with_its_code(run: str, kept: Code) -> Code:
    """Its copy of a user's trunk stands in for a file that is gone."""
    theirs = kept_code.of_checkpoint(find_checkpoint(run))
    if changed := kept_code.changed_files(theirs):
        notice(f"Changed since {run} was trained, and used as they are now: {', '.join(changed)}")
    modules = {f"theirs {name}": source for name, source in theirs.modules.items()} | kept.modules
    return replace(kept, modules=modules, objects=theirs.objects | kept.objects)


def inherited_settings(source: Snapshot) -> Flat:
    """Defaults that make the new network like the old. An algorithm that lacks one of them ignores it."""
    old = source.architecture
    inherited = flatten([("network", old.network.model_dump(mode="json"))], "The run")
    own: Flat = {"dueling": old.head == "dueling"} if old.head != "actor-q" else {"critics": old.critics}
    if old.model:
        own = flatten([("model", old.model.model_dump(mode="json"))], "The run")
    if old.head == "actor-critic":
        own = {"separate_value": old.separate_value} | (
            {"memory": old.memory, "memory_size": old.memory_size} if old.memory else {}
        )
    return inherited | own | {"normalise_observations": old.normalise}


def _is_own(weight: str) -> bool:
    """Of AlphaGo's networks, the supervised policy is."""
    return not weight.startswith(FOLLOWED) and member_of(weight) == "supervised"


def weights(run: str, new: Architecture, shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    """All of them or, if the heads differ, the trunk's."""
    source = read(run)
    old = source.architecture
    if old.spaces.observations != new.spaces.observations:
        was, now = old.spaces.observations.shape, new.spaces.observations.shape
        how = f" (of shape {was}, and these are {now})" * (was != now)
        raise UserError(f"start_from={run} was trained on other observations{how}, so its weights do not apply.")
    own = {name: weight for name, weight in source.weights.items() if _is_own(name)}
    fit = {name: weight.shape for name, weight in own.items()}
    shapes = {name: shape for name, shape in shapes.items() if _is_own(name)}
    shared = {name for name in (*fit, *shapes) if name.startswith(_SHARED)}
    if old.network.activation != new.network.activation or any(fit.get(name) != shapes.get(name) for name in shared):
        raise UserError(
            f"start_from={run} has another network. To follow it, leave out network.* and normalise_observations, "
            "and any preset that sets them."
        )
    if fit == shapes and (old.head, old.spaces.actions) == (new.head, new.spaces.actions):
        return own
    notice(f"{run} has other actions or another head, so only its trunk is taken over.")
    return {name: source.weights[name] for name in shared}
