"""From the settings that describe a Gymnasium environment to one live copy of it."""

import inspect
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from ..core import code
from ..core.errors import UserError, suggest
from ..core.settings import EnvSettings, name_and_arguments
from . import TEXTBOOK
from .games import GAMES

_MULTI_AGENT = ("MultiAgentEnv", "ParallelEnv", "AECEnv")
_SLOW_CLOSE = 0.2  # seconds

for _name, _id in TEXTBOOK.items():
    if _name == "mountain-car":
        gymnasium.register(_id, gymnasium.spec("MountainCar-v0").entry_point)  # with no time limit
    else:  # the gridworld never ends, so it is cut into episodes
        _limit = 100 if _name == "gridworld" else None
        gymnasium.register(_id, f"{__package__}.finite.textbook:make", max_episode_steps=_limit, kwargs={"task": _name})


def with_version(name: str) -> str:
    """A registered id that lacks one gets the newest."""
    versions = [spec.version or 0 for spec in gymnasium.registry.values() if spec.id == f"{name}-v{spec.version}"]
    return f"{name}-v{max(versions)}" if versions and name not in gymnasium.registry else name


class EnvContext(dict[str, Any]):
    """What RLlib gives an environment. Each copy is a worker of its own, so any formula for a port gives a free one."""

    vector_index, remote, recreated_worker = 0, False, False

    def __init__(self, config: dict[str, Any], worker_index: int, num_workers: int) -> None:
        super().__init__(config)
        self.worker_index, self.num_workers = worker_index, num_workers


@dataclass(frozen=True)
class Recipe:
    settings: EnvSettings
    spec: EnvSpec | None  # a registered environment's. It travels to the actors, so they need not have it registered
    _models: list[Any] = field(default_factory=list, compare=False)  # one that the user's code made serves all copies

    @staticmethod
    def find(settings: EnvSettings) -> "Recipe":
        name = TEXTBOOK.get(settings.env.lower().replace("_", "-"), settings.env)
        if code.is_object(name) or name.endswith(".py"):
            return Recipe(settings, None)
        place, _, env_id = name.rpartition(":")
        if place and hasattr(code.load_module(place), env_id.partition(".")[0]):
            return Recipe(settings, None)
        if (env_id := with_version(env_id)) in gymnasium.registry:
            return Recipe(settings, gymnasium.registry[env_id])
        if place:
            hint = suggest(env_id, [*vars(code.load_module(place)), *gymnasium.registry])
            raise UserError(f"{code.short(place)} neither defines nor registers '{env_id}'.{hint}")
        raise UserError(
            f"Unknown environment '{name}'.{suggest(env_id, [*GAMES, *TEXTBOOK, *gymnasium.registry])} Use a Gymnasium "
            "id, module:Id-v0 if a module registers it, file.py:Class, openspiel:NAME, or one of: "
            f"{', '.join([*GAMES, *TEXTBOOK])}."
        )

    @property
    def name(self) -> str:
        return code.short(self.settings.env)

    def make(self, index: int = 0, workers: int = 0, film: bool = False) -> gymnasium.Env:
        """`index` differs from that of every other live copy in the run. `workers` is the number that train."""
        settings = self.settings
        arguments = code.load_arguments(settings.env_args)
        if self.spec is None:
            env = self._construct(arguments, EnvContext({}, settings.first_index + index, workers), film)
            if limit := settings.max_episode_steps:
                for layer in layers(env):
                    if isinstance(layer, gymnasium.wrappers.TimeLimit):  # its own, which would end episodes first
                        layer._max_episode_steps = limit
                env = gymnasium.wrappers.TimeLimit(env, limit)
        else:
            arguments |= {"render_mode": "rgb_array"} if film else {}
            env = gymnasium.make(self.spec, settings.max_episode_steps, disable_env_checker=True, **arguments)
        try:
            for name, options in map(name_and_arguments, settings.wrappers):
                if name in gymnasium.wrappers.__all__:  # some insist on tuples, which YAML does not have
                    options = {key: tuple(held) if isinstance(held, list) else held for key, held in options.items()}
                env = _checked(_find_wrapper(name)(env, **code.load_arguments(options)), code.short(name))
        except BaseException:
            env.close()
            raise
        return env

    def _construct(self, arguments: dict[str, Any], context: EnvContext, film: bool) -> gymnasium.Env:
        source = self.settings.env
        maker = _only_environment(source) if source.endswith(".py") else code.load(source)
        if self._models or _is_model(maker):
            return self._of_model(self._models[0] if self._models else maker, film)
        if not callable(maker):
            raise UserError(
                f"env={self.name} must be a class, or a function that makes an environment: each copy is made anew."
            )
        parameters = code.signature(maker).parameters
        named = [p for p in parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        if film and "render_mode" in parameters:
            arguments |= {"render_mode": "rgb_array"}
        if named and _takes_config(named[0]) and isinstance(arguments.get(named[0].name, {}), dict):
            context.update(named[0].default if isinstance(named[0].default, dict) else {})
            context.update(arguments.pop(named[0].name, {}))
            context.update(rest := {key: value for key, value in arguments.items() if key not in parameters})
            if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
                arguments = {key: value for key, value in arguments.items() if key not in rest}
            env = maker(context, **arguments)
        else:
            env = maker(**arguments)
        if _is_model(env):
            return self._of_model(env, film)
        env = _checked(env, self.name)
        if film and env.unwrapped.render_mode != "rgb_array":
            env.unwrapped.render_mode = "rgb_array"
        return env

    def _of_model(self, model: Any, film: bool) -> gymnasium.Env:
        self._models[:], env = [model], model.as_env()
        env.render_mode = "rgb_array" if film else None
        return env


def _is_model(made: Any) -> bool:
    return hasattr(made, "as_env") and not isinstance(made, type)


def has_model(env: gymnasium.Env) -> bool:
    """Whether it has one of offbook's, or a table `P` as Gymnasium's own finite tasks do."""
    inner = env.unwrapped
    return _is_model(getattr(inner, "model", None)) or isinstance(getattr(inner, "P", None), dict | list)


def _takes_config(first: inspect.Parameter) -> bool:
    """Whether it is RLlib's one argument, and not a configuration of the environment's own class."""
    named = re.fullmatch(r"_?(env_?)?(config|cfg|conf|context|ctx)(_dict)?|_", first.name)
    typed = first.annotation is first.empty or re.search("[Dd]ict|Mapping|EnvContext|Any", str(first.annotation))
    default = first.default is first.empty or isinstance(first.default, dict | None)
    return bool(named and typed and default and first.kind is not first.KEYWORD_ONLY)


def _only_environment(file: str) -> Callable[..., Any]:
    module = code.load_module(file)
    own = {name: kind for name, kind in vars(module).items() if getattr(kind, "__module__", None) == module.__name__}
    classes = [name for name, kind in own.items() if isinstance(kind, type) and issubclass(kind, gymnasium.Env)]
    classes = [name for name in classes if not issubclass(own[name], gymnasium.Wrapper)]
    if len(classes) != 1:
        choices = " or ".join(f"env={code.short(file)}:{name}" for name in classes or ["Name"])
        raise UserError(f"{code.short(file)} defines {len(classes)} environments. Name a class or function: {choices}.")
    return own[classes[0]]


def _find_wrapper(name: str) -> Callable[..., Any]:
    if code.is_object(name) or code.place_of(name):
        return code.load(name)
    if name not in gymnasium.wrappers.__all__:
        hint = suggest(name, gymnasium.wrappers.__all__)
        raise UserError(f"Gymnasium has no wrapper '{name}'.{hint} For another, write file.py:Name or module:Name.")
    return getattr(gymnasium.wrappers, name)


def _checked(env: Any, name: str) -> gymnasium.Env:
    ancestors = {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(env).__mro__}
    if hasattr(env, "possible_agents") or any(kind.endswith(_MULTI_AGENT) for kind in ancestors):
        problem = "is a multi-agent environment, and offbook trains a single agent"
    elif any(kind.endswith((".VectorEnv", ".VecEnv")) for kind in ancestors):
        problem = "makes a vector environment. Give a single one, and set the number of copies with envs=N"
    elif "gym.Env" in ancestors:
        problem = "is built on the old gym. Inherit from gymnasium.Env, or wrap it with shimmy"
    elif not isinstance(env, gymnasium.Env):
        problem = f"makes a {type(env).__name__}, which does not inherit from gymnasium.Env"
    else:
        return env
    if callable(getattr(env, "close", None)):
        env.close()
    raise UserError(f"{name} {problem}.")


def layers(env: gymnasium.Env) -> Iterator[gymnasium.Env]:
    """Its wrappers, outermost first, and then the environment itself."""
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from layers(env.env)


def close_all(envs: list[gymnasium.Env]) -> None:
    """All are closed, even if some raise. Slow ones wait together; quick ones stay on the thread that made them."""
    errors = []

    def close(env: gymnasium.Env) -> None:
        try:
            env.close()
        except Exception as error:
            errors.append(error)

    began = time.monotonic()
    while envs and time.monotonic() - began < _SLOW_CLOSE:
        began = time.monotonic()
        close(envs.pop())
    if envs:
        with ThreadPoolExecutor(min(256, len(envs))) as pool:
            pool.map(close, [envs.pop() for _ in range(len(envs))])
    if errors:
        raise errors[0]
