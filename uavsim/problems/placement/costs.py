"""The time, work and cost of each layer on each host."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np

from uavsim.arrays import Bools, Floats, Ints, as_read_only_array
from uavsim.models import ModelProfile


@dataclass(frozen=True, eq=False)
class LayerCosts:
    """The costs of one model on every host. Solvers minimise `cost`: `time_s` + `load_s` + the weighted energy.

    A segment occupies the sum of its `weight_bytes`, except resident ones that are reserved on its host already, plus
    the maximum of its `activation_bytes`. The sum of its `memory_bytes` is an upper bound on that.
    """

    memory_bytes: Floats  # by layer: `weight_bytes` + `activation_bytes`
    bits: Floats  # the input size of each layer, followed by the size of the result
    work: Floats  # by layer and host, in the unit of the hosts' budgets
    cost: Floats  # by layer and host
    time_s: Floats  # by layer and host: the compute time
    load_s: Floats  # by layer and host: the time to load weights that are not in memory
    weight_bytes: Floats  # by layer
    activation_bytes: Floats  # by layer: its input and output. They are 0 unless weights are resident


@dataclass(frozen=True, slots=True, eq=False)
class Segment:
    """A request's consecutive layers on one host, from `start` to before `stop` in the whole model."""

    host: int
    start: int
    stop: int
    input_bits: int
    memory_bytes: int  # the memory that it shares with no other request: all but `resident_layers`
    resident_layers: slice  # its part of the layers of `ResidentWeights`; empty unless weights are resident
    resident_bytes: int  # the weights of `resident_layers`
    work: int
    cost: float
    time_s: float
    delay_s: float
    load_s: float
    nominal_time_s: float  # `time_s` at the host's configured frequency
    is_task: bool


_MAX_CACHED_PLAN_COUNT = 4096
_ARRAYS_BY_HOST = ("macs_per_s", "delay_s", "cycles_per_s", "speed_factors", "is_host")


class ResidentWeights(NamedTuple):
    """The layers of all models in one sequence. A host's copy of a layer's weights serves all its requests."""

    offsets: Mapping[str, int]  # by model name: the index of its first layer
    size_bytes: Floats  # by layer
    load_s: Floats  # by layer and host
    # By host and layer: the interval of the weights that is in memory, as fractions, where `load_s` is positive.
    loaded_shards: Mapping[tuple[int, int], tuple[float, float]] = {}

    @classmethod
    def from_models(cls, models: Iterable[ModelProfile], load_s_per_byte: Floats) -> Self:
        """Concatenate `models`, which have distinct names. `load_s_per_byte` is by host, or by layer and host."""
        offsets, size_bytes = {}, list[int]()
        for model in models:
            offsets[model.name] = len(size_bytes)
            size_bytes += [layer.memory_bytes for layer in model.layers]
        sizes_bytes = as_read_only_array(size_bytes)
        return cls(offsets, sizes_bytes, as_read_only_array(sizes_bytes[:, None] * load_s_per_byte))

    def get_layer_slice(self, model: ModelProfile) -> slice:
        """Return the indices of the layers of `model`, which may be a suffix."""
        first_layer = self.offsets[model.name] + model.first_layer
        return slice(first_layer, first_layer + len(model.layers))


class EnergyCostRates(NamedTuple):
    """The energy cost per second of computing, sending and receiving, by host."""

    compute_cost_per_s: Floats
    send_cost_per_s: Floats
    receive_cost_per_s: Floats

    def to_node_array(self, node_count: int) -> Floats:
        """Return the three rates as rows of `node_count` columns, with zeros for nodes that are not hosts."""
        rates = np.zeros((3, node_count))
        rates[:, : len(self.compute_cost_per_s)] = self
        return rates

    def compute_route_cost_per_bit(self, s_per_bit: Floats, next_hops: Ints) -> Floats:
        """Return the energy cost per bit of routes, including relays. All arrays are by node and target."""
        nodes, targets = np.arange(len(next_hops))[:, None], np.arange(next_hops.shape[1])
        _, send_rates, receive_rates = self.to_node_array(len(next_hops))
        successors = np.where(next_hops < 0, nodes, next_hops)  # the last node of a route is its own successor
        route_s_per_bit = np.where(next_hops < 0, 0, s_per_bit)
        hop_s_per_bit = route_s_per_bit - route_s_per_bit[successors, targets]
        cost_per_bit: Floats = hop_s_per_bit * (send_rates[nodes] + receive_rates[successors])
        while (successors != (next_successors := successors[successors, targets])).any():  # pointer doubling
            cost_per_bit, successors = cost_per_bit + cost_per_bit[successors, targets], next_successors
        return cost_per_bit


class Hardware:
    """The cost model of the hosts. A host's `delay_s` is added to each segment that it runs.

    `measured_s` maps model names to times by layer and host, with NaN where MACs / `macs_per_s` applies. The work of
    a measured layer is its time × `macs_per_s`, so that a compute budget still corresponds to a duration. Without
    `resident_weights`, each request has its own copy of the weights, as in the papers.

    `macs_per_s`, and `cycles_per_s` for generic tasks, are the speeds of one core at the configured frequency, which
    `speed_factors` multiply. The speeds of a node without `is_host` are positive placeholders.
    """

    def __init__(
        self,
        macs_per_s: object,
        delay_s: object = 0.0,
        measured_s: Mapping[str, Floats] | None = None,
        energy_cost_rates: EnergyCostRates | None = None,
        resident_weights: ResidentWeights | None = None,
        *,
        cycles_per_s: Floats | None = None,
        speed_factors: Floats | None = None,
        is_host: Bools | None = None,
    ) -> None:
        self.resident_weights = resident_weights
        self.measured_s, self.energy_cost_rates = measured_s or {}, energy_cost_rates
        self.macs_per_s = as_read_only_array(macs_per_s)
        self.delay_s = np.broadcast_to(as_read_only_array(delay_s), self.macs_per_s.shape)
        self.cycles_per_s = self.macs_per_s if cycles_per_s is None else cycles_per_s
        self.speed_factors = np.ones(len(self.macs_per_s)) if speed_factors is None else speed_factors
        self.is_host = np.ones(len(self.macs_per_s), np.bool_) if is_host is None else is_host
        self.work_per_cycle = self.macs_per_s / self.cycles_per_s
        self._min_work = np.where(self.is_host, 0.0, 1.0)  # so that no layer fits into a budget of 0
        self.get_layer_costs = lru_cache(maxsize=256)(self._compute_layer_costs)
        self.get_segments = lru_cache(maxsize=4096)(self._build_segments)
        self.graph_cache: dict[Any, Any] = {}  # the compiled plans, which the results of `replace_*` share
        self._plan_cache: dict[Any, Any] = {}
        self._plan_cache_network: object = None

    def get_plan_cache(self, network: object) -> dict[Any, Any]:
        """Return the evaluator's cache of request plans, which is valid for one `network` at a time."""
        if network is not self._plan_cache_network or len(self._plan_cache) > _MAX_CACHED_PLAN_COUNT:
            self._plan_cache, self._plan_cache_network = {}, network
        return self._plan_cache

    def select_hosts(self, hosts: Sequence[int] | Ints) -> Hardware:
        """Return the hardware of `hosts`, which may contain duplicates."""
        measured_s = {name: times_s[:, hosts] for name, times_s in self.measured_s.items()}
        rates = self.energy_cost_rates and EnergyCostRates(*as_read_only_array(self.energy_cost_rates)[:, hosts])
        weights = self.resident_weights and self.resident_weights._replace(
            load_s=self.resident_weights.load_s[:, hosts], loaded_shards={}
        )
        arrays = {name: getattr(self, name)[hosts] for name in _ARRAYS_BY_HOST}
        return Hardware(**arrays, measured_s=measured_s, energy_cost_rates=rates, resident_weights=weights)

    def replace_energy_cost_rates(self, rates: EnergyCostRates) -> Hardware:
        return self._replace(energy_cost_rates=rates)

    def replace_resident_weights(self, weights: ResidentWeights) -> Hardware:
        return self._replace(resident_weights=weights)

    def replace_speed_factors(self, speed_factors: Floats) -> Hardware:
        return self._replace(speed_factors=speed_factors)

    def _replace(self, **changes: Any) -> Hardware:
        names = (*_ARRAYS_BY_HOST, "measured_s", "energy_cost_rates", "resident_weights")
        hardware = Hardware(**{name: getattr(self, name) for name in names} | changes)
        hardware.graph_cache = self.graph_cache
        return hardware

    def _compute_layer_costs(self, model: ModelProfile) -> LayerCosts:
        work = np.array([[layer.macs] for layer in model.layers], np.float64)
        time_s = work / (self.cycles_per_s if model.is_task else self.macs_per_s)
        if model.is_task:
            work = np.ceil(work * self.work_per_cycle)
        elif model.name in self.measured_s:
            measured_s = self.measured_s[model.name][model.first_layer :]
            work = np.where(np.isnan(measured_s), work, np.round(measured_s * self.macs_per_s))
            time_s = np.where(np.isnan(measured_s), time_s, measured_s)
        time_s = as_read_only_array(time_s / self.speed_factors)
        work = as_read_only_array(np.maximum(work, self._min_work))
        cost_rates = self.energy_cost_rates
        cost = as_read_only_array(time_s * (1 + cost_rates.compute_cost_per_s)) if cost_rates else time_s
        weight_bytes = as_read_only_array([layer.memory_bytes for layer in model.layers])
        bits = as_read_only_array(model.cut_bits)
        if weights := self.resident_weights:
            load_s = weights.load_s[weights.get_layer_slice(model)]
            cost = as_read_only_array(cost + load_s)
            activation_bytes = as_read_only_array(np.ceil((bits[:-1] + bits[1:]) / 8))
        else:
            load_s, activation_bytes = np.broadcast_to(0.0, time_s.shape), np.broadcast_to(0.0, weight_bytes.shape)
        memory_bytes = as_read_only_array(weight_bytes + activation_bytes)
        return LayerCosts(memory_bytes, bits, work, cost, time_s, load_s, weight_bytes, activation_bytes)

    def _build_segments(self, model: ModelProfile, hosts: tuple[int, ...]) -> tuple[Segment, ...]:
        costs, cut_bits, segments, start = self.get_layer_costs(model), model.cut_bits, [], 0
        offset = self.resident_weights.get_layer_slice(model).start if self.resident_weights else None
        for host, host_run in groupby(hosts):
            layers, delay_s = slice(start, start + len(list(host_run))), self.delay_s.item(host)
            weight_bytes = int(sum(costs.weight_bytes[layers].tolist()))
            time_s = sum(costs.time_s[layers, host].tolist())
            segment = Segment(
                host=host,
                start=model.first_layer + start,
                stop=model.first_layer + layers.stop,
                input_bits=cut_bits[start],
                memory_bytes=weight_bytes if offset is None else int(max(costs.activation_bytes[layers].tolist())),
                resident_bytes=0 if offset is None else weight_bytes,
                resident_layers=slice(0, 0) if offset is None else slice(offset + start, offset + layers.stop),
                work=int(sum(costs.work[layers, host].tolist())),
                cost=delay_s + sum(costs.cost[layers, host].tolist()),
                time_s=time_s,
                delay_s=delay_s,
                load_s=sum(costs.load_s[layers, host].tolist()),
                nominal_time_s=time_s * self.speed_factors.item(host),
                is_task=model.is_task,
            )
            segments.append(segment)
            start = layers.stop
        return tuple(segments)
