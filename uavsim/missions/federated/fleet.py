"""The training speed and sample capacity of each UAV, and the aggregation time of the ground station."""

from dataclasses import dataclass

import numpy as np

from uavsim.arrays import Floats, Ints
from uavsim.errors import InputError
from uavsim.missions.federated.config import MAX_SAMPLE_COUNT, FederatedMissionConfig
from uavsim.scenario import Scenario
from uavsim.world.random_streams import RandomStream, create_rng


@dataclass(frozen=True, eq=False)
class FleetCapacity:
    macs_per_s: Floats
    compute_s_per_sample: Floats  # by UAV, for all local epochs of one round
    max_sample_counts: Ints  # by UAV: the memory size minus the model size, in samples
    aggregation_s_per_update: float  # 0 without `ground.compute`
    server_delay_s: float

    @classmethod
    def from_scenario(cls, scenario: Scenario, config: FederatedMissionConfig) -> FleetCapacity:
        groups, ground = scenario.list_groups_by_uav(), scenario.ground
        macs_per_s = np.array([group.macs_per_s for group in groups])
        if (frequency := config.cpu_frequency) and (ops_per_cycle := config.ops_per_cycle):
            rngs = (create_rng(scenario.seed, RandomStream.HARDWARE, uav) for uav in range(len(groups)))
            sampled_macs_per_s = [frequency.sample_value(rng) * ops_per_cycle.sample_value(rng) for rng in rngs]
            macs_per_s = macs_per_s.clip(max=sampled_macs_per_s)
        compute_s = config.macs_per_sample / macs_per_s
        if not 1e-12 <= compute_s.min() <= compute_s.max() <= scenario.horizon_s * 1e6:
            reason = f"the training time per sample is {compute_s.min():.3g} to {compute_s.max():.3g} s,"
            reason += f" but must be 1e-12 to {scenario.horizon_s * 1e6:.3g} s."
            raise InputError(f"{reason} Check the units of `compute` and of federated.work_per_sample.", "uavs")
        free_bits = [8 * group.memory_bytes - config.model_bits for group in groups]
        max_counts = np.array([min(bits // config.sample_bits, MAX_SAMPLE_COUNT) for bits in free_bits], np.int64)
        aggregation_s = config.num_parameters / ground.macs_per_s if ground.macs_per_s else 0.0
        return cls(macs_per_s, compute_s, max_counts, aggregation_s, ground.delay_s)

    def compute_aggregation_time_s(self, update_count: int) -> float:
        """Return Azmy's t(IV), the time to average `update_count` updates."""
        return self.server_delay_s + update_count * self.aggregation_s_per_update

    def check_memory_capacity(self, sample_counts: Ints, scenario: Scenario) -> None:
        group_indices = [index for index, group in enumerate(scenario.uavs) for _ in range(group.count)]
        for uav in np.flatnonzero(sample_counts > self.max_sample_counts)[:1]:
            max_sample_count, sample_count = self.max_sample_counts[uav], sample_counts[uav]
            reason = f"limits UAV {uav} to {max_sample_count:,} samples, but its initial count is {sample_count:,}."
            hint = "Increase it, or decrease federated.samples."
            raise InputError(f"{reason} {hint}", f"uavs.{group_indices[uav]}.memory")
