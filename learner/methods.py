"""The algorithms' names, and the settings of the exact, tabular and linear ones. It imports no torch."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from ..core.settings import Fraction, RunSettings, Width

ALGORITHMS = (
    "a2c",
    "alphago",
    "alphazero",
    "bc",
    "ddpg",
    "dqn",
    "impala",
    "iq-learn",
    "muzero",
    "ppo",
    "reinforce",
    "sac",
    "td3",
    "trpo",
)

Tiles = Annotated[int, Field(ge=1, le=2**22)]
Policy = str | list[int] | list[list[float]] | None


class Settings(RunSettings):
    FIXED = (
        *("env", "algorithm", "seed", "features", "tiles", "tilings", "low", "high", "values", "policy", "gamma"),
        *("reward", "demonstrations", "hidden"),
    )

    actors: int | None = Field(0, ge=0, le=4096)
    features: str = "table"
    """`table`, `groups` (state aggregation), `tiles` or your own `file.py:function`. By default a table if it can be"""
    tiles: Tiles | tuple[Tiles, ...] = 8
    """Groups or tiles along each number of the observation: one count for all, or a list"""
    tilings: int = Field(8, ge=1, le=1024)
    """For `tiles`. The default is the power of 2 that is at least four times the observation's numbers"""
    low: tuple[float, ...] | None = None
    """Where the groups or tiles begin, for each number. Null is its bound or, if it has none, what random play shows"""
    high: tuple[float, ...] | None = None
    """Where they end"""
    step_size: PositiveFloat | Literal["auto", "average"] = "auto"
    """α, or `average` for the mean of the samples. `auto` suits the features; for tabular Monte Carlo it averages"""
    final_step_size: Fraction | None = None
    """The share of step sizes that a linear decay leaves at the budget's end. Null is 1 if one is given, or else 0"""
    actor_step_size: PositiveFloat | None = None
    """The policy's α. Null suits the features"""
    initial_value: float = 0.0
    """Of every estimate, on a table, groups or tiles"""
    initial_policy: tuple[PositiveFloat, ...] | None = None
    """Each action's probability at first, in every state. Null is uniform"""
    epsilon: Fraction = 0.1
    """The chance of acting at random"""
    final_epsilon: Fraction | None = None
    """What it comes to, linearly, at the end of the budget. Null leaves it as it is"""
    target_epsilon: Fraction | None = None
    """That of the policy that is learned about, if it is another. 0 is the greedy one"""
    policy: Policy = None
    """To predict, or to explain: `uniform`, a run, `file.py:function`, or a list with an entry for each state"""
    behaviour: Policy = None
    """The policy to act by, if it is another, given in the same way"""
    values: Literal["state", "action"] = "state"
    """Which to predict"""
    visits: Literal["first", "every"] = "first"
    """Those of an episode that are learned from. With tiles or your own features, every one"""
    sampling: Literal["weighted", "ordinary"] = "weighted"
    """The kind of importance sampling, off-policy"""
    exploring_starts: bool = False
    """Episodes begin in any state and, for action values, with any action. It needs a model"""
    planning_steps: int = Field(10, ge=0, le=100_000)
    """Updates from the learned model, after each real step"""
    forgetting: Fraction = 0.0
    """The weight that older outcomes lose to a new one, in that model. 1, the default if a task is known to be
    deterministic, keeps only the last"""
    kappa: NonNegativeFloat = 1e-3
    """In planning, an action that has not been tried for τ steps pays κ√τ more"""
    baseline: bool = True
    """A learned value is taken from the return"""
    noise: PositiveFloat = 0.3
    """The deviation of the actions around the policy's, where -1 and 1 are the bounds"""
    sweeps: PositiveInt | None = None
    """Of each evaluation of a policy. Null solves for its values"""
    tolerance: PositiveFloat = 1e-7
    """Sweeps end when every value is this near to the optimum"""
    demonstrations: str | None = None
    """A [file or folder](demonstrations.md) of the expert's steps"""
    hidden: tuple[Width, ...] = Field((), max_length=8)
    """Layers of tanh units between the features and the reward. With none it is linear"""
    penalty: NonNegativeFloat = 0.1
    """On the absolute sum of the reward's weights"""

    @property
    def unused(self) -> set[str]:
        return unused_by(self.algorithm)


class Method(NamedTuple):
    kind: str  # "exact", or the name of its update in `arrays`
    keys: str  # its settings, beside the shared ones
    fixed: dict[str, Any] = {}  # noqa: RUF012  # what makes it a case of its kind
    inverse: bool = False  # it recovers a reward


_SHARED = "env env_args wrappers max_episode_steps first_index algorithm seed faults "
_SHARED += "checkpoint_seconds callbacks stop evaluation gamma"
_FEATURES = "features tiles tilings low high "
_CODED = _FEATURES + "initial_value "
_STEPPED = "step_size final_step_size "
_CONTROL = _STEPPED + "epsilon final_epsilon exploring_starts "
_PREDICTION = "policy behaviour exploring_starts "
_GREEDY = {"target_epsilon": 0.0}

OBJECTS = "features", "policy", "behaviour"  # settings that may name the user's code
METHODS = {
    "policy-evaluation": Method("exact", "policy sweeps"),
    "policy-iteration": Method("exact", "sweeps tolerance"),
    "value-iteration": Method("exact", "tolerance", {"sweeps": 1}),
    "lp-irl": Method("exact", _FEATURES + "policy penalty", inverse=True),
    "maxent-irl": Method("exact", _FEATURES + "policy demonstrations hidden", inverse=True),
    "mc-prediction": Method("MONTE_CARLO", _CODED + _STEPPED + _PREDICTION + "values visits sampling"),
    "mc-control": Method("MONTE_CARLO", _CODED + _CONTROL + "target_epsilon behaviour visits sampling"),
    "td": Method("TD", _CODED + _STEPPED + _PREDICTION),
    "batch-td": Method("LSTD", _CODED + _PREDICTION),
    "lstd": Method("LSTD", _CODED + _PREDICTION),
    "sarsa": Method("SARSA", _CODED + _CONTROL + "policy"),
    "expected-sarsa": Method("EXPECTED", _CODED + _CONTROL + "target_epsilon policy behaviour"),
    "q-learning": Method("EXPECTED", _CODED + _CONTROL + "behaviour", _GREEDY),
    "q-planning": Method("EXPECTED", _CODED + _STEPPED, _GREEDY | {"exploring_starts": True, "max_episode_steps": 1}),
    "dyna-q": Method("EXPECTED", _CONTROL + "initial_value planning_steps forgetting", _GREEDY),
    "dyna-q-plus": Method("EXPECTED", _CONTROL + "initial_value planning_steps forgetting kappa", _GREEDY),
    "linear-reinforce": Method("REINFORCE", _CODED + _STEPPED + "actor_step_size initial_policy baseline"),
    "linear-actor-critic": Method("ACTOR_CRITIC", _CODED + _STEPPED + "actor_step_size initial_policy"),
    "linear-dpg": Method("DPG", _CODED + _STEPPED + "actor_step_size noise"),
}


def unused_by(algorithm: str) -> set[str]:
    method = METHODS[algorithm]
    return Settings.model_fields.keys() - {*_SHARED.split(), *method.keys.split(), *["reward"] * (not method.inverse)}
