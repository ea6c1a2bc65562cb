"""Link predictions from what one UAV knows."""

import numpy as np

from uavsim.arrays import Floats, Ints
from uavsim.world import World
from uavsim.world.channel.paths import GeometrySnapshot
from uavsim.world.radio import LinkBudget


class LocalLinkPredictor:
    """Predicts like a World, but for nodes at rest and without shadowing, which depend on the true state.

    `known_power_w` is by node. Where it is NaN, the configured power applies. All UAVs can share `link_budget`.
    """

    def __init__(self, world: World, link_budget: LinkBudget) -> None:
        self._link_budget = link_budget
        self._configured_power_w = self.known_power_w = world.nodes.transmit_power_w

    def predict_rates_bps(self, positions_m: Floats, time_s: float) -> Floats:
        return self._prepare_budget().compute_rates_bps(GeometrySnapshot(positions_m, time_s=time_s))

    def predict_moved_rates_bps(self, nodes: Ints, positions_m: Floats, time_s: float, base_m: Floats) -> Floats:
        geometry = GeometrySnapshot(base_m, time_s=time_s)
        return self._prepare_budget().compute_moved_rates_bps(geometry, nodes, positions_m)

    def _prepare_budget(self) -> LinkBudget:
        power_w = np.where(np.isnan(self.known_power_w), self._configured_power_w, self.known_power_w)
        self._link_budget.set_transmit_power_w(power_w)
        return self._link_budget


def build_link_predictors(world: World) -> list[LocalLinkPredictor]:
    """Return a predictor for each UAV."""
    scenario, nodes = world.scenario, world.nodes
    budget = LinkBudget(scenario.radio, nodes.transmit_power_w, nodes.is_airborne, scenario.seed, terrain=world.terrain)
    return [LocalLinkPredictor(world, budget) for _ in range(scenario.num_uavs)]
