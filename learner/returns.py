"""Returns, as plain functions on arrays."""

import numpy as np


def discounted_sums(terms: np.ndarray, discounts: np.ndarray) -> np.ndarray:
    """x[t] = terms[t] + discounts[t] x[t + 1], where x is 0 past the end. A zero discount separates two sequences."""
    sums, reach, span = terms.astype(np.float64), discounts.astype(np.float64), 1
    while span < len(sums) and reach.any():  # each pass doubles the number of terms in every sum
        sums[:-span] += reach[:-span] * sums[span:]
        reach[:-span] *= reach[span:]
        span *= 2
    return sums


def advantages(
    reward: np.ndarray, discount: np.ndarray, value: np.ndarray, next_value: np.ndarray, goes_on: np.ndarray, lam: float
) -> np.ndarray:
    """Generalised advantage estimation (Schulman and others, 2016). Added to `value` it is the λ-return.

    A[t] = reward[t] + discount[t] next_value[t] - value[t] + λ discount[t] goes_on[t] A[t + 1],
    where `discount` is 0 at a true ending, and `goes_on` says that entry t + 1 is the step after t.
    """
    return discounted_sums(reward + discount * next_value - value, lam * discount * goes_on)


def vtrace(
    reward: np.ndarray,
    discount: np.ndarray,
    value: np.ndarray,
    next_value: np.ndarray,
    goes_on: np.ndarray,
    rho: np.ndarray,
    trace: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The policy gradient's advantages, and the value targets v, of Espeholt and others (2018).

    v[t] = value[t] + rho[t] δ[t] + discount[t] trace[t] (v[t + 1] - next_value[t]), where `rho` and `trace` are the
    probability ratios, each clipped. With both at 1 it is the n-step return.
    """
    error = reward + discount * next_value - value
    correction = discounted_sums(rho * error, discount * trace * goes_on)
    return rho * (error + discount * goes_on * np.roll(correction, -1)), value + correction
