"""Placement decisions: when the solver is called, and how its solution is applied."""

from collections.abc import Callable

import numpy as np

from uavsim.arrays import Ints
from uavsim.engine.kernel.state import COMPUTE, DELAY, LOAD, SEND, WAIT
from uavsim.engine.scheduler import EventPriority
from uavsim.errors import SolverError
from uavsim.missions.inference.arrival_batches import ArrivalBatcher
from uavsim.missions.inference.backlog import OfferedGroup, PastDecision, RequestBacklog
from uavsim.missions.inference.decision_cache import DecisionCache
from uavsim.missions.inference.decision_log import DecisionLog
from uavsim.missions.inference.dispatcher import RequestDispatcher
from uavsim.missions.inference.load import RunningSwarmLoad
from uavsim.missions.inference.offers import OfferPolicy, merge_groups
from uavsim.missions.inference.problem_builder import RequestMetadata, SituationSnapshot, build_placement_problem
from uavsim.missions.inference.records import Reason, RequestStatus
from uavsim.missions.inference.recovery.controller import RecoveryController
from uavsim.problems import PlacementDecision, PlacementProblem, Request, decide_placement
from uavsim.problems.placement.decision import Solver
from uavsim.problems.placement.problem import DEFERRED
from uavsim.problems.registry import SolverSpec
from uavsim.scenario import TIME_EPSILON_S


class PlacementController:
    def __init__(self, dispatcher: RequestDispatcher, load: RunningSwarmLoad, solver: Solver, spec: SolverSpec) -> None:
        self._dispatcher, self._engine, self._records = dispatcher, dispatcher.engine, dispatcher.records
        self._load, self._solver, self._spec, self._config = load, solver, spec, dispatcher.scenario.placement
        self._scheduler, self._offers = dispatcher.engine.scheduler, OfferPolicy(spec, load, solver)
        self._is_reactive = self._config.decide == "arrival"
        self.recovery = RecoveryController(
            dispatcher, lambda: self.schedule_decision(self._is_reactive), self._build_single_request_problem
        )
        is_cached = spec.is_prescribed and DecisionCache.is_applicable(dispatcher)
        self._decision_cache = DecisionCache(dispatcher) if is_cached else None
        self._is_scheduled = self._includes_new_requests = False
        self._watched_steps: tuple[int, ...] = ()
        self.is_retry_needed: Callable[[], bool] | None = None  # whether a step's end can change the solver's answer
        self.log, self._logged_s = DecisionLog(), 0.0
        cache, delay_s = self._decision_cache, self._get_delay_s(solve_s=0.0)
        self._batcher = ArrivalBatcher(dispatcher, cache, self.log, delay_s) if cache else None
        if self._is_reactive:
            self._engine.on_link_change.append(self._retry_waiting_requests)
            dispatcher.on_release.append(self._retry_waiting_requests)

    def schedule_decision(self, include_new_requests: bool = True) -> None:
        """Schedule a decision after the other events at the current time. It always includes the resumed requests."""
        self._includes_new_requests |= include_new_requests
        if not self._is_scheduled:
            self._is_scheduled = True
            self._scheduler.schedule(self._scheduler.now_s, EventPriority.DECISION + 1, self._run_decision)

    def decide_on_arrival(self, arrival_s: float) -> None:
        """Decide at once, in place of any scheduled decision. The caller's timer must have a decision's priority."""
        self._is_scheduled = self._includes_new_requests = True
        self._run_decision(arrival_s)
        dispatcher = self._dispatcher
        is_waiting = dispatcher.new_backlog.groups or dispatcher.resumed_backlog.groups
        if self._batcher and not (is_waiting or self.recovery.detected_failures):
            self._batcher.schedule_arrivals()

    def begin_epoch(self) -> None:
        self.recovery.interrupt_unroutable_requests()
        dispatcher = self._dispatcher
        # With offloading, requests are admitted before this call, and not by the decision.
        if (
            dispatcher.new_backlog.groups
            or dispatcher.resumed_backlog.groups
            or not dispatcher.admission.offload_request
        ):
            self._offers.is_epoch = True
            self.schedule_decision()

    def start_request(self, request: Request, request_id: int, hosts: list[int]) -> bool:
        """Start a new request at once with one of `hosts` for each layer. Return False if they lack a resource."""
        decision = decide_placement(lambda _: [hosts], self._build_single_request_problem(request), {})
        self._start_placed_requests([request_id], [request], decision, self._scheduler.now_s, is_delayed=False)
        return not decision.evaluation.unplaced

    def _build_single_request_problem(self, request: Request) -> PlacementProblem:
        now_s, load, failed_uavs = self._scheduler.now_s, self._load, self.recovery.detected_failures
        return build_placement_problem(self._engine.world, load.hosts, now_s, [request], None, load, failed_uavs)

    def _retry_waiting_requests(self, _: object = None) -> None:
        if self._watched_steps:
            self.schedule_decision()

    def _handle_step_end(self, _: object = None) -> None:
        if not self.is_retry_needed or self.is_retry_needed():
            self._retry_waiting_requests()

    def _run_decision(self, arrival_s: float | None) -> None:
        if not self._is_scheduled:
            return
        dispatcher, detected_failures, now_s = self._dispatcher, self.recovery.detected_failures, self._scheduler.now_s
        self._logged_s = now_s if arrival_s is None else arrival_s  # as in a batch; they differ by rounding error
        dispatcher.process_pending_events(now_s + TIME_EPSILON_S)
        resumed_backlog, new_backlog = dispatcher.resumed_backlog, dispatcher.new_backlog
        new_backlogs = [new_backlog] if self._includes_new_requests else []
        self._is_scheduled = self._includes_new_requests = False
        if self._config.sees_failures or not detected_failures:
            is_deferred = self._place_requests([resumed_backlog, *new_backlogs], detected_failures, now_s)
        else:
            is_deferred = self._place_requests([resumed_backlog], detected_failures, now_s)
            is_deferred |= self._place_requests(new_backlogs, frozenset(), now_s)
        self._offers.is_epoch = False
        if new_backlogs:
            self._offers.first_new_id = dispatcher.admission.admitted_count
        if self._is_reactive and (new_backlog.groups or resumed_backlog.groups):
            self._watch_for_capacity(is_deferred)
        elif self._watched_steps:
            self._watch_steps(())

    def _watch_for_capacity(self, is_deferred: bool) -> None:
        """Decide again after each step whose end may let the solver place a waiting request."""
        if not self._dispatcher.admission.newest_streams:
            self._watch_steps((COMPUTE, SEND) if is_deferred else (COMPUTE,))
            return
        # A frame releases its reservations when it is superseded: after any step of a newer one, or at its placement.
        self._watch_steps((COMPUTE, SEND, WAIT, DELAY, LOAD))
        if self._dispatcher.record_finished_jobs():
            self.schedule_decision()

    def _watch_steps(self, step_kinds: tuple[int, ...]) -> None:
        if step_kinds != self._watched_steps:
            self._watched_steps = step_kinds
            self._scheduler.watch_steps(step_kinds, self._handle_step_end if step_kinds else None)

    def _place_requests(self, backlogs: list[RequestBacklog], failed_uavs: frozenset[int], now_s: float) -> bool:
        """Call the solver until the offers are exhausted. Return whether its last call deferred a request."""
        offers, world, records, cache = self._offers, self._engine.world, self._records, self._decision_cache
        while groups := offers.pop_groups(backlogs):
            request_ids, requests = merge_groups(groups)
            if cache and len(requests) == 1 and (cached_decision := cache.find_decision(requests[0], failed_uavs)):
                self._log_decision(cached_decision)
                self._start_placed_requests(request_ids, requests, cached_decision, now_s)
                break
            metadata = RequestMetadata(request_ids, records.arrivals.times_s.item, records.get_deadline_s)
            problem = build_placement_problem(
                world, self._load.hosts, now_s, requests, metadata, self._load, failed_uavs
            )
            violations: dict[int, str] | None = {} if self._config.on_infeasible == "fail" else None
            decision = self._call_solver(problem, violations, now_s)
            plans = decision.evaluation.plans
            if cache:
                cache.store_decision(problem, decision, failed_uavs)
            if offers.takes_in_order and not offers.is_prefix_sufficient(groups, request_ids, plans):
                for backlog, key, group_ids in groups:
                    backlog.restore_requests(key, group_ids)
                continue
            self._log_decision(decision)
            past_decision = PastDecision(now_s, problem, plans)
            max_placed_count = self._restore_unplaced(groups, request_ids, past_decision, violations)
            self._start_placed_requests(request_ids, requests, decision, now_s)
            if not (max_placed_count and offers.needs_another_offer(max_placed_count)):
                return DEFERRED in problem.unplaced_reasons.values()
        return False

    def _call_solver(
        self, problem: PlacementProblem, violations: dict[int, str] | None, now_s: float
    ) -> PlacementDecision:
        try:
            decision = decide_placement(self._solver, problem, violations)
        except SolverError as error:
            raise SolverError(f"solver {self._spec.name}, at {now_s:g} s: {error}.") from None
        assert isinstance(problem.situation, SituationSnapshot)
        problem.situation.close()
        return decision

    def _get_delay_s(self, solve_s: float) -> float:
        return solve_s if self._config.delay_s == "measured" else self._config.delay_s

    def _log_decision(self, decision: PlacementDecision) -> None:
        self._load.reported_outcome_count = self._records.finished_count
        self.log.append_decision(decision, self._logged_s)

    def _restore_unplaced(
        self,
        groups: list[OfferedGroup],
        request_ids: list[int],
        decision: PastDecision,
        violations: dict[int, str] | None,
    ) -> int:
        """Requeue the unplaced requests, or fail those in `violations`. Return the most placed of a truncated group."""
        unplaced_ids: set[int] = set()
        if None in decision.plans:
            unplaced_ids = {
                request_id for request_id, plan in zip(request_ids, decision.plans, strict=True) if not plan
            }
            for index, reason in (violations or {}).items():
                unplaced_ids.remove(request_ids[index])
                self._dispatcher.mark_undelivered(request_ids[index], RequestStatus.FAILED, Reason[reason.upper()])
        max_placed_count = 0
        for backlog, key, group_ids in groups:
            remaining_ids = list(filter(unplaced_ids.__contains__, group_ids)) if unplaced_ids else []
            if key in backlog.groups:
                max_placed_count = max(max_placed_count, len(group_ids) - len(remaining_ids))
            if remaining_ids:
                backlog.restore_requests(key, remaining_ids)
                backlog.last_decision = decision
        return max_placed_count

    def _start_placed_requests(
        self,
        request_ids: list[int],
        requests: list[Request],
        decision: PlacementDecision,
        now_s: float,
        *,
        is_delayed: bool = True,
    ) -> None:
        """Start each run of equal requests with one plan. Those on failed UAVs end after all are reserved."""
        delay_s = self._get_delay_s(decision.solve_s) * is_delayed
        dispatcher, failed_uavs, plans = self._dispatcher, self._engine.failed_uavs, decision.evaluation.plans
        start, interrupted_runs = 0, []
        for stop, placement in enumerate(plans, 1):
            if stop < len(plans) and plans[stop] is placement:  # only equal requests share a plan
                continue
            request, run_ids, start = requests[start], request_ids[start:stop], stop
            if placement and (graph := placement.graph):
                tags = self._record_placement(run_ids, graph.hosts, placement.latency_s, now_s)
                dispatcher.answers.record_plan(tags, request.model.first_layer, graph)
                dispatcher.submit_graphs(request, graph, run_ids, delay_s)
                if failed_uavs:
                    self.recovery.interrupt_graphs(run_ids, delay_s)
            elif placement:
                plan = dispatcher.get_execution_plan(request, placement.segments, delay_s)
                tags = self._record_placement(run_ids, plan.host_indices, placement.latency_s, now_s)
                if dispatcher.recovery_states:
                    dispatcher.answers.record_plan(tags, request.model.first_layer, None)
                if not failed_uavs or failed_uavs.isdisjoint(plan.host_indices):
                    dispatcher.submit_requests(plan, tags)
                else:
                    dispatcher.host_state.reserve_segments(request.model, plan.segments, len(run_ids))
                    interrupted_runs.append((plan, run_ids))
        for plan, run_ids in interrupted_runs:
            self.recovery.interrupt_placement(plan, run_ids, delay_s)
        if dispatcher.on_reserve and decision.evaluation.unplaced < len(plans):
            dispatcher.notify_reservation()

    def _record_placement(self, request_ids: list[int], hosts: tuple[int, ...], planned_s: float, now_s: float) -> Ints:
        """Record a first placement or a restart of each of `request_ids`, and return them as an array."""
        dispatcher, states = self._dispatcher, self._dispatcher.recovery_states
        tags = new_ids = np.array(request_ids, np.int64)
        if states:
            new_ids = tags[[request_id not in states for request_id in request_ids]]
            for state in filter(None, map(states.get, request_ids)):
                self.recovery.record_restart(state, hosts)
        self._records.record_first_placement(new_ids, hosts, planned_s, now_s)
        if dispatcher.has_cancellation:
            self.recovery.schedule_cancellations(new_ids.tolist())
        return tags
