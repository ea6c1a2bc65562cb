"""Random placement problems sampled from scenarios, for training and evaluating policies."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any

import numpy as np

from uavsim.arrays import Bools, Floats, Ints, as_read_only_array
from uavsim.errors import InputError
from uavsim.missions.inference.config import InferenceScenario
from uavsim.missions.inference.formation import apply_optimal_formation
from uavsim.missions.inference.hosts import HostResources
from uavsim.missions.inference.problem_builder import FreeCapacity, SwarmLoad, build_placement_problem
from uavsim.models import ModelProfile
from uavsim.problems import Hardware, PlacementProblem, Request
from uavsim.scenario import ScenarioSource, limits
from uavsim.scenario.config_model import SCALAR_AS_PAIR, Count, PositiveCount, Probability, define_key
from uavsim.training.runs import ScenarioDistribution, build_weighted_variants
from uavsim.world import World

MAX_REQUEST_COUNT = 10_000
_slice_model = lru_cache(maxsize=1024)(ModelProfile.slice_layers)  # the cost caches are keyed by model identity


class ProblemDistribution(ScenarioDistribution):
    """A `[[problems]]` entry of a recipe."""

    requests: Annotated[tuple[PositiveCount, PositiveCount], SCALAR_AS_PAIR] | None = define_key(
        None, doc="Request count, or [min, max]. Default: the mean number of arrivals per epoch"
    )
    failed: Annotated[tuple[Count, Count], SCALAR_AS_PAIR] = define_key(
        (0, 2), doc="Number of failed UAVs, or [min, max]. Sources never fail", source="DRL-RLD"
    )
    busy: Probability = define_key(0.0, doc="Probability that a random part of a host's memory and budget is in use")
    resumed: Probability = define_key(0.0, doc="Probability that a request resumes at a random layer and live UAV")

    def check_consistency(self) -> None:
        for key, (minimum, maximum) in (("requests", self.requests or (1, 1)), ("failed", self.failed)):
            if minimum > maximum:
                raise InputError(f"must be [min, max], not [{minimum}, {maximum}]. Swap the two values.", key)
        limits.check_limit(MAX_REQUEST_COUNT, max(self.requests or [1]), "requests", "requests", "Reduce it.")
        super().check_consistency()


class _DistributionVariant:
    """A problem distribution with one value, set in `scenario`, for each of its `vary` keys."""

    def __init__(self, scenario: InferenceScenario, distribution: ProblemDistribution) -> None:
        self.hosts = HostResources.from_scenario(scenario)
        if scenario.mobility.formation == "optimal":
            scenario, _ = apply_optimal_formation(scenario, self.hosts)
        self.scenario, self._distribution = scenario, distribution
        self.stream_models = self.hosts.stream_models
        self._streams = scenario.list_streams()
        arrivals_per_epoch = [
            stream.count
            if stream.arrivals == "per_epoch"
            else (stream.rate_per_s or len(stream.times_s or ()) / scenario.duration_s) * scenario.epoch_s
            for stream, *_ in self._streams
        ]
        self._stream_weights = np.array(arrivals_per_epoch, dtype=np.float64)
        if not self._stream_weights.sum():
            reason = "has an expected arrival count of 0. Add a [[requests]] table to the scenario."
            raise InputError(reason, "requests")
        default_count = min(MAX_REQUEST_COUNT, max(1, round(self._stream_weights.sum())))
        self.request_range = distribution.requests or (default_count, default_count)

    def sample_problem(self, rng: np.random.Generator) -> PlacementProblem:
        world = World(self.scenario.model_copy(update={"seed": int(rng.integers(2**63))}))
        distribution, time_s = self._distribution, rng.uniform(0, self.scenario.duration_s)
        failed_uavs = world.get_failed_uavs(time_s)
        requests = self._sample_requests(world, time_s, failed_uavs, rng)
        excluded_uavs = failed_uavs | {request.source for request in requests}
        candidates = [uav for uav in rng.permutation(world.ground_index).tolist() if uav not in excluded_uavs]
        failed_uavs |= frozenset(candidates[: rng.integers(*distribution.failed, endpoint=True)])
        if distribution.resumed and (live_uavs := sorted(set(range(world.ground_index)) - failed_uavs)):
            for index in np.flatnonzero(rng.random(len(requests)) < distribution.resumed):
                model = requests[index].model
                suffix_model = _slice_model(model, int(rng.integers(len(model.layers))))
                requests[index] = requests[index]._replace(model=suffix_model, source=int(rng.choice(live_uavs)))
        load = _RandomLoad(world, self.hosts, distribution.busy, rng)
        return build_placement_problem(world, self.hosts, time_s, requests, load=load, failed_uavs=failed_uavs)

    def _sample_requests(
        self, world: World, time_s: float, failed_uavs: frozenset[int], rng: np.random.Generator
    ) -> list[Request]:
        request_count = int(rng.integers(*self.request_range, endpoint=True))
        cells = rng.integers(max(1, len(self.scenario.area.hot_cells)), size=request_count).tolist()
        requests = []
        for stream, cell in zip(_sample_indices(self._stream_weights, rng, request_count).tolist(), cells, strict=True):
            source = self._streams[stream].source
            uav = world.find_nearest_uav(cell, time_s, failed_uavs, None) if source == "hot_cells" else source
            uav = uav or 0  # `uav` is None if all UAVs have failed
            requests.append(Request(self.stream_models[stream], uav, self._streams[stream].get_destination(uav)))
        return requests


class _RandomLoad(SwarmLoad):
    def __init__(self, world: World, hosts: HostResources, busy_probability: float, rng: np.random.Generator) -> None:
        super().__init__(world, hosts)
        host_count = len(hosts.compute_budget)
        self._free_fractions = np.where(rng.random(host_count) < busy_probability, 1 - rng.random((2, host_count)), 1)
        self._is_reserved: Bools | None = None
        self._hardware = hosts.hardware
        if busy_probability and (weights := hosts.hardware.resident_weights):
            # The used memory of each host holds consecutive resident layers, starting at a random layer.
            cumulative_bytes = weights.size_bytes.cumsum()
            start_bytes = rng.choice(cumulative_bytes - weights.size_bytes, (host_count, 1))
            stop_bytes = start_bytes + ((1 - self._free_fractions[0]) * hosts.memory_bytes)[:, None]
            self._is_reserved = (start_bytes < cumulative_bytes) & (cumulative_bytes <= stop_bytes)
            load_s = as_read_only_array(np.where(self._is_reserved.T, 0.0, weights.load_s))
            self._hardware = hosts.hardware.replace_resident_weights(weights._replace(load_s=load_s))

    def get_hardware(self) -> Hardware:
        return self._hardware

    def get_free_capacity(self) -> FreeCapacity:
        memory_bytes, budget = np.round(self._free_fractions * super().get_free_capacity()[:2])
        return FreeCapacity(memory_bytes, budget, self._is_reserved)


def _sample_indices(weights: Floats, rng: np.random.Generator, sample_count: int) -> Ints:
    """Sample indices in proportion to `weights`, like `rng.choice` but without its slow argument validation."""
    cumulative_weights = weights.cumsum()
    indices: Ints = cumulative_weights.searchsorted(rng.random(sample_count) * cumulative_weights[-1], side="right")
    return indices


class Problems:
    """Samples the problems that runs of `scenario` would build, each with a new seed and at a random time.

    Each of `distributions` is a dictionary with the keys of a recipe's `[[problems]]` entry.
    """

    def __init__(self, scenario: ScenarioSource, *distributions: Mapping[str, Any] | ProblemDistribution) -> None:
        def build_variants(distribution: ProblemDistribution) -> list[_DistributionVariant]:
            variants = [_DistributionVariant(item, distribution) for item in distribution.load_variants(scenario)]
            variants[0].sample_problem(np.random.default_rng(0))  # validates the scenario's input files
            return variants

        self._variants, weights = build_weighted_variants(
            "problems", ProblemDistribution, scenario, distributions, build_variants
        )
        self._weights = np.array(weights)
        # The RL environments derive the shapes of their observation and action spaces from these attributes.
        self.host_counts = {len(variant.hosts.compute_budget) for variant in self._variants}
        models = (model for variant in self._variants for model in variant.stream_models)
        self.models = list({(model.input_bits, model.layers): model for model in models}.values())
        self.max_request_count = max(variant.request_range[1] for variant in self._variants)
        self.grids = {(*variant.scenario.area.size_m, *variant.scenario.area.cells) for variant in self._variants}

    def sample_problem(self, rng: np.random.Generator) -> PlacementProblem:
        """Return a problem of a variant that is selected by weight."""
        return self._variants[_sample_indices(self._weights, rng, 1).item()].sample_problem(rng)
