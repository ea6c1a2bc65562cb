"""The mixed-integer program of Helix (Mei et al., ASPLOS 2025), without partial inference."""

import numpy as np

from uavsim.problems import Ints
from uavsim.problems.deployment import DeploymentProblem

from ..exact.program import IntegerProgram, ProgramBuilder

FLOW_UNIT_COUNT = 1e8  # in the upper bound. Capacities are rounded up to whole units, so the program's bound is valid


def build_helix_program(problem: DeploymentProblem, bound_per_s: float, has_integer_flows: bool) -> IntegerProgram:
    """Minimise the units by which the flow is below `bound_per_s`. A solution decodes to first layers and counts.

    Each host has an integer first layer and a binary variable per layer count. Each link has a flow, and a binary
    variable that can be 1 only if the sender's range ends where the receiver's starts.
    """
    builder, host_count, layer_count = ProgramBuilder(), problem.host_count, problem.layer_count
    units_per_flow = FLOW_UNIT_COUNT / bound_per_s
    throughputs = np.ceil(np.minimum(problem.throughput_per_s[:, 0], bound_per_s) * units_per_flow)
    counts = np.arange(1.0, throughputs.shape[1] + 1)
    firsts = builder.add_variables(np.zeros(host_count), layer_count - 1)
    has_count = builder.add_variables(np.zeros(throughputs.shape), (throughputs > 0).ravel().astype(np.float64))
    builder.add_terms(
        builder.add_rows(throughputs.any(axis=1)[:, None].astype(np.float64), is_equality=True), has_count, 1.0
    )
    end_rows = builder.add_rows(np.full(host_count, layer_count), is_equality=False)
    builder.add_terms(end_rows, firsts, 1.0)
    builder.add_terms(end_rows[:, None], has_count, counts)

    capacities = np.pad(problem.link_per_s / problem.tensor_sizes[0], (0, 1))  # the last node is the source and sink
    capacities[-1, :-1], capacities[:-1, -1] = problem.source_per_s, problem.sink_per_s
    peaks = np.append(throughputs.max(axis=1), np.inf)
    capacities = np.minimum(np.ceil(capacities * units_per_flow), np.minimum.outer(peaks, peaks))
    senders, receivers = np.nonzero(capacities)
    flows = builder.add_variables(np.zeros(len(senders)), capacities[senders, receivers])
    is_valid = builder.add_variables(np.zeros(len(senders)), 1.0)
    link_rows = builder.add_rows(np.zeros(len(senders)), is_equality=False)
    builder.add_terms(link_rows, flows, 1.0)
    builder.add_terms(link_rows, is_valid, -capacities[senders, receivers])
    from_host, to_host = senders < host_count, receivers < host_count
    for sign in (1.0, -1.0):  # ±(the receiver's first layer − the sender's end) ≤ layer_count × (1 − is_valid)
        rows = builder.add_rows(layer_count * (1 - sign * ~to_host), is_equality=False)
        builder.add_terms(rows, is_valid, layer_count)
        builder.add_terms(rows[to_host], firsts[receivers[to_host]], sign)
        builder.add_terms(rows[from_host], firsts[senders[from_host]], -sign)
        builder.add_terms(rows[from_host, None], has_count[senders[from_host]], -sign * counts)

    conservation_rows = builder.add_rows(np.zeros(host_count + 1), is_equality=True)
    builder.add_terms(conservation_rows[receivers], flows, 1.0)
    builder.add_terms(conservation_rows[senders], flows, -1.0)
    throughput_rows = builder.add_rows(np.zeros(host_count), is_equality=False)
    builder.add_terms(throughput_rows[receivers[to_host]], flows[to_host], 1.0)
    builder.add_terms(throughput_rows[:, None], has_count, -throughputs)
    deficit = builder.add_variables(np.ones(1), FLOW_UNIT_COUNT)
    total_row = builder.add_rows(np.array([FLOW_UNIT_COUNT]), is_equality=True)
    builder.add_terms(total_row, np.append(flows[~from_host], deficit), 1.0)

    def decode_ranges(values: Ints) -> Ints:
        return np.column_stack([values[firsts], values[has_count] @ counts.astype(np.int64)])

    program = builder.build_program(decode_ranges)
    return program if has_integer_flows else program.relax_variables(np.append(flows, deficit), FLOW_UNIT_COUNT)
