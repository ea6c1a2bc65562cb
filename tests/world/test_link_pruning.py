"""Routes to many targets in a dense swarm, which are computed on pruned links."""

import numpy as np
import pytest

import uavsim
from uavsim.world import routing


@pytest.mark.parametrize("radio", [{"coding": "wifi"}, {"coding": "shannon", "min_snr": "none", "power": "1 mW"}])
def test_pruning_changes_no_route(radio, monkeypatch):
    uav_group = {"count": 120, "memory": "1 GB", "compute": 1e9}
    scenario = {
        "duration": 1,
        "area": {"size": "2 km"},
        "ground": {"position": [1000, 1000, 50]},
        "uavs": [uav_group, uav_group | {"power": "20 mW"}],
        "radio": radio | {"shadowing": {}},
        "failures": {"count": 5},
    }
    links = uavsim.world_of(scenario).links(0)
    targets = range(len(links.nodes))
    expected_trees = [links.get_routing_tree(target) for target in targets]
    pruned_rates_bps = routing.prune_links(links.rate_bps, links.nodes.is_relay)
    assert np.count_nonzero(pruned_rates_bps) < 0.7 * np.count_nonzero(links.rate_bps)

    pending_results = [pruned_rates_bps]
    monkeypatch.setattr(routing, "prune_links", lambda *_: pending_results.pop())
    trees = routing.ShortestPathRouter(links.rate_bps, links.nodes.is_relay).build_trees(targets)
    assert not pending_results
    np.testing.assert_array_equal(trees.next_hop, [tree.next_hop for tree in expected_trees])
    np.testing.assert_array_equal(trees.s_per_bit, [tree.s_per_bit for tree in expected_trees])
