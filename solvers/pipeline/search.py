"""Restarts of the annealing from different initial layouts, with more work for those that do best."""

import math
from itertools import cycle, islice

import numpy as np

from uavsim.problems import Ints
from uavsim.problems.deployment import DeploymentProblem

from .annealing import Schedule, anneal_layout
from .packing import pack_stages
from .selection import is_proven_optimal, order_by_links
from .state import END, FIRST, PIPELINE, create_search_state

# Work is counted in inner-loop iterations, of a few nanoseconds each.
_ROUND_WORK_PER_CUBED_HOST, _MIN_ROUND_WORK, _MAX_ROUND_WORK = 6e3, 2e6, 2.2e8
_MIN_RUN_WORK_PER_SQUARED_HOST = 4e3
# A run solves small problems repeatedly, so they get less work, and no integer programs.
_MAX_SMALL_HOST_COUNT, _SMALL_WORK_FRACTION = 19, 0.3
_RUN_COUNTS = (16, 6, 3)  # by round. Each round has the same work, and continues from the best layouts so far
_PARAMETER_LIMITS = ((0.007, 0.03), (0.5, 4), (0.01, 0.04))  # of the temperature and the penalties, in layers per host
_PIPELINE_COUNTS = (1, 2, 1, 3, 1, 4, 6, 8)
_FINALIST_COUNT = 4


def create_initial_layout(problem: DeploymentProblem, pipeline_count: int, rng: np.random.Generator) -> Ints:
    """Order the hosts along fast links, divide them into pipelines, and spread each one's layers by memory."""
    scores = problem.link_per_s * rng.uniform(0.5, 1, problem.link_per_s.shape)
    order = order_by_links(scores, int(rng.integers(problem.host_count)))
    layout = np.zeros((3, problem.host_count), np.int64)
    mean_layer_counts = np.count_nonzero(problem.throughput_per_s, axis=(1, 2)) + 1e-9
    for pipeline, hosts in enumerate(np.array_split(order, pipeline_count)):
        stage_count = min(len(hosts), problem.layer_count)
        stages = np.arange(len(hosts)) * stage_count // len(hosts)
        totals = np.append(0, np.bincount(stages, mean_layer_counts[hosts]).cumsum())
        cuts = np.rint(totals / totals[-1] * problem.layer_count)
        layout[FIRST, hosts], layout[END, hosts], layout[PIPELINE, hosts] = cuts[stages], cuts[stages + 1], pipeline
    return layout


def _sample_schedule(problem: DeploymentProblem, max_work: float, rng: np.random.Generator) -> Schedule:
    """Return random parameters, because no single setting suits both slow links and tight memory."""
    scaled_limits = np.log(np.array(_PARAMETER_LIMITS) * problem.layer_count / problem.host_count)
    temperature, flow_penalty, host_penalty = np.exp(rng.uniform(*scaled_limits.T)).tolist()
    reward = rng.uniform(0.6, 1) * problem.layer_count
    return Schedule(math.ceil(max_work), temperature, reward, (flow_penalty, host_penalty))


def search_layouts(
    problem: DeploymentProblem, bound_per_s: float, effort: float, rng: np.random.Generator
) -> list[Ints]:
    """Return the best layouts, best first. The search ends early if one attains `bound_per_s`."""
    state, host_count = create_search_state(problem), problem.host_count
    is_small = host_count <= _MAX_SMALL_HOST_COUNT
    round_work = _ROUND_WORK_PER_CUBED_HOST * host_count**3 * (_SMALL_WORK_FRACTION if is_small else 1)
    round_work = effort * min(max(round_work, _MIN_ROUND_WORK), _MAX_ROUND_WORK)
    max_run_count = math.ceil(round_work / (_MIN_RUN_WORK_PER_SQUARED_HOST * host_count**2))
    run_counts = [min(count, max_run_count) for count in _RUN_COUNTS]
    model_copy_count = int(problem.compute_max_layer_counts().max(axis=1).sum()) // problem.layer_count
    pipeline_counts = cycle(count for count in _PIPELINE_COUNTS if count <= max(model_copy_count, 1))
    layouts = [create_initial_layout(problem, count, rng) for count in islice(pipeline_counts, run_counts[0])]
    results = []
    for round_index, run_count in enumerate(run_counts):
        for start in layouts[:run_count]:
            schedule = _sample_schedule(problem, round_work / run_count, rng)
            layout, seed = start.copy(), int(rng.integers(2**31))
            throughput_per_s = anneal_layout(state, layout, start.copy(), start.copy(), bound_per_s, schedule, seed)
            if is_proven_optimal(throughput_per_s, bound_per_s):
                return [layout]
            results.append((throughput_per_s, layout))
        results.sort(key=lambda result: -result[0])
        layouts = [layout for _, layout in results]
        if round_index == 0 and not is_small:
            packed_layout = pack_stages(problem, results[0][0], bound_per_s)
            layouts = layouts if packed_layout is None else [packed_layout, *layouts]
    return layouts[:_FINALIST_COUNT]
