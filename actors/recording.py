"""A policy's episodes, written in RLlib's offline columns as Parquet or CSV."""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from ..core.checkpoints import replacing
from ..core.cores import usable_cores
from ..core.spaces import MASK_KEY, Spaces
from ..envs.batch import Step, View
from ..envs.tasks import EnvTask
from .evaluation import LONGEST_EPISODE, Result, copies_for, free_index, play_episodes
from .saved import SavedPolicy

_GROUP_BYTES = 64 << 20


class _Tape:
    """Each copy's steps wait here until its episode is whole."""

    def __init__(self, spaces: Spaces, copies: int) -> None:
        self._spaces, self._open = spaces, [list[tuple[Any, ...]]() for _ in range(copies)]
        self._rows: list[tuple[Any, ...]] = []
        self._ids: list[str] = []

    def add(self, view: View, actions: np.ndarray, step: Step, wanted: np.ndarray) -> None:
        ended, after = step.terminated | step.truncated, step.view.pick(np.arange(len(actions)))
        for column, last in zip(after, step.final or (), strict=False):
            if column is not None:
                column[ended] = last
        columns = [view.observation, actions, step.reward, after.observation, step.terminated, ended & ~step.terminated]
        rows = list(zip(*columns, *[view.legal, after.legal] * self._spaces.masked, strict=True))
        for copy in np.flatnonzero(wanted):
            self._open[copy].append(rows[copy])
            if ended[copy]:
                self._ids += [uuid.uuid4().hex] * len(self._open[copy])
                self._rows += self._open[copy]
                self._open[copy] = []

    @property
    def bytes(self) -> int:
        return len(self._rows) and len(self._rows) * (2 * self._rows[0][0].nbytes + 1000)

    def take(self) -> dict[str, Any]:
        before, actions, rewards, after, terminated, truncated, *masks = map(np.array, zip(*self._rows, strict=True))
        space, ids, self._rows, self._ids = self._spaces.observations, self._ids, [], []
        columns = {"eps_id": np.array(ids), "obs": before, "actions": actions, "rewards": rewards, "new_obs": after}
        for name in ("obs", "new_obs"):
            columns[name] = space.nest(space.views(columns[name]), dict, lambda parts: dict(enumerate(parts)))
        endings = {"terminateds": terminated, "truncateds": truncated}
        return columns | endings | dict(zip((MASK_KEY, f"new_{MASK_KEY}"), masks, strict=False))


def _nested(held: Any) -> pa.Array:
    if isinstance(held, dict):
        return pa.StructArray.from_arrays([_nested(part) for part in held.values()], list(map(str, held)))
    return pa.array(held) if held.ndim == 1 else pa.FixedShapeTensorArray.from_numpy_ndarray(np.ascontiguousarray(held))


def _flat(name: str, held: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(held, dict):
        for key, part in held.items():
            yield from _flat(f"{name}.{key}", part)
    elif held.ndim == 1:
        yield name, held
    else:
        yield from ((f"{name}_{index}", column) for index, column in enumerate(held.reshape(len(held), -1).T))


def record(
    policy: SavedPolicy, task: EnvTask, path: Path, episodes: int, seed: int, sample: bool, rewards: bool
) -> Result:
    """Returns what an evaluation would, and the number of `steps`."""
    first, workers, as_csv = free_index(policy), policy.snapshot.copies, path.suffix.lower() == ".csv"
    indices, steps, writer = copies_for(task, episodes, workers, first), 0, None
    with ExitStack() as stack:
        batch = stack.enter_context(closing(task.make(indices, workers, usable_cores(), LONGEST_EPISODE)))
        partial, tape = stack.enter_context(replacing(path)), _Tape(policy.spaces, batch.copies)
        for result in play_episodes(batch, policy, episodes, np.random.default_rng(seed), sample, tape.add):
            if tape.bytes >= (1 if result else _GROUP_BYTES):
                columns = [(name, held) for name, held in tape.take().items() if rewards or name != "rewards"]
                if as_csv:
                    table = pa.table(dict(pair for column in columns for pair in _flat(*column)))
                else:
                    table = pa.table({name: _nested(held) for name, held in columns})
                writer = writer or stack.enter_context(
                    csv.CSVWriter(partial, table.schema)
                    if as_csv
                    else parquet.ParquetWriter(partial, table.schema, compression="zstd")
                )
                writer.write_table(table)
                steps += len(table)
    assert result is not None
    return result | {"steps": steps}
