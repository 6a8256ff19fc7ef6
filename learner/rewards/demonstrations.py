"""Demonstrations: steps in RLlib's offline columns, read from Parquet or CSV files and checked against the spaces."""

from collections.abc import Container, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.chunks import Chunk, Columns, Stamp
from ...core.errors import UserError, notice
from ...core.features import stored_of
from ...core.spaces import MASK_KEY, Spaces
from .tables import Table, canonical

_SUFFIXES = ".parquet", ".csv", ".tsv"
_CHUNK_STEPS = 1024


class Log(NamedTuple):
    """Steps, episode after episode. Columns: before, action, after, reward, both endings and any masks."""

    spaces: Spaces
    steps: Columns
    first: np.ndarray  # [steps]: it does not follow on from the step before

    @property
    def rows(self) -> int:
        """In a replay."""
        return len(self.first) + self.spaces.observations.stack * int(self.first.sum())

    def chunks(self) -> Iterator[Chunk]:
        """As if one copy had played it all. See `actors.rollouts`."""
        space = self.spaces.observations
        for number, begin in enumerate(range(0, len(self.first), _CHUNK_STEPS), 1):
            span = slice(begin, begin + _CHUNK_STEPS)
            steps, first = {name: column[span] for name, column in self.steps.items()}, self.first[span]
            places = (1 + space.stack * first).cumsum() - 1
            own = {name: steps[name] for name in steps if name not in ("before", "after", "legal_before")}
            own["observation"] = steps["after"][:, -1] if space.stacked else steps["after"]
            own["copy"] = np.zeros(len(first), np.int32)
            columns = {name: np.zeros((places[-1] + 1, *held.shape[1:]), held.dtype) for name, held in own.items()}
            for name, held in own.items():
                columns[name][places] = held
            starts = columns["start"] = ~np.isin(np.arange(places[-1] + 1), places)
            columns["observation"][starts] = steps["before"][first].reshape(-1, *space.frame_shape)
            if "legal" in steps:
                columns["legal"][starts] = steps["legal_before"][first].repeat(space.stack, axis=0)
            yield Chunk(Stamp(0, 0, number, 0), len(first), columns)


def read_log(source: str, spaces: Spaces, needs: Container[str] = ("outcomes",), scaled: bool | None = None) -> Log:
    """From a file, or all those in a folder.

    Beside observations and actions it `needs` any of: "outcomes", what each step led to; "endings", that even where
    the episode ends; and "rewards".
    `scaled` says that Box actions have -1 and 1 as their bounds. By default that holds for what RLlib has sampled.
    """
    path = Path(source)
    files = [path] * path.is_file() or sorted(
        file
        for file in path.rglob("*")
        if file.suffix.lower() in _SUFFIXES and file.name[0] not in ".~" and file.is_file()
    )
    if not files:
        lack = "holds no .parquet or .csv file" if path.is_dir() else "is no file or folder"
        raise UserError(f"demonstrations={source} {lack}. `offbook record` writes one.")
    parts, episodes, told = [], [], False
    for table in (table for table in map(Table, files) if table.rows):
        if not table.has("obs") and table.has("item"):
            raise UserError(
                f"{table.path} holds RLlib's episode objects, which could run code. Write it again with "
                "output_write_episodes=False and output_compress_columns=[]."
            )
        by_rllib = scaled is None and table.has("weights_seq_no") and not spaces.actions.discrete
        if by_rllib and not told:
            told = True
            notice("RLlib sampled these actions, so -1 and 1 are taken as their bounds. If not: scaled_actions=false")
        parts.append(steps := _steps(table, spaces, needs, by_rllib or bool(scaled)))
        named = table.groups("eps_id") if table.has("eps_id") else np.full(table.rows, "", object)
        # An episode's rows may be spread over files only if they show that they follow on.
        episodes.append(named if "after" in steps and table.has("eps_id") else named + f" {len(parts)}")
        if parts[0].keys() != steps.keys():
            raise UserError(f"{table.path} has new_obs and {files[0]} has not, or the other way round.")
    if not parts or not len((log := _joined(parts, np.concatenate(episodes), spaces, "outcomes" in needs)).first):
        raise UserError(f"demonstrations={source} holds no step whose outcome is known.")
    return log


def _steps(table: Table, spaces: Spaces, needs: Container[str], scaled: bool) -> Columns:
    outcomes, rewards = "outcomes" in needs, "rewards" in needs
    steps = {"before": _observations(table, "obs", spaces), "action": _actions(table, spaces, scaled)}
    if table.has("new_obs"):
        steps["after"] = _observations(table, "new_obs", spaces)
    if outcomes and not table.has("terminateds"):
        raise table.lacks("terminateds", ", to tell a true ending from an episode that was cut short")
    if outcomes and not any(map(table.has, ("new_obs", "eps_id", "truncateds"))):
        raise table.lacks("new_obs, eps_id or truncateds", ", to tell where an episode was cut short")
    for name in ("terminated", "truncated"):
        flags = table.numbers(f"{name}s")[:, 0] if table.has(f"{name}s") else np.zeros(table.rows)
        table.refuse((flags != 0) & (flags != 1), f"{name} is {{}}, and must be true or false", flags)
        steps[name] = flags.astype(bool)
    if "endings" in needs and steps["terminated"].any() and not table.has("new_obs"):
        raise table.lacks("new_obs", ", and a learned reward depends on the observation in which an episode ends")
    if "after" in steps and not table.has("truncateds"):
        steps["truncated"][:-1] = _jumps(steps) & (not table.has("eps_id"))
    if rewards and not table.has("rewards"):
        raise table.lacks("rewards", ", and no reward=RUN stands in for them")
    with np.errstate(over="ignore"):
        steps["reward"] = (table.numbers("rewards")[:, 0] if rewards else np.zeros(table.rows)).astype(np.float32)
    table.refuse(~np.isfinite(steps["reward"]), "the reward is {}", steps["reward"])
    if spaces.masked:
        steps["legal_before"], steps["legal"] = (_mask(table, new, spaces) for new in ("", "new_"))
        if not table.has("new_obs"):
            del steps["legal"]
        places = steps["action"].reshape(table.rows, -1) + spaces.actions.options[:, 0]
        allowed = np.take_along_axis(steps["legal_before"], places, 1).all(1)
        table.refuse(~allowed, "its mask rules the action {} out", spaces.actions.to_env(steps["action"]))
    return steps


def _observations(table: Table, name: str, spaces: Spaces) -> np.ndarray:
    """A Dict's or a Tuple's parts have columns of their own, such as `obs.speed`, or follow each other in one."""
    space = spaces.observations
    keys = [canonical(".".join(map(str, (name, *part.path)))) for part in space.leaves]
    sizes = [part.array.elements for part in space.leaves]
    if any(isinstance(key, str) for part in space.parts for key in part.path) or all(map(table.has, keys)):
        leaves = [table.numbers(key, part.array.shape) for key, part in zip(keys, space.leaves, strict=True)]
    else:
        leaves = np.split(table.numbers(name, (sum(sizes),)), np.cumsum(sizes)[:-1], axis=1)
    for key, part, leaf in zip(keys, space.leaves, leaves, strict=True):
        with np.errstate(all="ignore"):
            held = leaf.astype(part.array.dtype, copy=False)
        wrong = part.array.impossible(held.reshape(-1, *part.array.shape))
        if wrong is None and part.array.dtype != "float32" and held is not leaf:
            wrong = held != leaf
        if wrong is not None:
            table.refuse(wrong.reshape(table.rows, -1).any(1), f"{key} is {{}}, which is outside its space", leaf)
    return stored_of(space, np.concatenate(leaves, axis=1) if space.parts else leaves[0])


def _actions(table: Table, spaces: Spaces, scaled: bool) -> np.ndarray:
    actions = spaces.actions
    given = table.numbers("actions", actions.shape).astype(np.float64)
    if scaled and not actions.discrete:
        table.refuse(~np.isfinite(given).all(1), "the action {} is impossible", given)
        return actions.from_env(actions.to_env(given))
    highs = np.add(actions.low, actions.choices) - 1 if actions.discrete else actions.high
    low, high = (" ".join(f"{bound:g}" for bound in bounds[:8]) for bounds in (actions.low, highs))
    allowed = f"{'whole numbers ' * actions.discrete}from {low} to {high}"
    table.refuse(actions.impossible(given), f"the action {{}} is impossible: actions are {allowed}", given)
    return actions.from_env(given)


def _mask(table: Table, new: str, spaces: Spaces) -> np.ndarray:
    """Where the file has none, every action is legal."""
    name = next(filter(table.has, (f"{new}{MASK_KEY}", f"{new}obs.{MASK_KEY}")), None)
    size = spaces.actions.size
    return np.ones((table.rows, size), bool) if name is None else table.numbers(name, (size,)) != 0


def _jumps(steps: Columns) -> np.ndarray:
    """[steps - 1]: the next does not begin where this one led to."""
    differs = steps["after"][:-1] != steps["before"][1:]
    return differs.any(tuple(range(1, differs.ndim)))


def _joined(parts: list[Columns], episodes: np.ndarray, spaces: Spaces, outcomes: bool) -> Log:
    """The rows of several episodes may be interleaved. Without `after`, each step leads to the next of its episode."""
    numbers: dict[str, int] = {}
    episode = np.fromiter((numbers.setdefault(name, len(numbers)) for name in episodes), int, len(episodes))
    order = episode.argsort(kind="stable")
    steps = {name: np.concatenate([part.pop(name) for part in parts])[order] for name in list(parts[0])}
    goes_on = np.append(np.diff(episode[order]) == 0, False) & ~steps["terminated"] & ~steps["truncated"]
    before, steps["truncated"] = steps["before"], ~goes_on & ~steps["terminated"]
    if "after" in steps:
        goes_on[:-1] &= ~_jumps(steps)
        return Log(spaces, steps, np.append(True, ~goes_on[:-1]))
    following = np.arange(len(before)) + goes_on
    steps |= {"after": before[following]} | ({"legal": steps["legal_before"][following]} if spaces.masked else {})
    kept = goes_on | steps["terminated"] | (not outcomes)  # nothing is known of what the others led to
    steps["truncated"] |= goes_on & ~kept[following]
    return Log(spaces, {name: column[kept] for name, column in steps.items()}, np.append(True, ~goes_on[:-1])[kept])
