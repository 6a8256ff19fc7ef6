"""The page on which a person plays against an agent."""

from contextlib import AbstractContextManager
from pathlib import Path

from pydantic import BaseModel, Field, StrictInt

from ...actors.agents import Agent
from ..serving import serving_page
from .table import Table


class _Question(BaseModel):
    moves: list[StrictInt] = Field(max_length=100_000)
    simulations: StrictInt | None = None


def serving(agent: Agent, title: str, simulations: int | None = None, port: int = 0) -> AbstractContextManager[str]:
    """Gives the page's address."""
    table = Table(agent, title, simulations)
    reply = lambda body: table.view(**dict(_Question.model_validate_json(body)))  # noqa: E731
    return serving_page(Path(__file__).parent, {"/game": table.describe}, reply, port)
