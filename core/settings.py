"""The settings that every run has. An algorithm's module adds its own."""

from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

Fraction = Annotated[float, Field(ge=0, le=1)]
Width = Annotated[int, Field(ge=1, le=65_536)]
Copies = Annotated[int, Field(ge=1, le=65_536)]
Precision = Literal["auto", "float32", "bfloat16"]


class Frozen(BaseModel):
    """Validated once, then fixed. Unknown keys are refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Stop(Frozen):
    """The first limit reached ends the run."""

    seconds: PositiveFloat | None = None
    env_steps: PositiveInt | None = None
    episode_return: float | None = None

    def progress(self, seconds: float, env_steps: float) -> float | None:
        """The share of the budget that is spent, or None if there is no budget."""
        shares = [spent / limit for spent, limit in ((seconds, self.seconds), (env_steps, self.env_steps)) if limit]
        return min(1.0, max(shares)) if shares else None


class AtariSettings(Frozen):
    frame_size: int = Field(84, ge=16, le=210)
    frame_stack: int = Field(4, ge=1, le=16)
    frame_skip: int = Field(4, ge=1, le=16)
    sticky_actions: Fraction | None = None  # None: what the environment's id is registered with
    clip_rewards: bool = True


class NetworkSettings(Frozen):
    kind: Literal["mlp", "cnn", "resnet", "residual-mlp"] = "mlp"
    hidden: tuple[Width, ...] = Field((64, 64), max_length=64)  # dense layers, after whatever the kind has
    activation: Literal["relu", "tanh"] = "relu"
    convolutions: tuple[tuple[Width, Width, Width], ...] = Field(  # cnn: channels, kernel, stride
        ((32, 8, 4), (64, 4, 2), (64, 3, 1)), max_length=64
    )
    blocks: int = Field(2, ge=0, le=128)  # resnet, residual-mlp
    width: Width = 32  # resnet: channels; residual-mlp: units
    head_channels: Width = 8  # resnet


class RunSettings(Frozen):
    # Stored weights and replay depend on these, so a resumed run cannot change them.
    FIXED: ClassVar[tuple[str, ...]] = ("env", "algorithm", "seed", "network", "atari")

    env: str
    algorithm: str
    seed: NonNegativeInt = 0
    actors: int | None = Field(None, ge=0, le=4096)  # None: what the machine can hold
    device: str = "auto"
    precision: Precision = "auto"
    threads: int | None = Field(None, ge=1, le=1024)  # the learner's; None: shared out by the driver
    redis: str | None = None
    dashboard: bool = True
    checkpoint_seconds: PositiveFloat = 60
    stop: Stop = Stop()
    gamma: Fraction = 0.99
    learning_rate: PositiveFloat = 3e-4
    final_learning_rate: Fraction = 0.0  # as a share of learning_rate, reached at the end of the budget
    adam_epsilon: PositiveFloat = 1e-8
    weight_decay: NonNegativeFloat = 0.0
    max_grad_norm: PositiveFloat | None = None
    network: NetworkSettings = NetworkSettings()
    atari: AtariSettings = AtariSettings()
