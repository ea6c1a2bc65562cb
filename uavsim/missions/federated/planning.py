"""Exchange planning: solve the redistribution problem for a start time, and forecast the time that it saves."""

import math
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from uavsim.arrays import Floats, Ints
from uavsim.missions.federated.config import FederatedMissionConfig
from uavsim.missions.federated.fleet import FleetCapacity
from uavsim.missions.federated.forecast import SampleTransfer, estimate_round_time_s, schedule_transfers
from uavsim.missions.federated.sample_ownership import SampleOwnership
from uavsim.problems.redistribution import ExchangeDecision, RedistributionProblem, decide_exchange
from uavsim.problems.redistribution.decision import RedistributionSolver
from uavsim.scenario import TIME_EPSILON_S
from uavsim.world import LinkState, World

_RATE_SAMPLE_COUNT = 8  # the number of time points over which the link rates of a long exchange are averaged


def find_connected_uavs(links: LinkState, ground: int) -> Ints:
    """Return the UAVs with a route to and from the ground station. Only they take part in exchanges and rounds."""
    s_per_bit = links.all_s_per_bit
    return np.flatnonzero(np.isfinite(s_per_bit[:ground, ground] + s_per_bit[ground, :ground]))


@dataclass(frozen=True, eq=False)
class ExchangeEstimate:
    """A solver's plan for an exchange at `time_s`. The durations are forecasts under the scenario's medium."""

    time_s: float
    decision: ExchangeDecision
    transfers: list[SampleTransfer]  # in priority order
    decision_delay_s: float  # t_ot in equation 24
    exchange_s: float
    with_exchange_s: float  # from `time_s` to the end of the last round
    without_exchange_s: float
    should_exchange: bool

    @property
    def time_saved_s(self) -> float:
        return self.without_exchange_s - self.with_exchange_s if self.should_exchange else 0.0


@dataclass(frozen=True, eq=False)
class ExchangePlanner:
    """Plans exchanges. It uses future positions, but not future fading, failures or collected samples."""

    world: World
    config: FederatedMissionConfig
    fleet: FleetCapacity
    ownership: SampleOwnership
    solver: RedistributionSolver

    def scan_window(self, now_s: float, failed_uavs: frozenset[int]) -> list[ExchangeEstimate]:
        """Return an estimate for `now_s` and each later mobility step of the window at which a UAV is connected."""
        world, estimates = self.world, []
        steps = range(world.get_mobility_step(now_s) + 1, world.get_mobility_step(self.config.window_s[1]) + 1)
        for time_s in (now_s, *(step * world.scenario.mobility.step_s for step in steps)):
            links = world.foreseen_links(now_s, time_s, failed_uavs)
            if len(find_connected_uavs(links, world.ground_index)):
                estimates.append(self.estimate_exchange(now_s, time_s, links, self.config.rounds))
        return estimates

    def compute_sort_key(self, estimate: ExchangeEstimate) -> tuple[float, ...]:
        """Return an ascending sort key. The connected sample count and plan completeness take precedence over cost."""
        solution, evaluation, _ = estimate.decision
        connected_sample_count = int(evaluation.plan.sum())
        if self.config.moment == "earliest_finish":
            # Rank by time saved, not by forecast end time: the ground link rates at `time_s` change in later rounds.
            return -connected_sample_count, estimate.time_s - estimate.time_saved_s
        if not estimate.should_exchange:
            return -connected_sample_count, math.inf
        return -connected_sample_count, bool(solution.note), evaluation.transport_cost_s

    def estimate_exchange(self, now_s: float, time_s: float, links: LinkState, round_count: int) -> ExchangeEstimate:
        """Plan an exchange at `time_s`. If it is longer than a link step, replan it with time-averaged link rates."""
        world = self.world
        initial_estimate = self._estimate_at_rates(time_s, links, round_count, links.all_s_per_bit, links.rate_bps)
        if not world.is_time_varying or initial_estimate.exchange_s <= world.link_step_s:
            return initial_estimate
        end_s = min(time_s + initial_estimate.exchange_s, world.scenario.horizon_s)
        route_rate_bps, link_rate_bps = np.zeros((2, *links.rate_bps.shape))
        with np.errstate(divide="ignore"):
            for future_s in np.linspace(time_s, end_s, _RATE_SAMPLE_COUNT).tolist():
                future_links = world.foreseen_links(now_s, future_s, links.failed_uavs) if future_s > time_s else links
                route_rate_bps += 1 / future_links.all_s_per_bit / _RATE_SAMPLE_COUNT
                link_rate_bps += future_links.rate_bps / _RATE_SAMPLE_COUNT
            route_s_per_bit = np.where(np.isfinite(links.all_s_per_bit), 1 / route_rate_bps, np.inf)
        refined_estimate = self._estimate_at_rates(time_s, links, round_count, route_s_per_bit, link_rate_bps)
        solve_s = initial_estimate.decision.solve_s + refined_estimate.decision.solve_s
        return replace(refined_estimate, decision=refined_estimate.decision._replace(solve_s=solve_s))

    def _estimate_at_rates(
        self, time_s: float, links: LinkState, round_count: int, route_s_per_bit: Floats, link_rate_bps: Floats
    ) -> ExchangeEstimate:
        """Plan on the routes of `links`. The solver receives `route_s_per_bit`; the forecast uses `link_rate_bps`."""
        config, ground = self.config, self.world.ground_index
        uavs = find_connected_uavs(links, ground)
        download_s = config.model_bits * links.all_s_per_bit[ground, uavs]
        upload_s = config.model_bits * links.all_s_per_bit[uavs, ground]
        aggregation_s = self.fleet.compute_aggregation_time_s(len(uavs))
        problem = RedistributionProblem.from_arrays(
            round_count,
            self.ownership.sample_counts[uavs],
            self.fleet.compute_s_per_sample[uavs],
            download_s + upload_s + aggregation_s,
            config.sample_bits * route_s_per_bit[np.ix_(uavs, uavs)],
            self.ownership.free_sample_capacity[uavs],
        )
        # Under CSMA, UAVs that all hear each other share one channel. If some do not, both models are tried.
        is_csma = self.world.scenario.radio.medium == "csma"
        is_clique = np.count_nonzero(links.rate_bps[np.ix_(uavs, uavs)]) == len(uavs) * (len(uavs) - 1)
        problems = [replace(problem, shares_channel=is_csma)]
        if is_csma and not is_clique:
            problems.append(problem)
        estimates = [self._forecast_solution(time_s, links, link_rate_bps, uavs, problem) for problem in problems]
        solve_s = sum(estimate.decision.solve_s for estimate in estimates)
        best_estimate = min(estimates, key=attrgetter("with_exchange_s"))
        return replace(best_estimate, decision=best_estimate.decision._replace(solve_s=solve_s))

    def _forecast_solution(
        self, time_s: float, links: LinkState, link_rate_bps: Floats, uavs: Ints, problem: RedistributionProblem
    ) -> ExchangeEstimate:
        """Solve `problem`, whose UAVs are `uavs`, and forecast the exchange and the rounds."""
        config, scenario = self.config, self.world.scenario
        decision = decide_exchange(self.solver, problem)
        aggregation_s = self.fleet.compute_aggregation_time_s(len(uavs))
        transfers = _list_transfers(uavs, decision.evaluation.plan, config.sample_bits)
        schedule = schedule_transfers(scenario, links, link_rate_bps, transfers)
        cutoff_s, final_counts = config.exchange_cutoff_s or math.inf, self.ownership.sample_counts.copy()
        for (source, target, _, sample_count), end_s in schedule.items():
            if end_s <= cutoff_s + TIME_EPSILON_S:
                final_counts[[source, target]] += -sample_count, sample_count

        def estimate_training_time_s(sample_counts: Ints) -> float:
            compute_s = problem.compute_s_per_sample * sample_counts
            round_s = estimate_round_time_s(scenario, links, uavs, config.model_bits, compute_s)
            return problem.rounds * (round_s + aggregation_s)

        delay_s = decision.solve_s if config.solve_time_s == "measured" else config.solve_time_s
        exchange_s = min(max(schedule.values(), default=0.0), cutoff_s)
        with_exchange_s = estimate_training_time_s(final_counts[uavs]) + (delay_s + exchange_s if transfers else 0.0)
        without_exchange_s = estimate_training_time_s(problem.samples)
        saves_time = with_exchange_s < without_exchange_s - TIME_EPSILON_S
        should_exchange = bool(transfers) and (saves_time or not config.only_if_it_pays)
        return ExchangeEstimate(
            time_s, decision, list(schedule), delay_s, exchange_s, with_exchange_s, without_exchange_s, should_exchange
        )


def _list_transfers(uavs: Ints, plan: Ints, sample_bits: int) -> list[SampleTransfer]:
    """Return a transfer for each nonzero off-diagonal entry of `plan`, whose rows and columns are `uavs`."""
    rows, columns = np.nonzero(plan - np.diag(plan.diagonal()))
    entries = np.column_stack([uavs[rows], uavs[columns], plan[rows, columns]]).tolist()
    return [SampleTransfer(source, target, count * sample_bits, count) for source, target, count in entries]
