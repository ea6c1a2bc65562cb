"""Routes in large, dense graphs, where the search skips the relays that shorten no route."""

import numpy as np
import pytest
from scipy.sparse.csgraph import dijkstra

from uavsim.world.routing import ShortestPathRouter


@pytest.mark.parametrize("density", [0.02, 0.6, 1.0])
@pytest.mark.parametrize("rate_count", [4, 10**6])
def test_route_times_equal_those_of_scipy(density, rate_count):
    rng, nodes = np.random.default_rng(0), np.arange(150)
    rate_bps = 1e6 * rng.integers(1, rate_count + 1, (150, 150)) * (rng.random((150, 150)) < density)
    np.fill_diagonal(rate_bps, 0)
    trees = ShortestPathRouter(rate_bps, np.ones(150, np.bool_)).build_trees(nodes)
    weights = np.divide(1, rate_bps, out=np.full_like(rate_bps, np.inf), where=rate_bps > 0)
    np.testing.assert_allclose(trees.s_per_bit, dijkstra(1e12 * weights).T / 1e12, rtol=1e-9)
    targets, sources = np.nonzero(trees.next_hop >= 0)
    hops = trees.next_hop[targets, sources]
    expected = weights[sources, hops] + trees.s_per_bit[targets, hops]
    np.testing.assert_allclose(trees.s_per_bit[targets, sources], expected, rtol=1e-9)
