"""The request streams of a scenario as deployment workloads: one for each model, with its share of every host."""

from collections import defaultdict

import numpy as np

from uavsim.arrays import Floats
from uavsim.errors import InputError
from uavsim.missions.deployment import Stream, Workload, check_capacity, max_over_ranges, sum_over_ranges
from uavsim.missions.inference.config import InferenceScenario
from uavsim.missions.inference.hosts import HostResources
from uavsim.models import ModelProfile
from uavsim.problems import Hardware, LayerCosts
from uavsim.world import World

_MIN_STAGE_S = 1e-9  # keeps the throughput of layers without MACs finite
_MIN_LOAD_SHARE = 0.05  # a model with little computation still needs airtime
_QUEUEING_FACTOR = 2  # the latency in a saturated pipeline, relative to that without queues


class StreamWorkloads:
    """Models share each host's time and the airtime in proportion to their loads, and its memory to their sizes.

    If a model's layers do not fit into such shares, each host serves only one model.
    """

    def __init__(self, scenario: InferenceScenario, hosts: HostResources) -> None:
        self._hosts, self._servers = hosts, slice(hosts.uav_count + scenario.ground.is_host)
        streams = zip(scenario.list_streams(), hosts.stream_models, strict=True)
        self._streams = [
            (stream, model, count / scenario.duration_s)
            for stream, model in streams
            if (count := stream.config.compute_expected_count(scenario))
        ]
        self._rates_per_s: dict[str, dict[ModelProfile, float]] = defaultdict(lambda: defaultdict(float))
        for _, model, rate_per_s in self._streams:
            self._rates_per_s[model.name][model] += rate_per_s
        self.model_names = list(self._rates_per_s)
        costs = [self._average_costs(name, hosts.hardware) for name in self.model_names]
        cores = (hosts.core_counts * hosts.hardware.is_host)[self._servers]
        capacities_per_s = [(cores / np.maximum(cost.time_s.sum(axis=0), _MIN_STAGE_S)).sum() for cost in costs]
        loads = np.array([sum(rates.values()) for rates in self._rates_per_s.values()]) / capacities_per_s
        self._load_shares = np.maximum(loads / loads.sum(), _MIN_LOAD_SHARE)
        memory_bytes, model_bytes = hosts.memory_bytes[self._servers], np.array(list(map(_sum_bytes, costs)))
        self._memory_bytes = _divide_memory(memory_bytes, model_bytes)  # by model and host
        if len(model_bytes) > 1 and self._find_capacity_error():
            self._memory_bytes = _divide_hosts(memory_bytes, model_bytes)

    def check_capacity(self) -> None:
        """Raise InputError if a model does not fit into its share of the idle swarm."""
        if error := self._find_capacity_error():
            raise error

    def _find_capacity_error(self) -> InputError | None:
        for name in self.model_names:
            try:
                check_capacity(self.build_workload(name, self._hosts.hardware, self._hosts.compute_budget))
            except InputError as error:
                index = next(stream.table_index for stream, model, _ in self._streams if model.name == name)
                note = " The remaining hosts are assigned to the other models." * (len(self.model_names) > 1)
                return InputError(error.reason + note, f"requests.{index}")
        return None

    def list_streams(self, world: World, time_s: float, failed_uavs: frozenset[int]) -> dict[str, tuple[Stream, ...]]:
        """Return by model name a stream for each pair of a current source and destination."""
        rates_per_s = {name: defaultdict[tuple[int, int], float](float) for name in self.model_names}
        cells = range(len(world.scenario.area.hot_cells))
        for stream, model, rate_per_s in self._streams:
            sources: list[int | None]
            if stream.source == "hot_cells":
                range_m = stream.config.sensing_range_m
                sources = [world.find_nearest_uav(cell, time_s, failed_uavs, range_m) for cell in cells]
            else:
                sources = [stream.source]
            for source in sources:
                if source is not None and source not in failed_uavs:
                    destination = stream.get_destination(source)
                    nodes = source, world.ground_index if destination is None else destination
                    rates_per_s[model.name][nodes] += rate_per_s / len(sources)
        return {
            name: tuple(Stream(*nodes, rate_per_s) for nodes, rate_per_s in sorted(rates.items()))
            for name, rates in rates_per_s.items()
        }

    def build_workload(self, name: str, hardware: Hardware, compute_budget: Floats, s_per_bit: float = 0.0) -> Workload:
        """Return the workload of the model `name` on `hardware`. `s_per_bit` is that of a typical link."""
        costs, servers, index = self._average_costs(name, hardware), self._servers, self.model_names.index(name)
        memory_bytes, load_share = self._memory_bytes[index], self._load_shares[index]
        time_shares = load_share / np.maximum(self._load_shares @ (self._memory_bytes > 0), load_share)
        batch_sizes, marginal_costs = self._hosts.list_batch_settings()[:, servers]
        times_s = np.maximum(sum_over_ranges(costs.time_s.T), _MIN_STAGE_S)
        batch_times_s = times_s * (1 + (batch_sizes - 1) * marginal_costs)[:, None, None]
        throughput_per_s = (time_shares * self._hosts.core_counts[servers] * batch_sizes)[:, None, None] / batch_times_s
        latency_s = batch_times_s + hardware.delay_s[servers, None, None]
        # A request reserves memory and work from its placement on, so by Little's law they limit the throughput.
        request_counts = _count_fitting_requests(costs, memory_bytes, compute_budget[servers])
        reserved_s = latency_s + _QUEUEING_FACTOR * _estimate_upstream_s(costs, memory_bytes, s_per_bit)[:, None]
        return Workload(
            name,
            throughput_per_s=np.minimum(throughput_per_s, request_counts / reserved_s),
            latency_s=latency_s,
            tensor_bits=costs.bits,
            load_s=costs.load_s.T,
            required_bytes=_sum_bytes(costs),
            memory_bytes=memory_bytes,
            airtime_share=load_share / self._load_shares.sum(),
        )

    def _average_costs(self, name: str, hardware: Hardware) -> LayerCosts:
        """Return the servers' mean costs per request, over the profiles of `name` that differ in their sizes."""
        rates_per_s = self._rates_per_s[name]
        shares = np.array(list(rates_per_s.values())) / sum(rates_per_s.values())
        rows = (vars(hardware.get_layer_costs(model)).values() for model in rates_per_s)
        # The mean is an offset from the first profile, so that equal sizes stay exact.
        means = (field[0] + np.tensordot(shares, np.array(field) - field[0], 1) for field in zip(*rows, strict=True))
        return LayerCosts(*(mean[:, self._servers] if mean.ndim == 2 else mean for mean in means))


def _count_fitting_requests(costs: LayerCosts, memory_bytes: Floats, compute_budget: Floats) -> Floats:
    """Return by host and range the number of requests that can hold a reservation at once."""
    free_bytes, request_bytes = memory_bytes[:, None, None], sum_over_ranges(costs.weight_bytes)
    if costs.activation_bytes.any():  # the weights are resident
        free_bytes, request_bytes = free_bytes - request_bytes, max_over_ranges(costs.activation_bytes)
    work_counts = compute_budget[:, None, None] / np.maximum(sum_over_ranges(costs.work.T), 1)
    counts: Floats = np.minimum(free_bytes / np.maximum(request_bytes, 1), work_counts)
    return np.floor(counts).clip(min=0)


def _estimate_upstream_s(costs: LayerCosts, memory_bytes: Floats, s_per_bit: float) -> Floats:
    """Return by layer the time until a request reaches it, on typical hosts and without queues."""
    is_host = memory_bytes >= min(memory_bytes.max(), 1)
    times_s = np.median(costs.time_s[:, is_host], axis=1)
    upstream_bytes = costs.weight_bytes.cumsum() - costs.weight_bytes
    stage_counts = np.ceil(upstream_bytes / max(np.median(memory_bytes[is_host]), 1))
    return np.asarray(times_s.cumsum() - times_s + (costs.bits[0] + stage_counts * costs.bits[:-1]) * s_per_bit)


def _sum_bytes(costs: LayerCosts) -> float:
    return max(float(costs.weight_bytes.sum() + costs.activation_bytes.max()), 1.0)


def _divide_memory(memory_bytes: Floats, model_bytes: Floats) -> Floats:
    """Return the memory by model and host. Its share is in proportion to a model's size, but fits a small one whole."""
    sizes_bytes = model_bytes[:, None]
    whole_bytes = np.where(sizes_bytes <= memory_bytes / (2 * len(model_bytes)), sizes_bytes, 0)
    shared_bytes: Floats = (memory_bytes - whole_bytes.sum(axis=0)) * (sizes_bytes / model_bytes.sum())
    share_bytes: Floats = np.ceil(whole_bytes + shared_bytes)
    return share_bytes


def _divide_hosts(memory_bytes: Floats, model_bytes: Floats) -> Floats:
    """Return the memory by model and host, if each host goes to the model with the least memory for its size so far."""
    shares_bytes = np.zeros((len(model_bytes), len(memory_bytes)))
    for host in np.argsort(-memory_bytes, kind="stable"):
        shares_bytes[((shares_bytes.sum(axis=1) + 1) / model_bytes).argmin(), host] = memory_bytes[host]
    return shares_bytes
