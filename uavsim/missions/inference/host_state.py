"""The hosts' memory and processors in the kernel, as the inference mission configures, reserves and reads them."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from uavsim.arrays import Bools, Floats, as_read_only_array
from uavsim.engine.engine import Engine
from uavsim.engine.jobs import StepSequence
from uavsim.engine.kernel import commands, queries
from uavsim.engine.kernel.preloading import preload_weights
from uavsim.engine.kernel.state import JOB, WEIGHTS, Records
from uavsim.missions.inference.execution_plan import build_compute_step
from uavsim.missions.inference.hosts import HostResources
from uavsim.models import ModelProfile
from uavsim.problems import Hardware, Segment


class HostState:
    def __init__(self, engine: Engine, hosts: HostResources) -> None:
        self._scheduler, self._adapter, self._hosts = engine.scheduler, engine.adapter, hosts
        kernel, host_count = engine.adapter.kernel, len(hosts.configs)
        nodes = self._nodes = kernel.nodes[:host_count]
        nodes["core_count"] = nodes["free_core_count"] = hosts.core_counts
        nodes["max_batch_size"], nodes["marginal_cost"] = hosts.list_batch_settings()
        nodes["load_bytes_per_s"] = [host.load_rate_bps / 8 for host in hosts.configs]
        nodes["memory_bytes"] = hosts.memory_bytes
        size_bytes = hosts.weights.size_bytes if hosts.hardware.resident_weights else np.zeros(0)
        nodes["unused_bytes"] = hosts.memory_bytes * (len(size_bytes) > 0 and not hosts.config.cold_start)
        self._weights = np.zeros((host_count, len(size_bytes)), WEIGHTS)
        self._weights["size_bytes"], self._weights["ready_s"] = size_bytes, math.inf
        kernel.header["max_weight_bytes"] = size_bytes.max(initial=0)
        engine.adapter.kernel = kernel._replace(weights=self._weights)
        self._residency_version = kernel.header["residency_version"].data
        self._hardware, self._hardware_version = hosts.hardware, 0
        self._world, self._transmit_power_w = engine.world, engine.world.transmit_power_w
        self._speed_factors: Floats | None = None
        self._compute_budget = hosts.compute_budget
        self.has_shards = False  # whether a host may hold a part of a layer's weights

    @property
    def compute_budget(self) -> Floats:
        """The work that fits into `compute_window` at the current frequency, by host."""
        self._apply_setting_changes()
        return self._compute_budget

    def get_peak_memory_bytes(self) -> Floats:
        return self._nodes["peak_bytes"]

    def get_hardware(self) -> Hardware:
        """Return the hardware with the current speeds, powers and load times. It is one object until they change."""
        self._apply_setting_changes()
        if self._residency_version[0] != self._hardware_version and (weights := self._hardware.resident_weights):
            self._hardware_version = self._residency_version[0]
            is_preloaded = weights.size_bytes <= self._nodes["unused_bytes"][:, None]
            loaded_bytes = self._weights["loaded_stop"] - self._weights["loaded_start"]
            is_loaded = is_preloaded | (loaded_bytes == weights.size_bytes)
            load_s = as_read_only_array(np.where(is_loaded.T, 0.0, self._hosts.weights.load_s))
            shards = self.read_shards("loaded")
            if not np.array_equal(load_s, weights.load_s) or shards != weights.loaded_shards:
                weights = weights._replace(load_s=load_s, loaded_shards=shards)
                self._hardware = self._hardware.replace_resident_weights(weights)
        return self._hardware

    def read_free_capacity(self) -> tuple[Floats, Floats, Bools]:
        """Return the free memory and compute budget by host, and whether each host has reserved each layer."""
        host_count, kernel, now_s = len(self._nodes), self._adapter.kernel, self._scheduler.now_s
        capacity = np.empty(host_count), np.empty(host_count), np.zeros(self._weights.shape, np.bool_)
        queries.read_free_capacity(kernel, self.compute_budget, *capacity, now_s)
        return capacity

    def read_shards(self, state: Literal["reserved", "loaded"]) -> dict[tuple[int, int], tuple[float, float]]:
        """Return by host and layer the interval, as fractions, of the weights of which only a part is in `state`."""
        if not self.has_shards:
            return {}
        starts, stops, sizes = (self._weights[name] for name in (f"{state}_start", f"{state}_stop", "size_bytes"))
        indices = np.nonzero((starts < stops) & (stops - starts < sizes))
        columns = *indices, starts[indices] / sizes[indices], stops[indices] / sizes[indices]
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return {(host, layer): (start, stop) for host, layer, start, stop in rows}

    def read_processor_backlog_s(self) -> Floats:
        backlog_s, now_s = np.empty(len(self._nodes)), self._scheduler.now_s
        queries.read_processor_backlog(self._adapter.kernel, backlog_s, now_s)
        if self._adapter.single_step_jobs:
            backlog_s += self._adapter.compute_single_step_backlog_s(now_s)[: len(backlog_s)]
        return backlog_s

    def reserve_segments(self, model: ModelProfile, segments: Sequence[Segment], count: int) -> None:
        """Reserve `segments` without a job, or release them if `count` is −1. A plan job does both itself."""
        layer_offset = self._hosts.weights.offsets[model.name]
        steps = StepSequence(0, [build_compute_step(segment, layer_offset) for segment in segments])
        self.reserve_steps(steps.records, count)

    def reserve_steps(self, steps: Records, count: int) -> None:
        commands.reserve_steps(self._adapter.kernel, steps, count, self._scheduler.now_s)

    def preload_layers(self, host: int, start: int, stop: int) -> float | None:
        """Start to load resident layers, and return when that ends. Return None if `host` has no room for them yet."""
        free_bytes, _, is_reserved = self.read_free_capacity()
        if self._weights["size_bytes"][host, start:stop] @ ~is_reserved[host, start:stop] > free_bytes[host]:
            return None
        job = np.zeros(1, JOB)
        job["node"], job["first_layer"], job["stop_layer"] = host, start, stop
        return preload_weights(self._adapter.kernel, job, self._scheduler.now_s)

    def clear_memory(self, host: int) -> None:
        commands.repair_node(self._adapter.kernel, host)

    def _apply_setting_changes(self) -> None:
        """Apply the changes of frequency and transmit power since the last call. Each replaces its array."""
        cost_model, has_changed = self._hosts.energy_cost_model, False
        if (speed_factors := self._adapter.speed_factors) is not self._speed_factors:
            self._speed_factors, host_factors = speed_factors, speed_factors[: len(self._nodes)]
            if has_changed := not np.array_equal(host_factors, self._hardware.speed_factors):
                self._hardware = self._hardware.replace_speed_factors(host_factors)
                self._compute_budget = as_read_only_array(np.round(self._hosts.compute_budget * host_factors))
        if cost_model and (has_changed or self._world.transmit_power_w is not self._transmit_power_w):
            self._transmit_power_w = self._world.transmit_power_w
            self._hardware = cost_model.apply_cost_rates(self._hardware, self._transmit_power_w)
