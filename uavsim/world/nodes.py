"""The nodes of the link graph, in index order: the UAVs, the ground station, the sensors, then the users."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from uavsim.arrays import Bools, Floats, as_read_only_array
from uavsim.scenario import Scenario
from uavsim.scenario.host import HostConfig, MeteredHostConfig
from uavsim.scenario.sensors import SensorConfig
from uavsim.scenario.swarm import GroundConfig
from uavsim.world.terrain import FLAT_TERRAIN, Terrain

GROUND_LABEL = "ground"  # the ground station's label in result files and graphs


@dataclass(frozen=True, eq=False)
class NodeAttributes:
    """The attributes that are constant over a run, indexed by node."""

    labels: tuple[int | str, ...]
    ground_index: int
    transmit_power_w: Floats  # at the start of the run
    frequency_hz: Floats  # the `cycles_per_s` of a host at the start of the run, and NaN for other nodes
    compute_w: Floats  # with all cores busy at `frequency_hz`
    is_metered: Bools  # whether its energy is counted, as that of UAVs and users is
    is_airborne: Bools
    is_relay: Bools
    fixed_positions_m: Floats  # one row for the ground station, then one per sensor

    @classmethod
    def from_scenario(cls, scenario: Scenario, terrain: Terrain = FLAT_TERRAIN) -> Self:
        uav_count, power_w = scenario.num_uavs, scenario.radio.power_w
        ground_nodes: list[GroundConfig | SensorConfig] = [scenario.ground, *scenario.sensors]
        groups = [*scenario.uavs, *ground_nodes, *scenario.users]
        counts = [getattr(group, "count", 1) for group in groups]
        is_uav = np.arange(sum(counts)) < uav_count
        sensor_labels = (f"sensor{index}" for index in range(len(scenario.sensors)))
        user_labels = (f"user{index}" for index in range(scenario.num_users))
        frequency_hz = [
            group.cycles_per_s if isinstance(group, HostConfig) and group.is_host else np.nan for group in groups
        ]
        compute_w = [group.compute_w if isinstance(group, MeteredHostConfig) else 0 for group in groups]
        return cls(
            labels=(*range(uav_count), GROUND_LABEL, *sensor_labels, *user_labels),
            ground_index=uav_count,
            transmit_power_w=np.repeat([group.power_w or power_w for group in groups], counts),
            frequency_hz=as_read_only_array(np.repeat(frequency_hz, counts)),
            compute_w=as_read_only_array(np.repeat(compute_w, counts)),
            is_metered=np.repeat([isinstance(group, MeteredHostConfig) for group in groups], counts),
            is_airborne=is_uav,
            is_relay=is_uav,
            fixed_positions_m=terrain.add_elevations(np.array([node.position_3d_m for node in ground_nodes])),
        )

    def __len__(self) -> int:
        return len(self.labels)
