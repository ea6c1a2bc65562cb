"""Allocation of the planner's arrays, and the conversion of a problem to them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from uavsim.engine.kernel.forecasts import SUBMISSION
from uavsim.engine.kernel.state import STEP, Records
from uavsim.engine.scratch import MAX_SUBMISSION_COUNT, compute_max_step_count
from uavsim.models import ModelProfile
from uavsim.problems import Floats, Ints, LayerCosts, PlacementProblem, Request
from uavsim.problems.placement.situation import StreamRules

from ..common.packed import pack_problem
from ..common.paths import allocate_labels
from .state import CONTEXT, GROUP, HOST, OFFER, PLAN, TOTALS, Tables, Workspace


def allocate_workspace(node_count: int, offer_count: int, layer_count: int) -> Workspace:
    return Workspace(
        context=np.zeros(1, CONTEXT),
        totals=np.zeros(2, TOTALS),
        use_counts=np.zeros(node_count),
        node_backlog_s=np.zeros((2, node_count)),
        request_ids=np.zeros(offer_count, np.int64),
        group_indices=np.zeros(offer_count, np.int64),
        task_sizes=np.zeros((offer_count, 3)),
        offers=np.zeros(offer_count, OFFER),
        seeds=np.zeros((offer_count, layer_count), np.int64),
        plans=np.zeros(offer_count + 2, PLAN),
        paths=np.zeros((offer_count + 2, layer_count), np.int64),
        submissions=np.zeros(MAX_SUBMISSION_COUNT, SUBMISSION),
        steps=np.zeros((MAX_SUBMISSION_COUNT, compute_max_step_count(layer_count)), STEP),
        tags=np.zeros(1, np.int64),
    )


def create_group(
    problem: PlacementProblem, request: Request, rules: StreamRules, offsets: Mapping[str, int]
) -> Records:
    """Return a GROUP record, as an array, for the requests like `request`, which have not been seen before."""
    group = np.zeros(1, GROUP)
    group["destination"], group["last_arrival_s"] = problem.get_destination(request), math.inf
    group["last_on_time_s"], group["is_task"] = -math.inf, request.model.is_task
    group["mean_cycles"] = request.model.template.macs if request.model.template else 0
    group["layer_offset"] = offsets.get(request.model.name, 0) + request.model.first_layer
    group["deadline_s"], group["frame_key"], group["cancels_late_requests"] = rules
    return group


@lru_cache(maxsize=8)
def _stack_times_s(costs_by_model: tuple[LayerCosts, ...]) -> Floats:
    """Return the cumulative compute and load times, by model, cut and host."""
    cut_count = max(len(costs.bits) for costs in costs_by_model)
    times_s = np.zeros((2, len(costs_by_model), cut_count, costs_by_model[0].time_s.shape[1]))
    for model, costs in enumerate(costs_by_model):
        times_s[:, model, 1 : len(costs.bits)] = np.cumsum([costs.time_s, costs.load_s], axis=1)
    return times_s


@lru_cache(maxsize=8)
def _copy_model(model: ModelProfile) -> ModelProfile:
    return replace(model)


def build_tables(problem: PlacementProblem, requests: Sequence[Request], groups: Records, hosts: Ints) -> Tables:
    """Return the tables of `groups`, whose requests are `requests`, on the sorted `hosts`."""
    if len(drawn_groups := groups["mean_cycles"].nonzero()[0]):
        task = requests[drawn_groups[0]]
        requests = [*requests, task._replace(model=_copy_model(task.model))]  # the model that `sizes` overwrites
    packed, hardware = pack_problem(replace(problem, requests=tuple(requests)), hosts), problem.hardware
    models = dict.fromkeys(request.model for request in requests)
    time_s, load_s = _stack_times_s(tuple(map(problem.costs, models))).take(hosts, axis=-1)
    link_s_per_bit, result_s_per_bit = packed.link_cost, packed.result_cost
    if hardware.energy_cost_rates:
        destinations = list(dict.fromkeys(map(problem.get_destination, requests)))
        link_s_per_bit = np.ascontiguousarray(problem.compute_link_times_s(hosts))
        result_s_per_bit = problem.network.get_s_per_bit_toward(destinations)[hosts].T.copy()
    return Tables(
        packed=packed._replace(bits=packed.bits.copy(), segment_cost=packed.segment_cost.copy()),
        labels=allocate_labels(packed),
        bits=packed.bits,
        delay_s=packed.segment_cost,
        work_per_s=(hardware.macs_per_s * hardware.speed_factors * hardware.is_host)[hosts],
        work_per_cycle=hardware.work_per_cycle[hosts],
        time_s=time_s,
        load_s=load_s,
        link_s_per_bit=link_s_per_bit,
        result_s_per_bit=result_s_per_bit,
        whole_s=np.empty((len(groups), len(hosts))),
        optimal_paths=np.empty((len(groups), packed.bits.shape[1] - 1), np.int64),
        multipliers=np.zeros_like(packed.capacity),
        groups=groups,
        hosts=np.zeros(len(hosts), HOST),
    )
