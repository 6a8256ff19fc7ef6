"""The search (Silver and others, 2017): select a leaf in every tree, expand them all in one call, back up."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..policies import sample
from . import gumbel, tree
from .models import Judged, Model
from .settings import SearchSettings

LEAVES = 16  # in a call, that a few positions searched alone try to reach
_NOISE_SPREAD = 7
_MOST_TREES, _FOREST_BYTES, _FEW_NODES = 1024, 256 << 20, 10_000
_OBJECT_BYTES = 4096  # a guess at a state that is a Python object
_NOTHING = Judged(np.zeros(1, np.int64), np.zeros(0, np.int64), np.zeros(0, np.float32), np.zeros(0, np.float32))


class SearchResult(NamedTuple):
    """The arrays [positions, most legal moves] have a column for each legal move, and then padding."""

    moves: np.ndarray  # -1 as padding
    policy: np.ndarray
    visits: np.ndarray
    q: np.ndarray
    value: np.ndarray  # [positions], for the player to move
    best: np.ndarray  # [positions]: the column of the move to play
    simulations: int  # that were made, in all

    @property
    def actions(self) -> np.ndarray:
        return self.moves[np.arange(len(self.moves)), self.best].astype(np.int64)

    def sampled(self, temperature: float, settings: SearchSettings, rng: np.random.Generator) -> np.ndarray:
        """Columns, for exploring. Gumbel's choice is a sample already."""
        if not temperature or settings.rule == "gumbel":
            return self.best
        with np.errstate(divide="ignore"):
            return sample(np.log(self.policy) / temperature, rng)


def by_action(moves: np.ndarray, values: np.ndarray, actions: int) -> np.ndarray:
    """From a column for each of `moves`, which are padded with -1, to one for each action, with 0 if it is illegal."""
    spread = np.zeros((len(moves), actions + 1), values.dtype)
    np.put_along_axis(spread, moves, values, axis=1)
    return spread[:, :-1]


def widened(rows: np.ndarray, width: int) -> np.ndarray:
    """A copy with unset room at the end of each row."""
    grown = np.empty((len(rows), width, *rows.shape[2:]), rows.dtype)
    grown[:, : rows.shape[1]] = rows
    return grown


class Forest:
    """A tree for each of a number of games, which can be kept from move to move."""

    def __init__(self, roots: np.ndarray) -> None:
        self.sizes = np.zeros(len(roots), tree.TREE)
        self.nodes, self.edges = np.empty((len(roots), 0), tree.NODE), np.empty((len(roots), 0), tree.EDGE)
        self.states = np.empty((len(roots), 0, *roots.shape[1:]), roots.dtype)

    def make_room(self, nodes: int, edges: int) -> None:
        """For that many more in every tree."""
        for name, more in (("nodes", nodes), ("states", nodes), ("edges", edges)):
            held, needed = getattr(self, name), self.sizes["edges" if name == "edges" else "nodes"].max() + more
            if needed > held.shape[1]:
                setattr(self, name, widened(held, max(needed, held.shape[1] * 3 // 2)))

    def descend(self, columns: np.ndarray) -> None:
        """Keeps what lies below the move in each of those columns of the last result. -1 keeps nothing."""
        trees, old, new = tree.descend(self.sizes, self.nodes, self.edges, columns)
        self.states[trees, new] = self.states[trees, old]


def search(
    model: Model,
    roots: np.ndarray,
    settings: SearchSettings,
    noise: np.random.Generator | None = None,
    forest: Forest | None = None,
) -> SearchResult:
    """Searches from each unfinished position in `roots`, and explores at the root if it has a `noise` generator.

    A `forest` holds what is left of the last move's search, and gets this one's.
    """
    settings = settings if model.bounded else settings.model_copy(update={"solve": False})  # 1 is no win there
    forest, simulations = forest or Forest(roots), settings.simulations
    sizes, sharpness = forest.sizes, np.float32(1 / settings.prior_temperature)
    bare = np.flatnonzero(sizes["nodes"] == 0)
    judged = model.evaluate(roots[bare]) if len(bare) else _NOTHING
    widest = int(np.diff(judged.starts).max(initial=0))
    forest.make_room(simulations + 1, widest * (simulations + 1))
    tree.plant(sizes, forest.nodes, forest.edges, bare, *judged, sharpness)
    forest.states[bare, 0], sizes["walks"], sizes["unit"] = roots[bare], 0, 1
    sizes["low"], sizes["high"] = (1, -1) if model.bounded else (forest.nodes["value"][:, 0],) * 2

    counts = forest.nodes["count"][:, :1]
    legal = np.arange(counts.max()) < counts  # a root's edges come first
    priors, halving = forest.edges["prior"][:, : legal.shape[1]], settings.rule == "gumbel"
    scores, tried = np.zeros(legal.shape, np.float32), np.zeros(legal.shape, np.int32)
    if halving:
        scores[legal] = np.log(priors[legal] + 1e-30) + (0 if noise is None else noise.gumbel(size=legal.sum()))
    elif noise is not None:
        dirichlet = (noise.standard_gamma(settings.noise_alpha or _NOISE_SPREAD / counts, legal.shape) + 1e-30) * legal
        dirichlet /= dirichlet.sum(1, keepdims=True)
        priors[legal] += settings.noise_weight * (dirichlet[legal] - priors[legal])
    schedule = gumbel.schedule(min(settings.candidates, legal.shape[1]), simulations if halving else 0)

    at_once = 1 if halving else max(1, LEAVES // len(roots))
    walk = simulations, at_once, settings.c_puct, settings.first_play_reduction, settings.solve, settings.rule == "uct"
    while (
        leaves := tree.select(sizes, forest.nodes, forest.edges, *walk, schedule, scores, tried, settings.sharpening)
    ).size:
        reached, reward, sign = model.step(forest.states[leaves[0], leaves[1]], leaves[3])
        reached = reached if sign.all() else reached[sign != 0]
        judged = model.evaluate(reached) if len(reached) else _NOTHING
        if lack := tree.lack(sizes, forest.edges.shape[1], judged.starts, at_once):
            forest.make_room(0, lack)
        children = tree.expand(
            sizes, forest.nodes, forest.edges, leaves, reward, sign, *judged, sharpness, settings.solve
        )
        forest.states[children[0], children[1]] = reached
    return _conclude(forest, legal, scores, tried, settings)


def in_groups(model: Model, roots: np.ndarray, settings: SearchSettings) -> Iterator[SearchResult]:
    """Searches any number of positions, as many at once as their trees leave room for."""
    first = model.roots(roots[:1])
    moves = len(model.evaluate(first).moves) if len(roots) * settings.simulations > _FEW_NODES else 0
    node_bytes = (_OBJECT_BYTES if first.dtype.hasobject else first.nbytes) + (moves + 8) * tree.EDGE.itemsize
    size = min(_MOST_TREES, max(1, _FOREST_BYTES // node_bytes // (settings.simulations + 1)))
    for group in np.array_split(roots, -(-len(roots) // size)):
        yield search(model, model.roots(group), settings)


def _conclude(
    forest: Forest, legal: np.ndarray, scores: np.ndarray, tried: np.ndarray, settings: SearchSettings
) -> SearchResult:
    roots, moves = forest.nodes[:, 0], np.zeros(legal.shape, tree.EDGE)
    moves[legal] = forest.edges[:, : legal.shape[1]][legal]
    visits, proof, solved = moves["visits"], moves["proof"], ~np.isnan(roots["proof"])
    q = np.where(visits > 0, moves["total"] / np.maximum(visits, 1), (roots["total"] / roots["visits"])[:, None])
    sound, sharpening = legal, settings.sharpening / forest.sizes["unit"][:, None]
    if settings.solve:
        q = np.where(legal & ~np.isnan(proof), proof, q)
        sound = legal & np.where(solved[:, None], proof == roots["proof"][:, None], ~(proof <= -tree.WIN))
    if settings.rule == "gumbel":
        q = gumbel.completed(q, visits, moves["prior"], roots["value"])
        gain = sharpening * (1 + tried.max(1, keepdims=True) / gumbel.C_VISIT) * q
        weights = sound * (moves["prior"] + 1e-30) * np.exp(np.maximum(gain - gain.max(1, keepdims=True), -600.0))
        finalists = sound & (tried == (tried * sound).max(1, keepdims=True))
        best = np.where(finalists, scores + gain, -np.inf).argmax(1)
    else:
        behind = q - q.max(1, keepdims=True, where=legal, initial=-np.inf)
        weights = sound * visits * np.exp(np.maximum(sharpening * behind * legal, -600.0))
        weights = np.where(weights.any(1, keepdims=True), weights, sound * (moves["prior"] + 1e-30))  # none was tried
        best = weights.argmax(1)
    policy = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
    value = np.where(solved, roots["proof"], (policy * q).sum(1)).astype(np.float32)
    actions = np.where(legal, moves["action"], -1)
    return SearchResult(actions, policy, visits, q, value, best, int(forest.sizes["walks"].sum()))
