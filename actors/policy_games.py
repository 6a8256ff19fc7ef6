"""Games between policy networks, with no search: what AlphaGo's second and third stages learn from.

A chunk is one round, in which every game is played to its end with the same weights. A row is a position and its
`outcome`, for the player to move. For `improving`, it also has legal, action and log_prob.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.chunks import Columns
from ..core.inference import Inference
from ..core.plans import Assignment
from ..envs.games import Game
from .policies import masked, sample
from .rollouts import Collected


class PolicyGames:
    def __init__(self, game: Game, share: Assignment, rng: np.random.Generator) -> None:
        self._game, self._rng, self._count = game, rng, len(share.copies)

    def reseat(self, share: Assignment) -> None:
        """Every actor plays the same number of games."""

    def close(self) -> None:
        """Games hold nothing that needs releasing."""

    def collect(self, network: Inference, description: dict[str, Any]) -> Iterator[Collected | None]:
        """`improving`: the improved policy meets the opponent, and has the first move in half of the games.

        `valuing`: the supervised policy plays up to a random ply, where the move is random, and the improved policy
        plays on. Only the position after that move is kept, since those of one game have one outcome.
        """
        game, rng, count = self._game, self._rng, self._count
        improving, rows = description["stage"] != "valuing", list[Columns]()
        states, going, lengths = game.start(count), np.arange(count), np.zeros(count, int)
        side, lead = np.resize([1.0, -1.0], count), np.zeros(count)  # both are from the view of one of the players
        side = side if game.players == 2 else np.ones(count)
        jolt = rng.integers(description["longest"], size=count)
        while len(going):
            ply, seen, legal = lengths[going[0]], game.observe(states), game.sensible(states)
            logits = np.zeros(legal.shape, np.float32)
            turns = {"improved": side > 0, "opponent": side < 0}
            for name, moving in (turns if improving else {"supervised": ply < jolt, "improved": ply > jolt}).items():
                if moving.any():
                    logits[moving] = network.member(name)(seen[moving])[:, :-1]
            action = sample(logits := masked(logits, legal), rng)
            kept = side > 0 if improving else ply == jolt + 1
            row = {"observation": seen[kept], "game": going[kept], "side": side[kept], "before": lead[going[kept]]}
            if improving:
                log_prob = logits[kept, action[kept]] - np.logaddexp.reduce(logits[kept], axis=1)
                row |= {"legal": legal[kept], "action": action[kept], "log_prob": log_prob}
            rows.append(row)
            states, reward, sign = game.play(states, action)
            lead[going] += side * reward
            lengths[going] += 1
            states, side, going, jolt = (held[sign != 0] for held in (states, side * sign, going, jolt))
            yield None
        columns = {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
        outcome = columns.pop("side") * (lead[columns.pop("game")] - columns.pop("before"))
        notes = {"lengths": lengths.tolist(), "score": float(np.sign(lead).mean() + 1) / 2}
        notes |= {key: description[key] for key in ("stage", "opponent")}
        yield int(lengths.sum()), columns | {"outcome": outcome.astype(np.float32)}, notes
