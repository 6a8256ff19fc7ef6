"""`start_from`: a new run that begins with another's weights."""

from dataclasses import replace
from typing import Any

from ..core import kept_code
from ..core.checkpoints import POLICY, find_checkpoint
from ..core.code import Code
from ..core.errors import UserError, notice
from ..core.networks import Architecture
from ..core.snapshots import Snapshot
from .sources import Flat, flatten

_SHARED = ("trunk.", "normaliser.")  # what does not depend on the actions or the algorithm


def read(run: str) -> Snapshot:
    try:
        snapshot = Snapshot.decode(find_checkpoint(run).read(POLICY))
    except UserError as error:
        raise UserError(f"start_from: {error}") from None
    if snapshot.architecture.coding:
        raise UserError(f"start_from={run} has a table or linear features, and no network to begin with.")
    return snapshot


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
    own = {"separate_value": old.separate_value} if old.head == "actor-critic" else {"dueling": old.head == "dueling"}
    return inherited | own | {"normalise_observations": old.normalise}


def weights(run: str, new: Architecture, shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    """All of them or, if the heads differ, the trunk's."""
    source = read(run)
    old = source.architecture
    if old.spaces.observations != new.spaces.observations:
        raise UserError(f"start_from={run} was trained on other observations, so its weights do not apply.")
    fit = {name: weight.shape for name, weight in source.weights.items()}
    shared = {name for name in (*fit, *shapes) if name.startswith(_SHARED)}
    if old.network.activation != new.network.activation or any(fit.get(name) != shapes.get(name) for name in shared):
        raise UserError(
            f"start_from={run} has another network. Leave out network.* and normalise_observations, to follow it."
        )
    if fit == shapes and (old.head, old.spaces.actions) == (new.head, new.spaces.actions):
        return source.weights
    notice(f"{run} has other actions or another head, so only its trunk is taken over.")
    return {name: source.weights[name] for name in shared}
