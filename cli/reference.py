"""The reference of every setting, made from the settings' classes: as Markdown, or for a terminal."""

import ast
import inspect
import itertools
import json
import re
import textwrap
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel
from rich.console import Console
from rich.table import Column, Table

from ..cluster.config import unused_in
from ..core.errors import UserError
from ..core.settings import RunSettings
from ..core.spaces import Actions, Array, Observations, Spaces
from ..envs.games import game_spaces, make_game
from ..learner import methods
from ..learner.algorithms import ALGORITHMS, AlgorithmModule, find_algorithm
from ..learner.methods import METHODS, unused_by

EVERY = (*ALGORITHMS, *METHODS)

Rows = list[dict[str, str]]  # a table: each row's cells in Markdown, by their column's heading


class Setting(NamedTuple):
    key: str
    default: Any
    meaning: str
    schema: dict[str, Any]


def _meanings(model: type[BaseModel]) -> dict[str, str]:
    """The docstring under each field, here or in a base."""
    meanings = {}
    for kind in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(kind))).body
        for field, after in itertools.pairwise(definition.body):  # type: ignore[attr-defined]
            if (
                isinstance(field, ast.AnnAssign)
                and isinstance(after, ast.Expr)
                and isinstance(after.value, ast.Constant)
            ):
                meanings[ast.unparse(field.target)] = " ".join(str(after.value.value).split())
    return meanings


def settings_of(model: type[BaseModel], prefix: str = "") -> Iterator[Setting]:
    meanings, schemas = _meanings(model), model.model_json_schema()["properties"]
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from settings_of(type(field.default), f"{prefix}{name}.")
        else:
            schema = {key: value for key, value in schemas[name].items() if key not in ("title", "default")}
            default = ... if field.is_required() else field.get_default(call_default_factory=True)
            yield Setting(prefix + name, default, field.description or meanings.get(name, ""), schema)


def _shown(value: Any) -> str:
    return "" if value is ... else "`" + json.dumps(value, separators=(",", ":")).replace('"', "") + "`"


def _allowed(schema: dict[str, Any]) -> str:
    schema = schema.get("anyOf", [schema])[0]
    if "enum" in schema:
        return ", ".join(f"`{choice}`" for choice in schema["enum"])
    signs = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
    return ", ".join(f"{sign} {schema[name]:,}" for name, sign in signs.items() if name in schema)


def _suited(module: AlgorithmModule) -> dict[str, dict[str, Any]]:
    """The defaults that the algorithm gives to typical spaces."""
    vector, two = Array(shape=(4,), dtype="float32").model_dump(), Actions(choices=(2,))
    typical = {
        "Default": Spaces(observations=Observations(**vector), actions=two),
        "For images": Spaces(observations=Observations(shape=(4, 84, 84), dtype="uint8", stacked=True), actions=two),
        "For Box actions": Spaces(observations=Observations(**vector), actions=Actions(kind="Box", high=(1,))),
        "game": game_spaces(make_game("tictactoe")),
    }
    suited: dict[str, dict[str, Any]] = {}
    for name, spaces in typical.items():
        try:
            suited[name if suited else "Default"] = module.defaults(spaces)
        except UserError:
            continue
    return suited


def model_of(name: str) -> type[RunSettings]:
    return methods.Settings if name in METHODS else find_algorithm(name).Settings


def _rows(
    model: type[RunSettings], suited: dict[str, dict[str, Any]], known: dict[str, Any], unused: Container[str] = ()
) -> Rows:
    """Of the settings that `known` lacks, or gives another default."""
    rows = []
    for key, default, meaning, schema in settings_of(model):
        cells = {name: _shown(defaults.get(key, default)) for name, defaults in suited.items()}
        section, usual = key.partition(".")[0], cells["Default"]
        if section not in unused and (key not in known or set(cells.values()) != {_shown(known[key])}):
            cells = {name: cell if cell != usual else "" for name, cell in cells.items()} | {"Default": usual}
            fixed = ". *Fixed*" * (key in model.FIXED or section in model.FIXED)
            rows.append({"Key": f"`{key}`", **cells, "Allowed": _allowed(schema), "Meaning": meaning + fixed})
    return rows


def _shared(unused: Container[str] = ()) -> list[str | Rows]:
    return ["## Shared by all algorithms", _rows(RunSettings, {"Default": {}}, {}, unused)]


def _deep(name: str, known: dict[str, Any]) -> list[str | Rows]:
    module = find_algorithm(name)
    return [f"## {name.rpartition('/')[2]}", _rows(module.Settings, _suited(module), known, unused_in(module.Settings))]


def _tabular(names: list[str]) -> list[str | Rows]:
    used = {name: methods.Settings.model_fields.keys() - unused_by(name) for name in names}
    shared = [f"`{key}`" for key in RunSettings.model_fields if key in used[names[0]]]
    rows = []
    for row in _rows(methods.Settings, {"Default": {}}, {}, RunSettings.model_fields):
        if users := [name for name in names if row["Key"].strip("`") in used[name]]:
            others = [name for name in names if name not in users]
            listed = ", ".join(users) if len(users) <= len(others) or not others else f"All but {', '.join(others)}"
            rows.append(row | {"Algorithms": listed} if len(names) > 1 else row)
    remark = f"Of the shared settings they have {', '.join(shared)}. `gamma` is fixed, and by default the task's own."
    return ["## Exact, tabular and linear methods", textwrap.fill(remark, 120), rows]


def _sections(algorithm: str | None) -> list[str | Rows]:
    """For one algorithm, each key has one row. For all, an algorithm repeats a shared key whose default it changes."""
    if algorithm in METHODS:
        return [*_shared(unused_by(algorithm)), *_tabular([algorithm])]
    if algorithm:
        return _deep(algorithm, {})
    shared = {setting.key: setting.default for setting in settings_of(RunSettings)}
    return [*_shared(), *(part for name in ALGORITHMS for part in _deep(name, shared)), *_tabular(list(METHODS))]


def markdown(algorithm: str | None = None) -> str:
    parts = [
        f"# The settings of {algorithm}" if algorithm else "# Every setting",
        "`offbook settings` makes this page from the code. [Settings](settings.md) says how to give them. A *fixed*\n"
        "one cannot change when a run is resumed.",
    ]
    for part in _sections(algorithm):
        if not isinstance(part, str):
            head, *body = (f"| {' | '.join(cells)} |" for cells in (part[0], *(row.values() for row in part)))
            part = "\n".join([head, "|---" * len(part[0]) + "|", *body])
        parts.append(part)
    return "\n\n".join(parts) + "\n"


def _plain(text: str) -> str:
    return re.sub(r"\[([^]]+)\]\([^)]+\)", r"\1", text).replace("`", "").replace("*Fixed*", "Fixed")


def show(algorithm: str | None) -> None:
    """Without an algorithm, only the shared settings: the rest would be hundreds of rows, most of them repeats."""
    console = Console(highlight=False, markup=False, emoji=False)
    for part in _sections(algorithm) if algorithm else _shared():
        if isinstance(part, str):
            console.print(_plain(" ".join(part.removeprefix("## ").split())), end="\n\n")
            continue
        defaults, meanings = Column("Default", max_width=14, overflow="fold"), Column("Meaning", overflow="fold")
        table = Table(Column("Key", no_wrap=True), defaults, meanings, box=None, pad_edge=False)
        for row in part:
            key, default, meaning = (row.pop(name) for name in ("Key", "Default", "Meaning"))
            notes = [f"{name}: {cell}" for name, cell in row.items() if cell]
            table.add_row(*map(_plain, (key, default, ". ".join(filter(None, [meaning, *notes])))))
        console.print(table)
        console.line()
    console.print("A fixed setting cannot change when a run is resumed.")
    if not algorithm:
        console.print("An algorithm adds settings, and changes some defaults. See: offbook settings ALGORITHM")
