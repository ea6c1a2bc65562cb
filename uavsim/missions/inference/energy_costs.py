"""The cost of each host's energy, in seconds of latency: `placement.energy_weight` and `battery_exponent`."""

import numpy as np

from uavsim.arrays import Floats, as_read_only_array
from uavsim.missions.inference.config import InferenceScenario
from uavsim.problems import EnergyCostRates, Hardware
from uavsim.world.energy import compute_activity_power_w
from uavsim.world.nodes import NodeAttributes

_MAX_BATTERY_FACTOR = 1e3  # bounds the energy term, so that solvers can still resolve differences in latency


class EnergyCostModel:
    """Weights the power of UAVs and users by energy_weight, and that of the ground station by 0.

    A UAV's weight is multiplied by (mean charge / its charge) ^ battery_exponent.
    """

    def __init__(self, scenario: InferenceScenario, core_counts: Floats, battery_j: Floats) -> None:
        self._scenario, self._core_counts, self._battery_j = scenario, core_counts, battery_j
        self._nodes = NodeAttributes.from_scenario(scenario)

    def apply_cost_rates(
        self, hardware: Hardware, transmit_power_w: Floats | None = None, charge_j: Floats | None = None
    ) -> Hardware:
        """Return `hardware` with the cost rates at its speed factors, `transmit_power_w` by node and `charge_j` by UAV.

        The defaults are the values at the start of the run.
        """
        nodes, hosts, frequency_hz = self._nodes, slice(len(self._core_counts)), self._nodes.frequency_hz.copy()
        frequency_hz[hosts] *= hardware.speed_factors
        transmit_power_w = nodes.transmit_power_w if transmit_power_w is None else transmit_power_w
        power_w = compute_activity_power_w(self._scenario.energy, nodes, frequency_hz, transmit_power_w)[:, hosts]
        cost_rates = self._compute_weights_s_per_j(self._battery_j if charge_j is None else charge_j) * power_w
        cost_rates[0] /= self._core_counts  # a segment occupies one core
        return hardware.replace_energy_cost_rates(EnergyCostRates(*as_read_only_array(cost_rates)))

    def _compute_weights_s_per_j(self, charge_j: Floats) -> Floats:
        config, factors = self._scenario.placement, np.ones(len(self._core_counts))
        if config.battery_exponent:
            finite_charge_j = charge_j[(charge_j > 0) & (charge_j < np.inf)]
            mean_charge_j = finite_charge_j.mean() if len(finite_charge_j) else 1.0
            with np.errstate(divide="ignore", over="ignore"):
                factors[: len(charge_j)] = (mean_charge_j / charge_j) ** config.battery_exponent
        return (config.energy_weight_s_per_j or 0.0) * np.minimum(factors, _MAX_BATTERY_FACTOR)
