"""A JSON Schema of the settings, for editors."""

import json
from typing import Any

from ..configs import presets
from .reference import EVERY, model_of, settings_of

_NUMBER = {"type": "string", "pattern": r"^[-+]?[0-9][0-9_.]*([eE][-+]?[0-9]+)?$"}  # how an editor reads 1_000_000


def _lenient(schema: dict[str, Any]) -> dict[str, Any]:
    """What the reader of a file takes beside the class's own types."""
    options = schema.get("anyOf", [schema])
    if any(option.get("type") in ("integer", "number") for option in options):
        return {"anyOf": [*options, _NUMBER]}
    single = schema.get("items", {})
    return {"anyOf": [schema, single]} if "string" in json.dumps(single) else schema


def json_schema(algorithm: str | None = None) -> str:
    """It takes nested and dotted keys, and any setting that one of the algorithms has."""
    extends = {"type": "string", "description": "A preset or a file to build on", "examples": list(presets())}
    properties: dict[str, Any] = {"extends": extends}
    models = dict.fromkeys(map(model_of, [algorithm] if algorithm else EVERY))
    for setting in (setting for model in models for setting in settings_of(model)):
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
