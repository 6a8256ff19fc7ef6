"""How a search chooses and concludes."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from ...core.settings import Fraction, Frozen

MAX_SIMULATIONS = 100_000


class SearchSettings(Frozen):
    simulations: int = Field(16, ge=0, le=MAX_SIMULATIONS)
    """For each move of self-play"""
    rule: Literal["puct", "gumbel", "uct"] = "puct"
    """How self-play chooses the moves to search. `gumbel` is sequential halving at the root, and PUCT below"""
    c_puct: NonNegativeFloat = 1.5
    """The weight of the prior against Q"""
    first_play_reduction: NonNegativeFloat = 0.2
    """Below the root, an untried move's Q is its parent's less this"""
    prior_temperature: PositiveFloat = 1.0
    """Divides the network's logits"""
    solve: bool = True
    """Carries exact wins, draws and losses up the tree"""
    sharpening: float = Field(4.0, ge=0, le=50)
    """The search's policy is visits × exp(this × Q) or, with `gumbel`, the prior × exp(this × Q × (1 + visits / 50))"""
    candidates: int = Field(16, ge=1, le=1024)
    """`gumbel`: the moves that sequential halving begins with"""
    noise_alpha: PositiveFloat | None = None
    """`puct`: of the Dirichlet noise at the root, in self-play only. Null is 7 over the number of legal moves"""
    noise_weight: Fraction = 0.25
    """That noise's share of the prior"""


class PlaySettings(Frozen):
    """A trained agent's search, which is PUCT: sequential halving is for exploring with few simulations."""

    c_puct: NonNegativeFloat = 1.5
    """Of a trained agent's search, in `play`, `arena`, `analyze` and the rating"""
    prior_temperature: PositiveFloat = 2.0
    """The same. Above 1, it looks at more of the moves that the network thinks little of"""


class MixSettings(PlaySettings):
    prior_temperature: PositiveFloat = 1.0
    mix: Fraction = 0.5
    """λ: a leaf's value is this much a rollout's result, and the rest the value network's"""
    priors: Literal["supervised", "improved"] = "supervised"
    """The policy network that gives the search its priors"""
