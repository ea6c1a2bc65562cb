"""The cost of sending a tensor over routes that may be missing."""

import numpy as np

from uavsim.problems import Floats


def compute_transfer_cost(bits: float, cost_per_bit: Floats) -> Floats:
    """Return `bits` × `cost_per_bit`, which is infinite without a route even if `bits` is 0."""
    cost = np.full(cost_per_bit.shape, np.inf)
    np.multiply(cost_per_bit, bits, where=np.isfinite(cost_per_bit), out=cost)
    return cost
