"""The MACs, bits, memory and critical paths of plans, against hand calculation."""

import json
from dataclasses import replace

import numpy as np
import pytest
from plan_problems import make_model, make_problem

import uavsim
from uavsim import PlanBuilder
from uavsim.models import build_builtin_profile
from uavsim.models.codecs import Codec
from uavsim.models.model_profile import Exit
from uavsim.problems import (
    Block,
    EnergyCostRates,
    InfeasibleError,
    Layer,
    MatrixNetwork,
    Part,
    Plan,
    Room,
    check_solver,
    evaluate,
    plan,
)
from uavsim.problems.placement.task_graph import COMPUTATION, DECODING, ENCODING, TRANSFER

MODEL = make_model()
FUSED = PlanBuilder(MODEL).add_strips([0, 1]).add_segment(0).build()
EXCHANGED = PlanBuilder(MODEL).add_strips([0, 1], exchange=True).add_segment(0).build()
SHARDED = PlanBuilder(MODEL).add_segment(0, 2).add_shards([0, 1]).build()


def evaluate_plan(placement, problem=None):
    problem = problem or make_problem(MODEL)
    return plan(problem, problem.requests[0], placement)


def list_transfers(graph):
    return [(task.node, task.target, task.amount) for task in graph.task_list if task.kind == TRANSFER]


def compute_reserved_bytes(problem, *placements):
    room = Room(problem)
    assert all(room.take(problem.requests[0], placement) for placement in placements)
    return (problem.memory_bytes - room.memory_bytes).tolist()


def test_fused_strips_recompute_halo():
    """UAV 1 receives 7 rows, computes 6 and 5, and returns 5. The dense layer takes 20 s, and the result 0.1 s."""
    segments, cost, latency_s, graph = evaluate_plan(FUSED)
    assert list_transfers(graph) == [(0, 1, 5600), (1, 0, 4000), (0, 3, 80)]
    assert (segments, graph.macs, graph.hosts) == ((), 42_000, (0, 1))
    assert cost == latency_s == pytest.approx(7 + 11 + 5 + 20.1)


def test_exchanging_strips_send_one_row_each_way():
    request_plan = evaluate_plan(EXCHANGED)
    assert list_transfers(request_plan.graph) == [(0, 1, 4800), (1, 0, 800), (0, 1, 800), (1, 0, 4000), (0, 3, 80)]
    assert (request_plan.graph.macs, request_plan.latency_s) == (40_000, pytest.approx(6 + 5 + 5 + 5 + 20.1))


def test_gather_routes_all_rows_through_one_host():
    builder = PlanBuilder(MODEL).add_strips([0, 1], 1).add_gather(0).add_strips([0, 1], 2).add_segment(0)
    request_plan = evaluate_plan(builder.build())
    assert list_transfers(request_plan.graph)[:-1] == [(0, 1, 4800), (1, 0, 4000)] * 2
    assert request_plan.latency_s == pytest.approx(2 * (6 + 5 + 5) + 20.1)


def test_shards_receive_whole_input_and_deliver_their_outputs():
    request_plan = evaluate_plan(SHARDED)
    assert list_transfers(request_plan.graph) == [(0, 1, 8000), (0, 3, 40), (1, 3, 40)]
    assert request_plan.latency_s == pytest.approx(20 + 10 + 10 + 0.05)


def test_tiles_on_one_host_receive_their_overlap_once():
    graph = evaluate_plan(PlanBuilder(MODEL).add_grid([[1, 1], [1, 1]]).add_segment(1).build()).graph
    assert [bits // 80 for *_, bits in list_transfers(graph)[:-1]] == [49, 21, 21, 9]
    assert graph.macs == 4 * 100 * (36 + 25) + 20_000
    assert graph.predecessor_lists[7] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("side", "mac_ratio", "input_ratio"), [(2, 1.247, 1.426), (3, 1.529, 1.927), (5, 2.196, 3.155)]
)
def test_fused_grids_of_yolov2_match_reference_overheads(side, mac_ratio, input_ratio):
    model = build_builtin_profile("yolov2")
    model = replace(model, layers=model.layers[:12])
    hosts = 1 + np.arange(side**2).reshape(side, side)
    graph = evaluate_plan(PlanBuilder(model).add_grid(hosts).build(), make_problem(model, 26)).graph
    input_bits = sum(bits for sender, _, bits in list_transfers(graph) if sender == 0)
    assert model.macs == 13_000_343_552
    assert (graph.macs / model.macs, input_bits / model.input_bits) == pytest.approx((mac_ratio, input_ratio), abs=5e-4)


@pytest.mark.parametrize(
    ("builder", "hosts"),
    [
        (PlanBuilder(MODEL).add_segment(1, 1).add_segment(1, 2).add_segment(2), [1, 1, 2]),
        (PlanBuilder(MODEL).add_strips([1], exchange=True).add_shards([2, 0], weights=[1, 0]), [1, 1, 2]),
        (PlanBuilder(MODEL).add_segment(1, 1).add_gather(1).add_gather(2).add_segment(2), [1, 2, 2]),
    ],
)
def test_chain_plan_equals_host_list(builder, hosts):
    problem = make_problem(MODEL)
    assert evaluate_plan(builder.build(), problem) is evaluate_plan(hosts, problem)


def test_gather_on_third_host_is_a_detour():
    builder = PlanBuilder(MODEL).add_segment(0, 1).add_gather(2).add_segment(1)
    assert list_transfers(evaluate_plan(builder.build()).graph) == [(0, 2, 8000), (2, 1, 8000), (1, 3, 80)]


def test_codec_adds_computations_and_shrinks_only_what_is_sent():
    """The 5 returned rows have 125 values of 32 bits, which take 1 s to encode and 0.5 s to decode."""
    codec = Codec(8, encoding_macs_per_value=8, decoding_macs_per_value=4, accuracy_loss=0.01)
    model = make_model(accuracy=0.7, codecs={"int8": codec})
    placement = PlanBuilder(model).add_strips([0, 1], codec="int8").add_segment(0, codec="int8").build()
    request_plan = evaluate_plan(placement, make_problem(model))
    kinds = [TRANSFER, COMPUTATION, COMPUTATION, ENCODING, TRANSFER, DECODING, COMPUTATION, TRANSFER]
    assert request_plan.graph.tasks["kind"].tolist() == kinds
    assert request_plan.latency_s == pytest.approx(7 + 11 + 1 + 1.25 + 0.5 + 20.1)
    assert request_plan.graph.accuracy == pytest.approx(0.69)
    with pytest.raises(InfeasibleError, match=r"accuracy is 0\.69, but requests\.min_accuracy is 0\.695$"):
        evaluate_plan(placement, make_problem(replace(model, min_accuracy=0.695)))


def test_exit_shares_backbone_weights_and_variant_does_not():
    small_model = replace(make_model(accuracy=0.6), name="net/small")
    early_exit = Exit("early", 1, Layer(300, 2000, 8), 0.5)
    model = make_model(accuracy=0.7, min_accuracy=0.5, early_exits=(early_exit,), variants={"small": small_model})
    problem = make_problem(model, is_resident=True)
    exit_plan, variant_plan = (
        PlanBuilder(model, **choice).add_segment(0).build() for choice in ({"exit": "early"}, {"variant": "small"})
    )
    request_plan = evaluate_plan(exit_plan, problem)
    assert (request_plan.latency_s, request_plan.graph.accuracy) == (pytest.approx(12.01), 0.5)
    assert compute_reserved_bytes(problem, [0] * 3, exit_plan)[0] == 22_000 + 300 + 3 * 2000
    assert compute_reserved_bytes(problem, [0] * 3, variant_plan)[0] == 2 * (22_000 + 2000)


def test_per_request_weights_count_once_for_each_part_and_by_fraction_for_shards():
    problem = make_problem(MODEL)
    assert compute_reserved_bytes(problem, FUSED, FUSED) == [44_000, 4000, 0]
    assert compute_reserved_bytes(problem, SHARDED) == [12_000, 10_000, 0]
    assert compute_reserved_bytes(problem, PlanBuilder(MODEL).add_strips([1] * 3).add_segment(2).build())[1] == 6000


def test_resident_weights_are_shared_and_activations_are_not():
    """A strip holds at most 7 + 6 rows of 100 bytes, and a shard its input of 1,000 bytes and 5 outputs."""
    problem = make_problem(MODEL, is_resident=True)
    assert compute_reserved_bytes(problem, FUSED, FUSED, [1, 1, 0])[1] == 2000 + 2 * 1300 + 2000
    assert compute_reserved_bytes(problem, SHARDED, SHARDED)[1] == 10_000 + 2 * 1005
    reversed_shards = PlanBuilder(MODEL).add_segment(0, 2).add_shards([1, 0], weights=[2, 8]).build()
    assert compute_reserved_bytes(problem, SHARDED, reversed_shards)[1] == 20_000 + 1005 + 1002
    assert compute_reserved_bytes(replace(problem, reserved_shards={(1, 2): (0.6, 1.0)}), SHARDED)[1] == 2000 + 1005


def test_chain_adds_only_weights_that_shards_have_not_reserved():
    problem = make_problem(MODEL, is_resident=True)
    assert compute_reserved_bytes(problem, SHARDED, [0, 0, 1])[1] == 20_000 + 1005 + 1010


@pytest.mark.parametrize(
    ("capacities", "message", "reason"),
    [
        ({"memory_bytes": np.array([1e9, 1999, 0])}, "UAV 1 exceeds its memory capacity", "no_memory"),
        ({"budget": np.array([1e9, 10_999, 0])}, "UAV 1 exceeds its compute budget", "compute_window"),
        ({"rate_bps": 800 * np.triu(np.ones((4, 4)))}, "no route from UAV 1 to UAV 0", "no_route"),
    ],
)
def test_missing_resource_is_reported_and_reserves_nothing(capacities, message, reason):
    problem, violations = make_problem(MODEL, **capacities), {}
    room = Room(problem)
    assert not room.take(problem.requests[0], FUSED)
    assert (room.memory_bytes, room.budget) == (problem.memory_bytes.tolist(), problem.budget.tolist())
    with pytest.raises(InfeasibleError, match=f"request 0: .*{message}"):
        evaluate(problem, [FUSED])
    assert (evaluate(problem, [FUSED], violations).unplaced, violations) == (1, {0: reason})


def test_exact_capacity_suffices():
    problem = make_problem(MODEL, memory_bytes=np.array([22_000.0, 2000, 0]), budget=np.array([31_000.0, 11_000, 0]))
    assert evaluate(problem, [FUSED]).unplaced == 0


def test_measured_times_and_speed_factors_scale_parts():
    """UAV 1 computes 60% of a 30 s layer and 50% of a 4 s layer, at twice its configured frequency."""
    measured_s = np.full((3, 3), np.nan)
    measured_s[:2, 1] = 30, 4
    hardware = {"measured_s": {"net": measured_s}, "speed_factors": np.array([1.0, 2, 1])}
    request_plan = evaluate_plan(FUSED, make_problem(MODEL, hardware=hardware))
    (task,) = (task for task in request_plan.graph.task_list if task.kind == COMPUTATION and task.node == 1)
    assert (task.amount, task.work, request_plan.latency_s) == pytest.approx((20, 20_000, 7 + 10 + 5 + 20.1))


def test_shard_loads_its_fraction_of_missing_weights():
    problem = make_problem(MODEL, is_resident=True)
    weights = problem.hardware.resident_weights._replace(load_s=np.outer([0, 0, 6.0], [0, 1, 0]))
    problem = replace(problem, hardware=problem.hardware.replace_resident_weights(weights))
    assert evaluate_plan(SHARDED, problem).latency_s == pytest.approx(40.05 + 3)
    hardware = problem.hardware.replace_resident_weights(weights._replace(loaded_shards={(1, 2): (0.0, 0.75)}))
    assert evaluate_plan(SHARDED, replace(problem, hardware=hardware)).latency_s == pytest.approx(40.05 + 1.5)


def test_cost_adds_energy_of_every_branch():
    """The hosts compute for 42 s, and send for 12.1 s, of which the ground station receives for 0.1 s."""
    rates = EnergyCostRates(np.full(3, 2.0), np.full(3, 0.5), np.full(3, 0.25))
    request_plan = evaluate_plan(FUSED, make_problem(MODEL, hardware={"energy_cost_rates": rates}))
    assert request_plan.cost == pytest.approx(43.1 + 2 * 42 + 0.5 * 12.1 + 0.25 * 12)


def test_ground_delay_applies_to_transfers_into_a_block():
    problem = make_problem(MODEL, 1, hardware={"macs_per_s": [1000, 1000], "delay_s": [0, 3]})
    assert evaluate_plan(FUSED, problem).latency_s == pytest.approx(43.1 + 3)


def test_user_runs_only_parts_whose_input_it_has():
    is_host = np.array([True, False, True])
    problem = make_problem(MODEL, 1, hardware={"macs_per_s": [1000] * 3, "is_host": is_host})
    request = problem.requests[0]._replace(source=2)
    assert plan(problem, request, PlanBuilder(MODEL).add_strips([2, 0]).add_segment(0).build()).graph.hosts == (2, 0)
    with pytest.raises(InfeasibleError, match=r"user0 \(host 2\) runs only the first layers"):
        plan(problem, request, PlanBuilder(MODEL).add_strips([2, 0], exchange=True).add_segment(0).build())
    with pytest.raises(InfeasibleError, match=r"the ground \(host 1\) does not compute"):
        plan(problem, request, PlanBuilder(MODEL).add_strips([1, 0]).add_segment(0).build())


def test_resumed_request_has_layer_indices_of_whole_model():
    model = MODEL.slice_layers(1)
    graph = evaluate_plan(PlanBuilder(model).add_strips([0, 1]).add_segment(0).build(), make_problem(model)).graph
    assert [(task.start, task.stop) for task in graph.task_list if task.stop] == [(1, 2), (1, 2), (2, 3)]


def test_graph_is_reused_when_links_and_speeds_change():
    problem = make_problem(MODEL)
    graph = evaluate_plan(FUSED, problem).graph
    hardware = problem.hardware.replace_speed_factors(np.full(3, 2.0))
    problem = replace(problem, hardware=hardware, network=MatrixNetwork(problem.network.all_s_per_bit / 2))
    listed_plan = Plan([Block(2, [Part(np.int64(0), [0, 5]), Part(1, range(5, 10))]), Block(3, [Part(0)])])
    request_plan = evaluate_plan(listed_plan, problem)
    assert (request_plan.graph, request_plan.latency_s) == (graph, pytest.approx(43.1 / 2))


def test_weights_equalise_times_of_unequal_hosts():
    """The whole block takes 20 s on the source, and 10 s to send plus 5 s on UAV 1. UAV 2 has failed."""
    problem = make_problem(MODEL, hardware={"macs_per_s": [1000, 4000, 1000]}, memory_bytes=np.array([1e9, 1e9, 0]))
    weights = PlanBuilder(MODEL).compute_weights(problem, 0, range(3))
    assert weights == pytest.approx([3 / 7, 4 / 7, 0])
    (block,) = PlanBuilder(MODEL).add_strips(range(3), weights=weights).build().blocks
    assert block == Block(2, (Part(0, (0, 4)), Part(1, (4, 10))))


def test_replace_host_moves_one_part():
    assert FUSED.replace_host(0, 1, 2) == PlanBuilder(MODEL).add_strips([0, 2]).add_segment(0).build()


def test_solve_prints_plan_as_json():
    decision = uavsim.solve(make_problem(MODEL), lambda problem: [FUSED])
    strips = [{"host": 0, "rows": [0, 5]}, {"host": 1, "rows": [5, 10]}]
    expected = {"blocks": [{"stop": 2, "parts": strips}, {"stop": 3, "parts": [{"host": 0}]}]}
    assert json.loads(json.dumps(decision.as_dict()))["assignment"] == [expected]


def test_contract_check_detects_incomplete_strips():
    def place_one_strip(problem):
        builders = (PlanBuilder(request.model) for request in problem.requests)
        return [builder.add_strips([0], rows=[(0, 3)]).add_segment(0).build() for builder in builders]

    with pytest.raises(uavsim.SolverError, match=r"the strips of layer \d of \w+ do not cover rows \[3, 12\)"):
        check_solver(place_one_strip)
