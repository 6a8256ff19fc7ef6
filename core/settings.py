"""The settings that every run has. An algorithm's module adds its own. The reference is made from their docstrings."""

import reprlib
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from .errors import UserError

Fraction = Annotated[float, Field(ge=0, le=1)]
Width = Annotated[int, Field(ge=1, le=65_536)]
BatchSize = Annotated[int, Field(ge=2, le=65_536)]
Capacity = Annotated[int, Field(ge=1, lt=2**31)]
Copies = Annotated[int, Field(ge=1, le=65_536)]
Precision = Literal["auto", "float32", "bfloat16"]
Arguments = dict[str, Any]
Resources = dict[str, NonNegativeFloat]
Call = str | Annotated[dict[str, Arguments], Field(min_length=1, max_length=1)]  # NAME, or {NAME: {argument: value}}

PREFERENCES, PERSON, SYNTHETIC = "preferences", "person", "synthetic"


# What other libraries, or other algorithms, call our settings.
OTHER_NAMES = {
    "total_timesteps": ["stop.env_steps"], "n_envs": ["envs"], "n_steps": ["rollout", "planning_steps"],
    "n_epochs": ["epochs"],
    "batch_size": ["minibatch_size"], "ent_coef": ["entropy_weight"], "vf_coef": ["value_weight"],
    "lr": ["learning_rate", "step_size"], "alpha": ["step_size"], "learning_rate": ["step_size"], "discount": ["gamma"],
    "buffer_size": ["replay_capacity"], "net_arch": ["network.hidden"], "num_env_runners": ["actors"],
    "env_config": ["env_args"], "env_kwargs": ["env_args"], "callback": ["callbacks"], "n": ["planning_steps"],
}  # fmt: skip


def other_name(key: str, known: list[str]) -> str:
    """A sentence that gives our name for a setting, or nothing if it has none among those that are known."""
    return next((f" Here that is '{name}'." for name in OTHER_NAMES.get(key, ()) if name in known), "")


def validated[Model: BaseModel](model: type[Model], tree: dict[str, Any], flat: dict[str, Any] | None = None) -> Model:
    """`flat` has the settings as the user wrote them, if that was by dotted keys."""
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        first, flat = error.errors(include_url=False)[0], flat or tree
        names = [part for part in first["loc"] if isinstance(part, str)]
        key = next((key for end in (3, 2, 1) if (key := ".".join(names[:end])) in flat), ".".join(names))
        given = f"{key}={reprlib.repr(flat[key])}" if key in flat else key or "The configuration"
        form = "a list of lists, as [[1, 2, 3]]" if len(names) < len(first["loc"]) else "a list, in square brackets"
        hint = f" Write {form}." if first["type"] == "tuple_type" else ""
        raise UserError(f"{given} is not valid: {first['msg'][0].lower()}{first['msg'][1:]}.{hint}") from None


def name_and_arguments(call: Call) -> tuple[str, Arguments]:
    return (call, {}) if isinstance(call, str) else next(iter(call.items()))


class Frozen(BaseModel):
    """Validated once, then fixed. Unknown keys are refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, ser_json_inf_nan="constants")


class Stop(Frozen):
    """The first limit reached ends the run."""

    seconds: PositiveFloat | None = None
    """Ends the run after this much training, counted from the first step, across resumes, and without compiling"""
    env_steps: PositiveInt | None = None
    """Ends the run after this many steps, of all copies together"""
    episodes: PositiveInt | None = None
    """Ends the run after this many episodes, or games"""
    episode_return: float | None = None
    """Ends the run when the `episode_return` metric reaches this"""

    def progress(self, seconds: float, env_steps: float, episodes: int = 0) -> float | None:
        """The share of the budget that is spent, or None if there is no budget."""
        budgets = (seconds, self.seconds), (env_steps, self.env_steps), (episodes, self.episodes)
        shares = [spent / limit for spent, limit in budgets if limit]
        return min(1.0, max(shares)) if shares else None


class EvaluationSettings(Frozen):
    every_seconds: PositiveFloat | None = None
    """Writes a checkpoint and evaluates it this often, and at the end"""
    every_steps: PositiveInt | None = None
    """The same, by steps"""
    episodes: int = Field(20, ge=1, le=100_000)
    """In each evaluation. For a game: against each opponent"""

    @property
    def wanted(self) -> bool:
        return bool(self.every_seconds or self.every_steps)


class FaultSettings(Frozen):
    hang_seconds: PositiveFloat = 30
    """An actor that gives no sign for this long, and for ten times its slowest step, is replaced"""
    restarts: NonNegativeInt = 4
    """How often in a row a worker is replaced. The next fault ends the run"""
    wait_seconds: PositiveFloat = 600
    """How long the run waits for a node or for the replay service, when it cannot go on without"""


class AtariSettings(Frozen):
    frame_size: int = Field(84, ge=16, le=210)
    """The side of the square grey frames"""
    frame_stack: int = Field(4, ge=1, le=16)
    """Frames in an observation"""
    frame_skip: int = Field(4, ge=1, le=16)
    """Frames in a step. The id's own value is ignored"""
    sticky_actions: Fraction | None = None
    """The chance that the last action is repeated. Null is the id's: 0.25 for `ALE/…-v5`"""
    clip_rewards: bool = True
    """To between -1 and 1, for learning only"""


class PreferenceSettings(Frozen):
    teacher: str = PERSON
    """Who ranks clips: a `person`, with `offbook label`; `synthetic`, by the environment's reward; or a synthetic one
    by your `file.py:function` of an observation, an action and the next observation"""
    labels_from: str | None = None
    """A run whose person's answers this one begins with"""
    comparisons: int = Field(500, ge=1, le=100_000)
    """That a synthetic teacher makes: a tenth at once, and the rest over the first 70% of the budget"""
    noise: Fraction = 0.0
    """The share of those that it answers at random"""
    clip_steps: int = Field(25, ge=1, le=1000)
    """The length of a clip"""
    members: int = Field(3, ge=1, le=32)
    """Of the ensemble of reward networks"""
    hidden: tuple[Width, ...] = Field((64, 64), max_length=64)
    """The dense layers of each"""
    learning_rate: PositiveFloat = 1e-3
    """Theirs"""
    updates: PositiveInt = 100
    """Of 32 pairs each, whenever there are new answers, for each 32 of them"""


class NetworkSettings(Frozen):
    kind: Literal["mlp", "cnn", "resnet", "residual-mlp"] = "mlp"
    """The built-in trunk"""
    trunk: str | None = None
    """Your own `torch.nn.Module` in its place: `file.py:Class` or `module:Class`"""
    trunk_args: Arguments = Field({})
    """Keyword arguments for `network.trunk`"""
    hidden: tuple[Width, ...] = Field((64, 64), max_length=64)
    """Dense layers, after the trunk"""
    activation: Literal["relu", "tanh"] = "relu"
    """Of those layers"""
    convolutions: tuple[tuple[Width, Width, Width], ...] = Field(((32, 8, 4), (64, 4, 2), (64, 3, 1)), max_length=64)
    """`cnn`: the channels, kernel and stride of each layer. The default is the Nature network"""
    blocks: int = Field(2, ge=0, le=128)
    """`resnet`, `residual-mlp`: blocks of two layers with batch norm"""
    width: Width = 32
    """Their channels or units"""
    levels: int = Field(0, ge=0, le=256)
    """`residual-mlp`: each input also comes one-hot, if it is a whole number below this"""
    head_channels: Width = 8
    """`resnet`: of the 1 × 1 convolution after the blocks"""

    @property
    def unused(self) -> list[str]:
        """The settings of the other built-in trunks."""
        of = {"cnn": ["convolutions"], "resnet": ["blocks", "width", "head_channels"]}
        of["residual-mlp"] = ["blocks", "width", "levels"]
        own = [] if self.trunk else of.get(self.kind, [])
        return sorted({name for names in of.values() for name in names} - set(own))


class EnvSettings(Frozen):
    """What it takes to make the environment. A saved policy carries these."""

    env: str
    """A Gymnasium id, `file.py:Class`, `module:factory`, `module:Id-v0`, a [board game](games.md) or a
    [textbook task](tabular.md#tasks)"""
    env_args: Arguments = Field({})
    """Keyword arguments for the environment or, for an RLlib-style class, its `config`"""
    wrappers: tuple[Call, ...] = Field((), max_length=64)
    """Gymnasium wrappers, innermost first: each `NAME` or `{NAME: {argument: value}}`"""
    max_episode_steps: PositiveInt | None = None
    """Cuts episodes short, and ends a game as a draw. Null is its own limit, if it has one"""
    log_info: tuple[str, ...] = Field((), max_length=256)
    """Keys of `info` whose numbers become metrics"""
    first_index: int = Field(0, ge=0, lt=2**31)
    """Added to each copy's `worker_index`, so that two runs on one machine do not collide"""
    atari: AtariSettings = AtariSettings()


class RunSettings(EnvSettings):
    # Stored weights and replay depend on these, so a resumed run cannot change them.
    FIXED: ClassVar[tuple[str, ...]] = (
        *("env", "algorithm", "seed", "network", "atari", "start_from", "muon", "reward"),
        *(f"preferences.{name}" for name in ("teacher", "labels_from", "members", "hidden")),
    )
    STAGES: ClassVar[tuple[str, ...]] = ()  # nor the group of settings of a stage that is over

    algorithm: str
    """`ppo`, `dqn`, `sac`, `alphazero`, [another](choosing.md), or a module of your own: `my_ppo.py`"""
    seed: NonNegativeInt = 0
    """Of the weights, the environments and all sampling"""
    start_from: str | None = None
    """A run or a checkpoint whose weights this run begins with"""
    reward: str | None = None
    """Trains on a [learned reward](rewards.md) and not the environment's: a run that holds one, or `preferences`"""
    preferences: PreferenceSettings = PreferenceSettings()
    actors: int | None = Field(None, ge=0, le=4096)
    """Ray actors. 0 runs everything in one process, without Ray. Null suits the machine and the environment's speed"""
    device: str = "auto"
    """The learner's: `auto` (CUDA if present, else the CPU), `cpu`, `cuda`, `cuda:N` or `mps`"""
    precision: Precision = "auto"
    """For convolutional trunks and, on a CPU, the wide layers of `ddpg`, `td3` and `sac`.
    `auto` is bfloat16 where that is native"""
    threads: int | None = Field(None, ge=1, le=1024)
    """The learner's. Null suits an idle machine; where other work shares the cores, 1 can be several times as fast"""
    redis: str | None = None
    """The replay service: null (in memory), `local`, or a `redis://` or `rediss://` URL"""
    ray_address: str | None = None
    """A cluster to join, from one of its nodes: `auto` or `HOST:PORT`. Null is a private Ray, except in a Ray job"""
    actor_resources: Resources = Field({})
    """What each actor reserves on a cluster: `CPU` (1, and also its threads), `GPU`, `memory` or your own"""
    learner_resources: Resources = Field({})
    """What the learner reserves on a cluster: by default a `GPU` if it uses one, and nothing else"""
    faults: FaultSettings = FaultSettings()
    dashboard: bool = True
    """Starts Ray's dashboard"""
    checkpoint_seconds: PositiveFloat = 60
    """Between checkpoints"""
    callbacks: tuple[Call, ...] = Field((), max_length=64)
    """`mlflow`, `wandb` or `file.py:Class`: each `NAME` or `{NAME: {argument: value}}`"""
    stop: Stop = Stop()
    evaluation: EvaluationSettings = EvaluationSettings()
    gamma: Fraction = 0.99
    """The discount"""
    learning_rate: PositiveFloat = 3e-4
    """AdamW's"""
    final_learning_rate: Fraction = 0.0
    """The share of `learning_rate` that a linear decay leaves at the end of the budget, if there is a budget"""
    muon: NonNegativeFloat = 0.0
    """Above 0, inner layers' weights are trained by Muon, with steps of this many times `learning_rate`"""
    adam_epsilon: PositiveFloat = 1e-8
    """Added to the root of Adam's second moment"""
    weight_decay: NonNegativeFloat = 0.0
    """AdamW's"""
    max_grad_norm: PositiveFloat | None = None
    """Gradients are scaled down to this norm. Null turns that off"""
    network: NetworkSettings = NetworkSettings()

    @property
    def unused(self) -> set[str]:
        """Fields that mean nothing to this algorithm."""
        return set()

    @property
    def asks_a_person(self) -> bool:
        return self.reward == PREFERENCES and self.preferences.teacher == PERSON

    @property
    def environment(self) -> EnvSettings:
        return EnvSettings(**{name: getattr(self, name) for name in EnvSettings.model_fields})


class LogSettings(RunSettings):
    """Of an algorithm that can learn from a file of steps. It also has a `replay_capacity`."""

    FIXED = (*RunSettings.FIXED, "demonstrations", "scaled_actions")
    NEEDS: ClassVar[tuple[str, ...]] = ("outcomes",)  # of that file: see `read_log`
    LEAST_UPDATES: ClassVar[int] = 1024  # of a run on that file, if it is given no budget

    demonstrations: str | None = None
    """A [file or folder](demonstrations.md) of steps to learn from, with no actors"""
    scaled_actions: bool | None = None
    """Its Box actions have -1 and 1 as their bounds. Null is true only of what RLlib has sampled"""
