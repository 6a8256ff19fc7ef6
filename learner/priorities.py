"""A sum tree: node 1 is the root, node n has children 2n and 2n + 1, and slot s is the leaf len(tree) / 2 + s.

A node is always recomputed from its children, never adjusted, so rounding cannot build up and the leaves alone
determine the whole tree.
"""

import numpy as np
from numba import njit


def empty_tree(capacity: int) -> np.ndarray:
    return np.zeros(2 << (capacity - 1).bit_length())


def leaves(tree: np.ndarray) -> np.ndarray:
    return tree[len(tree) // 2 :]


@njit(cache=True)
def set_priorities(tree: np.ndarray, slots: np.ndarray, priorities: np.ndarray) -> None:
    for index in range(len(slots)):
        node = len(tree) // 2 + slots[index]
        tree[node] = priorities[index]
        while node > 1:
            node //= 2
            tree[node] = tree[2 * node] + tree[2 * node + 1]


@njit(cache=True)
def find(tree: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The slot at each share, from 0 to 1, of the way through the total. A slot with priority 0 is never found."""
    slots = np.empty(len(shares), np.int64)
    for index in range(len(shares)):
        node, rest = 1, shares[index] * tree[1]
        while node < len(tree) // 2:
            node *= 2
            if rest >= tree[node] and tree[node + 1] > 0:
                rest -= tree[node]
                node += 1
        slots[index] = node - len(tree) // 2
    return slots
