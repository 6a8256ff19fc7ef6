"""The reference of every setting, and a JSON Schema for editors, both made from the settings' classes."""

import ast
import inspect
import itertools
import json
import textwrap
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel

from ..configs import presets
from ..core.errors import UserError
from ..core.settings import RunSettings
from ..core.spaces import Actions, Array, Observations, Spaces
from ..envs.games import game_spaces, make_game
from ..learner import methods
from ..learner.algorithms import ALGORITHMS, AlgorithmModule, find_algorithm
from ..learner.methods import METHODS, unused_by
from .config import unused_in

EVERY = (*ALGORITHMS, *METHODS)
_NUMBER = {"type": "string", "pattern": r"^[-+]?[0-9][0-9_.]*([eE][-+]?[0-9]+)?$"}  # how an editor reads 1_000_000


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
            meaning = field.description or meanings.get(name, "")
            yield Setting(
                prefix + name,
                ... if field.is_required() else field.get_default(call_default_factory=True),
                meaning,
                schema,
            )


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


def _table(
    model: type[RunSettings], suited: dict[str, dict[str, Any]], known: dict[str, Any], unused: Container[str] = ()
) -> str:
    """Of the settings that `known` lacks, or gives another default."""
    lines = [f"| Key | {' | '.join(suited)} | Allowed | Meaning |", "|---" * (len(suited) + 3) + "|"]
    for key, default, meaning, schema in settings_of(model):
        usual, *others = (_shown(defaults.get(key, default)) for defaults in suited.values())
        if key.partition(".")[0] in unused:
            continue
        if key not in known or any(cell != _shown(known[key]) for cell in (usual, *others)):
            cells = [f"`{key}`", usual, *(cell * (cell != usual) for cell in others), _allowed(schema)]
            fixed = ". *Fixed*" * (key in model.FIXED or key.partition(".")[0] in model.FIXED)
            lines.append(f"| {' | '.join(cells)} | {meaning}{fixed} |")
    return "\n".join(lines)


def _tabular(names: list[str]) -> list[str]:
    used = {name: methods.Settings.model_fields.keys() - unused_by(name) for name in names}
    shared = [f"`{key}`" for key in RunSettings.model_fields if key in used[names[0]]]
    lines = ["| Key | Default | Allowed | Meaning | Algorithms |", "|---" * 5 + "|"]
    for key, default, meaning, schema in settings_of(methods.Settings):
        if key.partition(".")[0] not in RunSettings.model_fields and (users := [n for n in names if key in used[n]]):
            others = [name for name in names if name not in users]
            listed = ", ".join(users) if len(users) <= len(others) or not others else f"All but {', '.join(others)}"
            fixed = ". *Fixed*" * (key in methods.Settings.FIXED)
            lines.append(f"| `{key}` | {_shown(default)} | {_allowed(schema)} | {meaning}{fixed} | {listed} |")
    remark = f"Of the shared settings they have {', '.join(shared)}. `gamma` is fixed, and by default the task's own."
    return ["## Exact, tabular and linear methods", textwrap.fill(remark, 120), "\n".join(lines)]


def _model(name: str) -> type[RunSettings]:
    return methods.Settings if name in METHODS else find_algorithm(name).Settings


def markdown(algorithms: tuple[str, ...] = EVERY) -> str:
    shared = {setting.key: setting.default for setting in settings_of(RunSettings)}
    sections = [
        "# Every setting",
        "`offbook settings` makes this page from the code. [Settings](settings.md) says how to give them. A *fixed*\n"
        "one cannot change when a run is resumed.",
        "## Shared by all algorithms",
        _table(RunSettings, {"Default": {}}, {}, unused_by(algorithms[0]) if algorithms[0] in METHODS else ()),
    ]
    for name in (name for name in algorithms if name not in METHODS):
        module = find_algorithm(name)
        sections += [
            f"## {name.rpartition('/')[2]}",
            _table(module.Settings, _suited(module), shared, unused_in(module.Settings)),
        ]
    if tabular := [name for name in algorithms if name in METHODS]:
        sections += _tabular(tabular)
    return "\n\n".join(sections) + "\n"


def _lenient(schema: dict[str, Any]) -> dict[str, Any]:
    """What the reader of a file takes beside the class's own types."""
    options = schema.get("anyOf", [schema])
    if any(option.get("type") in ("integer", "number") for option in options):
        return {"anyOf": [*options, _NUMBER]}
    single = schema.get("items", {})
    return {"anyOf": [schema, single]} if "string" in json.dumps(single) else schema


def json_schema(algorithms: tuple[str, ...] = EVERY) -> str:
    """It takes nested and dotted keys, and any setting that one of the algorithms has."""
    extends = {"type": "string", "description": "A preset or a file to build on", "examples": list(presets())}
    properties: dict[str, Any] = {"extends": extends}
    for setting in (setting for model in dict.fromkeys(map(_model, algorithms)) for setting in settings_of(model)):
        schema = _lenient(setting.schema) | {"description": setting.meaning}
        if (other := properties.get(setting.key, schema)) != schema:
            merged = [option for held in (other, schema) for option in held.get("anyOf", [held])]
            schema = {
                "anyOf": [o for n, o in enumerate(merged) if o not in merged[:n]],
                "description": other["description"],
            }
        properties[setting.key] = schema
        section, _, name = setting.key.rpartition(".")
        if section:
            empty = {"type": ["object", "null"], "additionalProperties": False, "properties": {}}
            properties.setdefault(section, empty)["properties"][name] = schema
    whole = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "offbook settings",
        "type": "object",
        # A user's algorithm may have settings of its own.
        "if": {"properties": {"algorithm": {"pattern": r"\.py$"}}, "required": ["algorithm"]},
        "else": {
            "propertyNames": {"anyOf": [{"enum": list(properties)}, {"pattern": r"^(env_args|network\.trunk_args)\."}]}
        },
    }
    lines = (f"  {json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in properties.items())
    return json.dumps(whole)[:-1] + ', "properties": {\n' + ",\n".join(lines) + "\n}}\n"
