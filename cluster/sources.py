"""Settings as people write them, in presets, YAML files and KEY=VALUE words, read into one flat dictionary."""

import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, SafeConstructor, ScalarNode, YAMLError

from ..configs import presets
from ..core.errors import UserError, suggest
from .references import ARGUMENTS, anchor

Flat = dict[str, Any]  # by dotted key

MAX_FILE_BYTES = 1 << 20
MAX_KEYS = 1000
MAX_VALUES = 100_000  # with every alias written out
MAX_DEPTH = 32
MAX_EXTENDS = 16
_UNSEEN = {b"\n\t": " Indent with spaces, not tabs.", b":\xc2\xa0": " A colon has a no-break space after it."}


class _Constructor(SafeConstructor):
    """A date stays the text that it was written as."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        yaml = YAML(typ="safe", pure=True)
        yaml.max_depth, yaml.Constructor = 2 * MAX_DEPTH, _Constructor
        if (root := yaml.compose(text)) is None:
            return None
        _check_size(root, origin)
        return yaml.constructor.construct_document(root)
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or " ".join(str(error).split())
        where = f", line {mark.line + 1}" if mark else ""
        raw = text if isinstance(text, bytes) else text.encode(errors="replace")
        hint = "".join(advice for sign, advice in _UNSEEN.items() if sign in raw)
        raise UserError(f"{origin}{where} is not valid YAML: {cause:.200}.{hint}") from None


def _check_size(root: Node, origin: str) -> None:
    """Before anything is built, since an alias can repeat a list that repeats another, or hold itself."""
    level, count = [root], 1
    for _ in range(MAX_DEPTH):
        holders = [node for node in level if not isinstance(node, ScalarNode)]
        if (count := count + sum(len(node.value) for node in holders)) > MAX_VALUES:
            raise UserError(f"{origin} has more than {MAX_VALUES:,} values, with its aliases written out.")
        level = [
            inner
            for node in holders
            for item in node.value
            for inner in (item if isinstance(node, MappingNode) else [item])
        ]
    if level:
        raise UserError(f"{origin} is nested more than {MAX_DEPTH} deep, or has an alias that holds itself.")


def to_yaml(tree: dict[str, Any]) -> bytes:
    yaml, text = YAML(typ="safe", pure=True), io.BytesIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.representer.ignore_aliases = lambda data: True
    yaml.dump(tree, text)
    return text.getvalue()


def flatten(pairs: Iterable[tuple[Any, Any]], origin: str) -> Flat:
    """The value of an argument, such as `env_args.goal`, stays whole."""
    flat: Flat = {}
    pending = [(str(key), value) for key, value in pairs]
    for key, value in pending:
        if len(pending) > MAX_KEYS:
            raise UserError(f"{origin} has more than {MAX_KEYS} settings.")
        if isinstance(value, Mapping) and key not in ("wrappers", "callbacks") and not key.startswith(ARGUMENTS):
            pending += [(f"{key}.{inner}", item) for inner, item in value.items()]
        elif key in flat:
            raise UserError(f"{origin} sets '{key}' twice.")
        elif not (value is None and f"{key}." in ARGUMENTS):
            flat[key] = value
    return flat


def parse_overrides(arguments: list[str]) -> Flat:
    """From KEY=VALUE words, in which each value is YAML."""
    pairs = []
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not (key and equals and text):
            raise UserError(f"'{argument}' is not of the form KEY=VALUE.")
        as_it_is = key in ("env", "algorithm", "start_from", "redis", "ray_address") and text != "null"
        pairs.append((key, text if as_it_is else parse_yaml(text, f"The value of {key}")))
    return flatten(pairs, "The command")


def read_source(source: str | os.PathLike[str], extended_by: tuple[Path, ...] = ()) -> Flat:
    """The settings in a preset or a YAML file, on top of those that it `extends`."""
    known = presets()
    folders = [file.parent for file in extended_by[-1:]] or [Path()]
    path = known.get(str(source), folders[0] / source)
    if not os.path.isfile(path):
        hint, named = suggest(str(source), known), f", which {extended_by[-1]} extends," if extended_by else ""
        if not (hint or named or path.suffix):
            hint = f" For an environment, write env={source} algorithm=NAME."
        raise UserError(f"'{source}'{named} is neither a preset nor a file.{hint} `offbook list` shows the presets.")
    if any(map(path.samefile, extended_by)) or len(extended_by) > MAX_EXTENDS:
        raise UserError(f"{extended_by[0]} extends itself, or a chain of more than {MAX_EXTENDS} files.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} is larger than 1 MB, which no settings file is.")
    try:
        tree = parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
    if not isinstance(tree, dict):
        raise UserError(f"{path} must hold settings as `key: value` lines.")
    base = tree.pop("extends", None)
    if not isinstance(base, str | None):
        raise UserError(f"In {path}, `extends` must name one preset or file.")
    flat = anchor(flatten(tree.items(), str(path)), [path.parent, Path()])
    return flat if base is None else override(read_source(base, (*extended_by, path)), flat)


def override(base: Flat, overrides: Flat) -> Flat:
    """A stopping rule among the overrides replaces all of the base's."""

    def is_stop(key: str) -> bool:
        return key.partition(".")[0] == "stop"

    replaced = any(map(is_stop, overrides))
    kept = {key: value for key, value in base.items() if not (replaced and is_stop(key))}
    return kept | {key: value for key, value in overrides.items() if (key, value) != ("stop", None)}


def nest(flat: Flat) -> dict[str, Any]:
    """The inverse of `flatten`. `env_args.goal.x` changes one entry of the dictionary `env_args.goal`."""
    tree: dict[str, Any] = {}
    for key in sorted(flat, key=lambda key: key.count(".")):
        *sections, name = key.split(".")
        holder = tree
        for section in sections:
            if not isinstance(inner := holder.get(section, {}), dict):
                raise UserError(f"'{key}' cannot be set, since {section} is not a dictionary.")
            holder[section] = holder = dict(inner)
        holder[name] = flat[key]
    return tree
