"""Cuts a batch into the sequences that a recurrent network is trained on."""

from collections.abc import Iterator

import numpy as np


def sequences(goes_on: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Each one's first step and its length. None spans two episodes or two copies."""
    steps, fresh = np.arange(len(goes_on)), np.append(True, ~goes_on[:-1])
    since = steps - np.maximum.accumulate(steps * fresh)
    firsts = np.flatnonzero(since % length == 0)
    return firsts, np.diff(firsts, append=len(goes_on))


def minibatches(
    firsts: np.ndarray, lengths: np.ndarray, count: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Shuffled, and of about equally many steps: those steps, each sequence's first, and a mask [sequences, time]."""
    order = rng.permutation(len(firsts))
    part = (lengths[order].cumsum() - 1) * count // lengths.sum()
    for chosen in np.split(order, np.flatnonzero(np.diff(part)) + 1):
        time = np.arange(lengths[chosen].max())
        real = time < lengths[chosen, None]
        yield (firsts[chosen, None] + time)[real], firsts[chosen], real
