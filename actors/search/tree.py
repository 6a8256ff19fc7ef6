"""Search trees as preallocated arrays, one row for each tree, and the compiled walks over them.

Every value is for the player who moves at that node. An edge is worth reward + sign × the value of its child, so
passes and extra turns need no special case. A `proof` is an exact value, or NaN while there is none.
"""

import numpy as np
from numba import njit

NODE = np.dtype(
    [
        ("first", np.int32),  # its edges, one for each legal move, are `count` in a row from here
        ("count", np.int32),
        ("parent", np.int32),
        ("via", np.int32),  # the parent's edge that leads here
        ("visits", np.int32),  # its own evaluation included
        ("total", np.float32),  # of the values of those visits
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
        ("sign", np.float32),
        ("proof", np.float32),
    ]
)
TREE = np.dtype([("nodes", np.int32), ("edges", np.int32)])  # how many of each are in use
WIN = 1.0


@njit(cache=True, inline="always")
def _choose(node: np.void, edges: np.ndarray, c_puct: float, reduction: float, solve: bool) -> int:
    """The edge with the highest Q + c_puct P sqrt(N) / (1 + n). An untried edge's Q is the node's, less `reduction`."""
    exploration = c_puct * np.sqrt(node["visits"])
    untried = node["total"] / node["visits"] - reduction
    best, highest = node["first"], -np.inf
    for index in range(node["first"], node["first"] + node["count"]):
        edge = edges[index]
        if solve and edge["proof"] <= -WIN:
            continue
        q = edge["total"] / edge["visits"] if edge["visits"] else untried
        if solve and not np.isnan(edge["proof"]):
            q = edge["proof"]
        score = q + exploration * edge["prior"] / (1 + edge["visits"])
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


@njit(cache=True)
def _back_up(nodes: np.ndarray, edges: np.ndarray, at: int, via: int, value: float, solve: bool) -> None:
    """Adds a visit worth `value` to the edge `via` of node `at`, and carries it, and any proof, up to the root."""
    while True:
        node, edge = nodes[at], edges[via]
        edge["visits"] += 1
        edge["total"] += value
        node["visits"] += 1
        node["total"] += value
        if solve and not np.isnan(edge["proof"]):
            node["proof"] = _prove(node, edges)
        if at == 0:
            return
        above = edges[node["via"]]
        above["proof"] = above["reward"] + above["sign"] * node["proof"]
        value = above["reward"] + above["sign"] * (value if np.isnan(node["proof"]) else node["proof"])
        at, via = node["parent"], node["via"]


@njit(cache=True)
def select(
    nodes: np.ndarray, edges: np.ndarray, simulations: int, c_puct: float, reduction: float, solve: bool
) -> np.ndarray:
    """Walks each unfinished tree to an untried edge. Returns [4, leaves]: tree, node, edge, action.

    A walk that meets an exact value needs no model: it is backed up at once, and the tree walks again.
    """
    leaves, count = np.empty((4, len(nodes)), np.int64), 0
    for tree in range(len(nodes)):
        own_nodes, own_edges, at = nodes[tree], edges[tree], 0
        while own_nodes[0]["visits"] <= simulations and np.isnan(own_nodes[0]["proof"]):
            via = _choose(own_nodes[at], own_edges, c_puct, reduction if at else 0.0, solve)
            edge = own_edges[via]
            if not np.isnan(edge["proof"]):
                _back_up(own_nodes, own_edges, at, via, edge["proof"], solve)
                at = 0
            elif edge["child"]:
                at = edge["child"]
            else:
                leaves[0, count], leaves[1, count], leaves[2, count], leaves[3, count] = tree, at, via, edge["action"]
                count += 1
                break
    return leaves[:, :count].copy()


@njit(cache=True)
def _add_node(size: np.void, nodes: np.ndarray, edges: np.ndarray, outputs: np.ndarray, legal: np.ndarray) -> int:
    """Priors are the softmax of the legal logits, or uniform if none of them is finite."""
    node = nodes[size["nodes"]]
    node["first"], node["visits"], node["total"], node["proof"] = size["edges"], 1, outputs[-1], np.nan
    highest, total = np.float32(-np.inf), np.float32(0)
    for action in range(len(legal)):
        if legal[action]:
            highest = max(highest, outputs[action])
    for action in range(len(legal)):
        if legal[action]:
            edge = edges[size["edges"]]
            edge["action"], edge["child"], edge["visits"], edge["total"], edge["proof"] = action, 0, 0, 0, np.nan
            edge["prior"] = np.exp(outputs[action] - highest) if np.isfinite(highest) else 1
            total += edge["prior"]
            size["edges"] += 1
    node["count"] = size["edges"] - node["first"]
    if node["count"] == 0:
        raise ValueError("an unfinished position has no legal move")
    for index in range(node["first"], size["edges"]):
        edges[index]["prior"] /= total
    size["nodes"] += 1
    return size["nodes"] - 1


@njit(cache=True)
def plant(sizes: np.ndarray, nodes: np.ndarray, edges: np.ndarray, outputs: np.ndarray, legal: np.ndarray) -> None:
    """Gives each empty tree its root."""
    for tree in range(len(nodes)):
        _add_node(sizes[tree], nodes[tree], edges[tree], outputs[tree], legal[tree])


@njit(cache=True)
def expand(
    sizes: np.ndarray,
    nodes: np.ndarray,
    edges: np.ndarray,
    leaves: np.ndarray,
    reward: np.ndarray,
    sign: np.ndarray,
    outputs: np.ndarray,
    legal: np.ndarray,
    solve: bool,
) -> np.ndarray:
    """Gives each leaf its child, and backs up. Returns [2, children]: tree, node.

    `outputs` and `legal` have a row for each leaf whose game goes on.
    """
    children, count = np.empty((2, len(outputs)), np.int64), 0
    for leaf in range(leaves.shape[1]):
        tree, at, via = leaves[0, leaf], leaves[1, leaf], leaves[2, leaf]
        own_nodes, own_edges = nodes[tree], edges[tree]
        edge, value = own_edges[via], reward[leaf]
        edge["reward"], edge["sign"] = reward[leaf], sign[leaf]
        if sign[leaf] == 0:
            edge["proof"] = value
        else:
            child = _add_node(sizes[tree], own_nodes, own_edges, outputs[count], legal[count])
            edge["child"], own_nodes[child]["parent"], own_nodes[child]["via"] = child, at, via
            value += sign[leaf] * outputs[count, -1]
            children[0, count], children[1, count] = tree, child
            count += 1
        _back_up(own_nodes, own_edges, at, via, value, solve)
    return children
