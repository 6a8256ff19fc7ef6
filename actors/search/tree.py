"""Search trees as preallocated arrays, one row for each tree, and the compiled walks over them.

Every value is for the player who moves at that node. An edge is worth reward + sign × the value of its child, so
passes and extra turns need no special case. A `proof` is an exact value, or NaN while there is none.
"""

import numpy as np
from numba import njit

from . import gumbel

NODE = np.dtype(
    [
        ("first", np.int32),  # its edges, one for each legal move, are `count` in a row from here
        ("count", np.int32),
        ("parent", np.int32),
        ("via", np.int32),  # the parent's edge that leads here
        ("visits", np.int32),  # its own evaluation included
        ("total", np.float32),  # of the values of those visits
        ("value", np.float32),  # the model's
        ("proof", np.float32),
    ]
)
EDGE = np.dtype(
    [
        ("action", np.int32),
        ("child", np.int32),  # 0, the root, until it is expanded
        ("visits", np.int32),
        ("total", np.float32),
        ("prior", np.float32),
        ("reward", np.float32),
        ("proof", np.float32),
        ("sign", np.float32),  # times the discount, if there is one
        ("waiting", np.int32),  # walks through it whose leaves have not been evaluated yet
    ]
)
TREE = np.dtype(
    [
        ("nodes", np.int32),  # in use
        ("edges", np.int32),
        ("walks", np.int32),  # begun in this search
        ("low", np.float32),  # the least and the greatest Q so far, where values have no bounds
        ("high", np.float32),
        ("unit", np.float32),  # what Q is measured in: their difference, or else 1
    ]
)
WIN = 1.0
VIRTUAL_LOSS = 0.5  # a waiting walk counts as a visit worth this much less than the edge's Q
_LEAST_SPREAD = 0.01  # of the values' size, so that rounding is not blown up into a preference
_WALKS_PER_LEAF = 16  # a young tree has too few lines worth following for many leaves at once


@njit(cache=True, inline="always")
def _choose(
    node: np.void, edges: np.ndarray, c_puct: float, reduction: float, unit: float, solve: bool, uct: bool
) -> int:
    """The edge with the highest Q + c P sqrt(N) / (1 + n). An untried edge's Q is the node's, less `reduction`.

    With `uct` it is Q + c sqrt(ln N / n), once every edge has been tried.
    """
    exploration = unit * c_puct * np.sqrt(np.log(node["visits"]) if uct else node["visits"])
    untried = node["total"] / node["visits"] - unit * reduction
    best, highest = node["first"], -np.inf
    for index in range(node["first"], node["first"] + node["count"]):
        edge = edges[index]
        if solve and edge["proof"] <= -WIN:
            continue
        q, n = edge["total"] / edge["visits"] if edge["visits"] else untried, edge["visits"] + edge["waiting"]
        if solve and not np.isnan(edge["proof"]):
            q = edge["proof"]
        if edge["waiting"]:
            q -= unit * VIRTUAL_LOSS * edge["waiting"] / n
        if uct:
            score = q + exploration / np.sqrt(n) if n else 1e3 + edge["prior"]
        else:
            score = q + exploration * edge["prior"] / (1 + n)
        if score > highest:
            best, highest = index, score
    return best


@njit(cache=True, inline="always")
def _prove(node: np.void, edges: np.ndarray) -> float:
    """A node's value is exact once one move is known to win, or the value of every move is known."""
    best, all_known = -np.inf, True
    for index in range(node["first"], node["first"] + node["count"]):
        if np.isnan(edges[index]["proof"]):
            all_known = False
        else:
            best = max(best, edges[index]["proof"])
    return best if all_known or best >= WIN else np.nan


@njit(cache=True, inline="always")
def _widen(size: np.void, q: float) -> None:
    low, high = size["low"], size["high"] = min(size["low"], q), max(size["high"], q)
    size["unit"] = max(high - low, _LEAST_SPREAD * max(-low, high), 1e-6)


@njit(cache=True)
def _back_up(size: np.void, nodes: np.ndarray, edges: np.ndarray, at: int, via: int, value: float, solve: bool) -> None:
    """Adds a visit worth `value` to the edge `via` of node `at`, and carries it, and any proof, up to the root."""
    while True:
        node, edge = nodes[at], edges[via]
        edge["visits"] += 1
        edge["total"] += value
        node["visits"] += 1
        node["total"] += value
        if size["low"] <= size["high"]:
            _widen(size, edge["total"] / edge["visits"])
        if solve and not np.isnan(edge["proof"]):
            node["proof"] = _prove(node, edges)
        if at == 0:
            return
        above = edges[node["via"]]
        above["proof"] = above["reward"] + above["sign"] * node["proof"]
        value = above["reward"] + above["sign"] * (value if np.isnan(node["proof"]) else node["proof"])
        at, via = node["parent"], node["via"]


@njit(cache=True, inline="always")
def _wait(nodes: np.ndarray, edges: np.ndarray, at: int, via: int, change: int) -> None:
    edges[via]["waiting"] += change
    while at:
        edges[nodes[at]["via"]]["waiting"] += change
        at = nodes[at]["parent"]


@njit(cache=True)
def select(
    sizes: np.ndarray,
    nodes: np.ndarray,
    edges: np.ndarray,
    simulations: int,
    at_once: int,
    c_puct: float,
    reduction: float,
    solve: bool,
    uct: bool,
    schedule: np.ndarray,
    scores: np.ndarray,
    tried: np.ndarray,
    sharpening: float,
) -> np.ndarray:
    """Walks each unfinished tree to as many as `at_once` untried edges. Returns [4, leaves]: tree, node, edge, action.

    A walk that meets an exact value needs no model: it is backed up at once, and the tree walks again. With a
    `schedule`, the last four arguments choose at the root: see `gumbel`.
    """
    leaves, count = np.empty((4, len(nodes) * at_once), np.int64), 0
    for tree in range(len(nodes)):
        size, own_nodes, own_edges, at = sizes[tree], nodes[tree], edges[tree], 0
        root, last = own_nodes[0], count + min(at_once, 1 + size["walks"] // _WALKS_PER_LEAF)
        while count < last and size["walks"] < simulations and np.isnan(root["proof"]):
            if at == 0 and schedule.size:
                wanted = schedule[min(root["count"], len(schedule) - 1), size["walks"]]
                via = gumbel.choose(root, own_edges, scores[tree], tried[tree], wanted, sharpening / size["unit"])
                tried[tree, via] += 1
            else:
                via = _choose(own_nodes[at], own_edges, c_puct, reduction if at else 0.0, size["unit"], solve, uct)
            edge = own_edges[via]
            if not np.isnan(edge["proof"]):
                _back_up(size, own_nodes, own_edges, at, via, edge["proof"], solve)
            elif edge["child"]:
                at = edge["child"]
                continue
            elif edge["waiting"]:  # the best leaf has been taken, and any other would be a poor use of a simulation
                break
            else:
                leaves[0, count], leaves[1, count], leaves[2, count], leaves[3, count] = tree, at, via, edge["action"]
                _wait(own_nodes, own_edges, at, via, 1)
                count += 1
            size["walks"], at = size["walks"] + 1, 0
    return leaves[:, :count].copy()


@njit(cache=True)
def _add_node(
    size: np.void,
    nodes: np.ndarray,
    edges: np.ndarray,
    moves: np.ndarray,
    logits: np.ndarray,
    value: float,
    sharpness: float,
) -> int:
    """Priors are the softmax of the logits, or uniform if none of them is finite."""
    if not len(moves):
        raise ValueError("an unfinished position has no legal move")
    node, first = nodes[size["nodes"]], size["edges"]
    node["first"], node["count"], node["visits"] = first, len(moves), 1
    node["total"], node["value"], node["proof"] = value, value, np.nan
    highest, total = logits.max(), np.float32(0)
    for index in range(len(moves)):
        edge = edges[first + index]
        edge["action"], edge["child"], edge["visits"], edge["waiting"] = moves[index], 0, 0, 0
        edge["total"], edge["proof"] = 0, np.nan
        edge["prior"] = np.exp((logits[index] - highest) * sharpness) if np.isfinite(highest) else 1
        total += edge["prior"]
    for index in range(first, first + len(moves)):
        edges[index]["prior"] /= total
    size["nodes"], size["edges"] = size["nodes"] + 1, first + len(moves)
    return size["nodes"] - 1


@njit(cache=True)
def plant(
    sizes: np.ndarray,
    nodes: np.ndarray,
    edges: np.ndarray,
    trees: np.ndarray,
    starts: np.ndarray,
    moves: np.ndarray,
    logits: np.ndarray,
    values: np.ndarray,
    sharpness: float,
) -> None:
    """Gives each of those empty trees its root, from the parts of a `Judged`."""
    for i, tree in enumerate(trees):
        own = slice(starts[i], starts[i + 1])
        _add_node(sizes[tree], nodes[tree], edges[tree], moves[own], logits[own], values[i], sharpness)


@njit(cache=True)
def lack(sizes: np.ndarray, room: int, starts: np.ndarray, at_once: int) -> int:
    """The edges that a tree may need for these children, if some tree may not have room for them. Else 0."""
    most = used = 0
    for i in range(len(starts) - 1):
        most = max(most, at_once * (starts[i + 1] - starts[i]))
    for size in sizes:
        used = max(used, size["edges"])
    return most if used + most > room else 0


@njit(cache=True)
def expand(
    sizes: np.ndarray,
    nodes: np.ndarray,
    edges: np.ndarray,
    leaves: np.ndarray,
    reward: np.ndarray,
    sign: np.ndarray,
    starts: np.ndarray,
    moves: np.ndarray,
    logits: np.ndarray,
    values: np.ndarray,
    sharpness: float,
    solve: bool,
) -> np.ndarray:
    """Gives each leaf whose game goes on its child, and backs up. Returns [2, children]: tree, node."""
    children, i = np.empty((2, len(values)), np.int64), 0
    for leaf in range(leaves.shape[1]):
        tree, at, via = leaves[0, leaf], leaves[1, leaf], leaves[2, leaf]
        own_nodes, own_edges = nodes[tree], edges[tree]
        edge, value = own_edges[via], reward[leaf]
        edge["reward"], edge["sign"] = reward[leaf], sign[leaf]
        if sign[leaf] == 0:
            edge["proof"] = value
        else:
            own = slice(starts[i], starts[i + 1])
            child = _add_node(sizes[tree], own_nodes, own_edges, moves[own], logits[own], values[i], sharpness)
            edge["child"], own_nodes[child]["parent"], own_nodes[child]["via"] = child, at, via
            value += sign[leaf] * values[i]
            children[0, i], children[1, i] = tree, child
            i += 1
        _wait(own_nodes, own_edges, at, via, -1)
        _back_up(sizes[tree], own_nodes, own_edges, at, via, value, solve)
    return children


@njit(cache=True)
def descend(sizes: np.ndarray, nodes: np.ndarray, edges: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Makes the child of each root's chosen edge the root. Returns [3, kept nodes]: tree, old node, new node.

    A node comes after its parent, and edges lie in the order of their nodes, so one pass moves them all forward.
    """
    kept, count = np.empty((3, nodes.size), np.int64), 0
    moved, shift = np.empty(nodes.shape[1], np.int64), np.empty(nodes.shape[1], np.int64)
    for tree in range(len(nodes)):
        size, own_nodes, own_edges = sizes[tree], nodes[tree], edges[tree]
        top, end = own_edges[chosen[tree]]["child"] if chosen[tree] >= 0 else 0, size["nodes"]
        size["nodes"], size["edges"], moved[:] = 0, 0, -1
        for old in range(top, end if top else 0):
            parent, first, new = own_nodes[old]["parent"], own_nodes[old]["first"], size["nodes"]
            if old == top or moved[parent] >= 0:
                moved[old], shift[old], own_nodes[new] = new, first - size["edges"], own_nodes[old]
                node = own_nodes[new]
                for index in range(node["count"]):
                    own_edges[size["edges"] + index] = own_edges[first + index]
                node["first"] = size["edges"]
                if new:
                    node["parent"], node["via"] = moved[parent], node["via"] - shift[parent]
                    own_edges[node["via"]]["child"] = new
                size["nodes"], size["edges"] = new + 1, size["edges"] + node["count"]
                kept[0, count], kept[1, count], kept[2, count] = tree, old, new
                count += 1
    return kept[:, :count]
