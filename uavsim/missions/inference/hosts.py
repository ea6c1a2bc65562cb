"""The host resources that solvers receive."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from uavsim.arrays import Floats, as_read_only_array
from uavsim.errors import add_error_context
from uavsim.missions.inference.arrivals import RequestArrivals
from uavsim.missions.inference.config import InferenceScenario, NodeConfig, PlacementConfig, RequestStream
from uavsim.missions.inference.energy_costs import EnergyCostModel
from uavsim.missions.inference.feasibility import check_model_feasibility, find_eligible_hosts
from uavsim.missions.inference.networks import build_requested_profiles, build_stream_profiles
from uavsim.models import ModelProfile
from uavsim.models.accuracy import list_networks
from uavsim.problems import Hardware, ResidentWeights
from uavsim.world.energy import PowerProfile
lazy from uavsim.missions.inference.layer_times import load_measured_times_s

UNLIMITED_MEMORY_BYTES = 2**50  # finite, so that differences and ratios of capacities stay finite and exact


@dataclass(frozen=True, eq=False)
class HostResources:
    """The capacities of the idle swarm, by host, as in PlacementProblem. They do not depend on the seed."""

    hardware: Hardware  # with the energy cost rates of full batteries, and the load times at time 0
    memory_bytes: Floats
    compute_budget: Floats
    core_counts: Floats
    weights: ResidentWeights  # with the load times of hosts whose memory is empty
    stream_models: list[ModelProfile]  # by stream
    configs: list[NodeConfig]
    battery_j: Floats  # by UAV; infinite without a battery
    energy_cost_model: EnergyCostModel | None  # None without `energy_weight`
    config: PlacementConfig

    @property
    def uav_count(self) -> int:
        return len(self.battery_j)

    @classmethod
    def from_scenario(
        cls, scenario: InferenceScenario, models: dict[str, ModelProfile] | None = None, *, splits_layers: bool = False
    ) -> Self:
        """Raise InputError if a requested model exceeds the idle swarm, unless the solver can split its layers."""
        config, ground, models = scenario.placement, scenario.ground, models or build_requested_profiles(scenario)
        _, groups, counts = zip(*scenario.list_host_groups(), strict=True)
        hosts = [group for group, count in zip(groups, counts, strict=True) for _ in range(count)]
        specs = as_read_only_array(np.repeat(list(map(_list_specifications, groups)), counts, axis=0).T.copy())
        memory_bytes, macs_per_s, cycles_per_s, core_counts, load_bytes_per_s = specs
        is_host = np.repeat([group.is_host for group in groups], counts)
        budget = as_read_only_array(np.where(is_host, np.round(macs_per_s * scenario.compute_window_s), 0))
        is_measured = any(group.has_measured_times for group in groups)
        networks = list_networks(models.values())
        measured_times_s = load_measured_times_s(scenario, networks) if is_measured else {}
        stream_models = build_stream_profiles(scenario, models)
        tasks = {model.name: model for model in stream_models if model.is_task}
        exits = [network for model in networks for network in model.exits.values()]
        weights = ResidentWeights.from_models([*networks, *exits, *tasks.values()], 1 / load_bytes_per_s)
        delay_s = [host.delay_s if host is ground else 0.0 for host in hosts]
        hardware = Hardware(
            macs_per_s / core_counts, delay_s, measured_times_s, cycles_per_s=cycles_per_s, is_host=is_host
        )
        if config.weights == "resident":
            is_preloaded = (weights.size_bytes[:, None] <= memory_bytes) & (not config.cold_start)
            load_s = as_read_only_array(np.where(is_preloaded, 0.0, weights.load_s))
            hardware = hardware.replace_resident_weights(weights._replace(load_s=load_s))
        battery_j, cost_model = PowerProfile.from_scenario(scenario).battery_j, None
        if config.energy_weight_s_per_j:
            cost_model = EnergyCostModel(scenario, core_counts, battery_j)
            hardware = cost_model.apply_cost_rates(hardware)
        resources = cls(
            hardware, memory_bytes, budget, core_counts, weights, stream_models, hosts, battery_j, cost_model, config
        )
        resources._check_feasibility(scenario, splits_layers)
        return resources

    def list_batch_settings(self) -> Floats:
        """Return the rows `max_size` and `marginal_cost` by host. A host without `batching` has 1 and 0."""
        batchings = (config.batching for config in self.configs)
        return np.array([(item.max_size, item.marginal_cost) if item else (1, 0) for item in batchings], np.float64).T

    def find_oversized_tasks(self, streams: list[RequestStream], arrivals: RequestArrivals) -> dict[int, str]:
        """Return by request id the reason of each task with drawn sizes that exceeds every idle host."""
        if not any(arrivals.is_drawn_by_stream):
            return {}
        has_activations, hardware = self.hardware.resident_weights is not None, self.hardware
        task_bytes = np.ceil((arrivals.input_bits + arrivals.result_bits) / 8) * has_activations
        max_cycles = self.compute_budget / hardware.work_per_cycle
        fits = (self.memory_bytes >= task_bytes.max(initial=0)) & (max_cycles >= arrivals.cycles.max(initial=0))
        if fits[: self.uav_count].any():
            return {}
        is_eligible = np.array([find_eligible_hosts(hardware, self.uav_count, stream.source) for stream in streams])
        reasons: dict[int, str] = {}
        for reason, demands, capacities in (
            ("compute_window", arrivals.cycles, max_cycles),
            ("no_memory", task_bytes, self.memory_bytes),
        ):
            limits = np.where(is_eligible, capacities, 0).max(axis=1)[arrivals.stream_indices]
            reasons |= dict.fromkeys(np.flatnonzero(demands > limits).tolist(), reason)
        return reasons

    def _check_feasibility(self, scenario: InferenceScenario, splits_layers: bool) -> None:
        cases = {}  # the users of a group have equal capacities
        for model, stream in zip(self.stream_models, scenario.list_streams(), strict=True):
            is_user = stream.source != "hot_cells" and stream.source > self.uav_count
            cases[model, id(self.configs[int(stream.source)]) if is_user else None] = stream
        for (model, _), stream in cases.items():
            if splits_layers and model.geometry and model.memory_bytes <= self.memory_bytes.sum():
                continue
            key = f"requests.{stream.table_index}.{'task' if model.is_task else 'model'}"
            is_eligible = find_eligible_hosts(self.hardware, self.uav_count, stream.source)
            capacities = np.where(is_eligible, [self.memory_bytes, self.compute_budget], 0)
            with add_error_context(f"models.{model.name}" if stream.config.model in scenario.models else key):
                check_model_feasibility(model, self.hardware, *capacities)


def _list_specifications(host: NodeConfig) -> tuple[float, ...]:
    """Return the memory in bytes, MAC/s, one core's cycles/s, the core count and the load rate in bytes/s."""
    if not host.is_host:
        return 0, 1, 1, 1, host.load_rate_bps / 8
    memory_bytes = UNLIMITED_MEMORY_BYTES if host.installed_memory_bytes is None else host.installed_memory_bytes
    return memory_bytes, host.macs_per_s or 1, host.cycles_per_s, host.core_count, host.load_rate_bps / 8
