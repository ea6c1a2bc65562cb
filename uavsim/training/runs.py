"""Random variants of a scenario, for policies that train in the running simulation."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from uavsim.arrays import Floats
from uavsim.errors import InputError, add_error_context, combine_errors
from uavsim.io.documents import validate_document
from uavsim.missions.inference.config import InferenceScenario
from uavsim.missions.inference.hosts import HostResources
from uavsim.models import ModelProfile
from uavsim.problems import Controller, load_solver
from uavsim.problems.placement.decision import Solver
from uavsim.scenario import ScenarioSource, limits, load_scenario
from uavsim.scenario.config_model import ConfigModel, PositiveNumber, define_key
from uavsim.scenario.missions import prepare_mission
lazy from uavsim.engine.simulation import Simulation

MAX_VARIANT_COUNT = 1000
MIN_TRAINING_SEED = 2**32  # smaller seeds remain for evaluations


class ScenarioDistribution(ConfigModel):
    """A `[[runs]]` entry of a recipe."""

    weight: PositiveNumber = define_key(1.0, doc="Sampling weight, relative to the other entries")
    vary: dict[str, Annotated[tuple[Any, ...], Field(min_length=1)]] = define_key(
        {}, doc="Scenario keys, each with a list of values to sample from"
    )

    def check_consistency(self) -> None:
        variant_count = math.prod(map(len, self.vary.values()))
        limits.check_limit(MAX_VARIANT_COUNT, variant_count, "combinations", "vary", "List fewer values.")

    def load_variants(self, source: ScenarioSource) -> Iterator[InferenceScenario]:
        """Yield `source` with each combination of the values in `vary`."""
        for items in product(*([(key, value) for value in self.vary[key]] for key in sorted(self.vary))):
            try:
                scenario = load_scenario(source, dict(items))
            except InputError as error:  # the errors are in the recipe, not in the scenario file
                raise combine_errors(InputError(item.reason, item.key) for item in error.list_errors()) from None
            if not isinstance(scenario, InferenceScenario):
                raise InputError(f"has a [{scenario.mission}] table, and policies require an inference scenario.")
            yield scenario


def build_weighted_variants[DistributionT: ScenarioDistribution, VariantT](
    key: str,
    config_class: type[DistributionT],
    scenario: ScenarioSource,
    configs: Sequence[Mapping[str, Any] | DistributionT],
    build_variants: Callable[[DistributionT], list[VariantT]],
) -> tuple[list[VariantT], list[float]]:
    """Return the variants of a recipe's entries under `key`, and their weights. They share their entry's weight."""
    all_variants: list[VariantT] = []
    weights: list[float] = []
    load_scenario(scenario)  # reports errors under the name of its file
    for index, config in enumerate(configs or [config_class()]):
        with add_error_context(f"{key}.{index}"):
            distribution = validate_document(config_class, config)
        with add_error_context(f"{key}.{index}.vary" if distribution.vary else "scenario"):
            variants = build_variants(distribution)
        all_variants += variants
        weights += [distribution.weight / len(variants)] * len(variants)
    return all_variants, weights


class Runs:
    """Samples variants of `scenario`. Each of `distributions` has the keys of a recipe's `[[runs]]` entry."""

    def __init__(self, scenario: ScenarioSource, *distributions: Mapping[str, Any] | ScenarioDistribution) -> None:
        self.scenarios, weights = build_weighted_variants(
            "runs", ScenarioDistribution, scenario, distributions, lambda item: list(item.load_variants(scenario))
        )
        self._probabilities = np.array(weights) / sum(weights)

    @cached_property
    def _hosts(self) -> list[HostResources]:
        return [HostResources.from_scenario(scenario) for scenario in self.scenarios]

    @cached_property
    def host_counts(self) -> set[int]:
        """The numbers of hosts in the variants."""
        return {len(hosts.compute_budget) for hosts in self._hosts}

    @cached_property
    def models(self) -> list[ModelProfile]:
        """The models that the variants request."""
        return [model for hosts in self._hosts for model in hosts.stream_models]

    def sample_scenario(self, rng: np.random.Generator) -> InferenceScenario:
        """Return a variant with a new seed."""
        scenario = self.scenarios[rng.choice(len(self.scenarios), p=self._probabilities)]
        return scenario.model_copy(update={"seed": int(rng.integers(MIN_TRAINING_SEED, 2**63))})

    def start_simulation(self, scenario: InferenceScenario, controller: str | Controller) -> Simulation:
        """Return the simulation of `scenario` under `controller`, at time 0."""
        return Simulation(scenario, controller=controller)

    def simulate_requests(self, scenario: InferenceScenario, solver: Solver) -> tuple[Floats, Floats, Floats]:
        """Run `scenario`. Return by request its arrival time, relative deadline and latency (NaN if undelivered)."""
        mission = prepare_mission(scenario)
        mission.solver_spec = load_solver(solver)
        Simulation(mission).advance(math.inf)
        records = mission.current_run.dispatcher.records
        return records.arrivals.times_s, records.deadlines_s - records.arrivals.times_s, records.rows["latency_s"]
