"""Every malformed plan is an infeasible answer whose message names the cause."""

import math
import re
from dataclasses import replace

import pytest
from plan_problems import make_model, make_problem

from uavsim.models.codecs import Codec
from uavsim.problems import Block, InfeasibleError, Layer, ModelProfile, Part, Plan, PlanBuilder, Room, evaluate

MODEL = make_model(codecs={"int8": Codec(8)})
PLAIN_MODEL = ModelProfile("plain", 8, (Layer(1, 1, 8),))
HEAD, TAIL = Block(2, (Part(0),)), Block(3, (Part(0),))


def make_tiles(*regions):
    return Plan((Block(2, tuple(Part(0, *region) for region in regions)), TAIL))


def make_shards(*spans, start=2):
    return Plan((Block(start, (Part(0),)), Block(3, tuple(Part(0, outputs=span) for span in spans))))


MALFORMED_PLANS = [
    (make_tiles([(0, 6)], [(5, 10)]), "the strips of layer 1 (conv1) of net overlap in rows [5, 6)"),
    (make_tiles([(0, 10)], [(2, 4)]), "overlap in rows [2, 4)"),
    (make_tiles([(0, 4)], [(5, 10)]), "the strips of layer 1 (conv1) of net do not cover rows [4, 5)"),
    (make_tiles([(0, 9)]), "do not cover rows [9, 10)"),
    (make_tiles([(0, 5)], [(5, 11)]), "layer 1 (conv1) of net need non-empty ranges of its 10 rows, not [5, 11)"),
    (make_tiles([(0, 10)], [(10, 10)]), "need non-empty ranges of its 10 rows, not [10, 10)"),
    (make_tiles([(0, 10), (-1, 10)]), "the tiles of layer 1 (conv1) of net need non-empty ranges of its 10 columns"),
    (make_tiles([None, (0, 5)], [(0, 5), (5, 10)]), "do not cover columns [5, 10) of rows [5, 10)"),
    (make_tiles([None, (0, 6)], [None, (5, 10)]), "overlap in columns [5, 6) of rows [0, 10)"),
    (make_tiles([], [(0, 5)]), "the 2 parts of layer 1 (conv1) of net overlap, because one of them is the whole"),
    (make_tiles([(0, 5)], [None, None, (0, 5)]), "must have either outputs, or rows and columns"),
    (make_tiles([(0, 2.5)]), "hosts must be integers, and its rows, columns and outputs (start, stop) or None"),
    (make_tiles([5]), "(start, stop) or None"),
    (make_tiles([(0, 5, 10)]), "(start, stop) or None"),
    (make_shards((0, 6), (5, 10)), "the shards of layer 2 (dense) of net overlap in outputs [5, 6)"),
    (make_shards((1, 10)), "the shards of layer 2 (dense) of net do not cover outputs [0, 1)"),
    (make_shards((0, 10), start=1), "layer 1 (conv1) of net cannot be split into shards, because it has no dense"),
    (Plan((Block(3, (Part(0, (0, 1)),)),)), "layer 2 (dense) of net cannot be split into strips or tiles, because"),
    (Plan((HEAD,)), "no block covers layer 2 (dense) of net"),
    (Plan((HEAD, Block(1, (Part(0),)), TAIL)), "the stop of block 1 must be from 2 to 3, not 1"),
    (Plan((Block(4, (Part(0),)),)), "the stop of block 0 must be from 0 to 3, not 4"),
    (Plan((Block(3, (Part(3),)),)), "the hosts of block 0 must be in the range 0 to 2, not [3]"),
    (Plan((Block(3, (Part(-1),)),)), "must be in the range 0 to 2, not [-1]"),
    (Plan((Block(3, (Part(True),)),)), "hosts must be integers"),
    (Plan((HEAD, Block(2, (Part(0), Part(1))), TAIL)), "block 1 has no layers, so it must gather"),
    (Plan(()), "the blocks of a plan must be a non-empty list of Block, not ()"),
    (Plan((Block(3, (0, 1)),)), "the parts of block 0 must be a non-empty list of Part, not (0, 1)"),
    (Plan((Block(3, (Part(0),), "int9"),)), 'net has no codec "int9". Did you mean "int8"?'),
    (Plan((Block(3, (Part(0),), 8),)), "the codec of block 0 must be a name, not 8"),
    (Plan((TAIL,), exit="early"), 'net has no exit "early". It has none'),
    (Plan((TAIL,), variant="small"), 'net has no variant "small"'),
    (Plan((TAIL,), exit=["early"]), "the exit and the variant must be names"),
    (Plan((TAIL,), "early", "small"), 'an exit or a variant, not both "early" and "small"'),
    (PlanBuilder(MODEL).add_segment(0), "must be a list of integers, a Plan or None, not <PlanBuilder: call build()>"),
]


@pytest.mark.parametrize(("placement", "message"), MALFORMED_PLANS)
def test_malformed_plan_is_infeasible(placement, message):
    with pytest.raises(InfeasibleError, match=f"^request 0: .*{re.escape(message)}"):
        evaluate(make_problem(MODEL), [placement], violations={})


def test_room_raises_for_malformed_plan():
    problem = make_problem(MODEL)
    with pytest.raises(InfeasibleError, match="do not cover"):
        Room(problem).take(problem.requests[0], make_tiles([(0, 9)]))


def test_shards_of_two_layers_are_infeasible():
    model = replace(MODEL, layers=(MODEL.layers[2],) * 3)
    with pytest.raises(InfeasibleError, match=r"must have one layer, but that of layer 2 \(dense\) of net has 2"):
        evaluate(make_problem(model), [make_shards((0, 10), start=1)])


def test_model_without_geometry_is_split_only_on_demand():
    builder = PlanBuilder(PLAIN_MODEL).add_strips([0, 1]).add_grid([[0, 1]]).add_shards([0, 1])
    assert builder.add_segment(2).build().list_hosts() == [2]
    with pytest.raises(InfeasibleError, match=r"layer 0 of plain cannot be split .* has only layer costs"):
        evaluate(make_problem(PLAIN_MODEL), [Plan((Block(1, (Part(0, (0, 1)),)),))])


@pytest.mark.parametrize(
    ("add_block", "message"),
    [
        (lambda builder: builder.add_strips([0, 1], 3), "layer 2 (dense) of net cannot be split into strips"),
        (lambda builder: builder.add_shards([0, 1], 1), "layer 0 (conv0) of net cannot be split into shards"),
        (lambda builder: builder.add_segment(0, 2).add_segment(0, 1), "stop must be an integer from 2 to 3, not 1"),
        (lambda builder: builder.add_strips([]), "hosts must be one or more integers, not []"),
        (lambda builder: builder.add_segment("ground"), "hosts must be one or more integers"),
        (lambda builder: builder.add_grid([0, 1]), "a grid needs a list of hosts for each row of tiles"),
        (lambda builder: builder.add_grid([]), "a grid needs a list of hosts for each row"),
        (lambda builder: builder.add_strips([0, 1], weights=[1]), "weights must be 2 finite, non-negative numbers"),
        (lambda builder: builder.add_strips([0, 1], weights=[1, math.nan]), "weights must be 2 finite"),
        (lambda builder: builder.add_strips([0, 1], weights=[0, 0]), "with a positive sum"),
        (lambda builder: builder.add_strips([0, 1], rows=[4, 6]), "rows must be a (start, stop) of integers for each"),
        (lambda builder: builder.add_strips([0], weights=[1], rows=[(0, 10)]), "weights or rows, not both"),
        (lambda builder: builder.compute_weights(make_problem(MODEL), 0, [7]), "in the range 0 to 2"),
        (lambda _: PlanBuilder(make_problem(MODEL).requests[0]), "such as request.model, not Request"),
        (lambda _: PlanBuilder(MODEL, exit=0), "the exit must be a name, not 0"),
    ],
)
def test_builder_rejects_invalid_argument(add_block, message):
    with pytest.raises(InfeasibleError, match=re.escape(message)):
        add_block(PlanBuilder(MODEL))
