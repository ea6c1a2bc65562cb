"""The random changes that the search makes to a layout."""

from uavsim.jit import compiled
from uavsim.problems import Ints

from ..common.rng import sample_index, sample_uniform
from .state import END, FIRST, PIPELINE, SearchState, get_throughput_per_s

# The cumulative probabilities of the moves. The remainder assigns a random range.
_SWAP, _JOIN, _SPLIT, _SPAN, _REVERSE, _TRANSFER, _REMOVE = 0.27, 0.47, 0.67, 0.72, 0.80, 0.94, 0.98
_REPEAT_PROBABILITY, _BALANCE_PROBABILITY = 0.3, 0.6


@compiled.inline
def _assign_range(layout: Ints, host: int, first: int, end: int, pipeline: int) -> None:
    layout[FIRST, host], layout[END, host], layout[PIPELINE, host] = first, end, pipeline


@compiled.outline
def _transfer_layer(layout: Ints, pipeline: int, from_layer: int, to_layer: int) -> None:
    """Take a layer from the hosts of `from_layer`, and give one to those of `to_layer`. The cuts in between shift."""
    for host in range(layout.shape[1]):
        if layout[PIPELINE, host] == pipeline:
            for row in range(PIPELINE):
                cut = layout[row, host]
                layout[row, host] = cut - (cut > from_layer) + (cut > to_layer)


@compiled.inline
def _relieve_bottleneck(state: SearchState, layout: Ints, pipeline: int) -> bool:
    """Transfer a layer from the slowest stage to the stage that is fastest with it. Return whether that is a gain."""
    steps, layer_count = state.coverage_steps, state.layer_count
    state.work_count[0] += 2 * state.host_count + layer_count
    for layer in range(layer_count):
        steps[0, layer] = steps[1, layer] = 0.0
    for host in range(state.host_count):
        first, end = layout[FIRST, host], layout[END, host]
        if first < end and layout[PIPELINE, host] == pipeline:
            for added_count in range(2):
                new_end = min(end + added_count, layer_count)
                new_first = max(new_end - (end - first + added_count), 0)
                throughput_per_s = get_throughput_per_s(state.throughput_per_s, host, new_first, new_end)
                steps[added_count, first] += throughput_per_s
                steps[added_count, end] -= throughput_per_s
    from_layer = to_layer = 0
    current_per_s = slowest_per_s = steps[0, 0]
    extended_per_s = fastest_per_s = steps[1, 0]
    for layer in range(1, layer_count):
        current_per_s += steps[0, layer]
        extended_per_s += steps[1, layer]
        if current_per_s < slowest_per_s:
            from_layer, slowest_per_s = layer, current_per_s
        if extended_per_s > fastest_per_s:
            to_layer, fastest_per_s = layer, extended_per_s
    if fastest_per_s <= slowest_per_s * (1 + 1e-9):
        return False
    _transfer_layer(layout, pipeline, from_layer, to_layer)
    return True


@compiled.inline
def _split_stage(layout: Ints, host: int, peer: int, layer_count: int) -> None:
    """Give `host` the head or the tail of the range of `peer`, alone or with all hosts that share that range."""
    pipeline = layout[PIPELINE, peer]
    if layout[END, peer] - layout[FIRST, peer] == 1:
        _transfer_layer(layout, pipeline, sample_index(layer_count), layout[FIRST, peer])
    first, end = layout[FIRST, peer], layout[END, peer]
    if end - first < 2:
        return
    cut, row = first + 1 + sample_index(end - first - 1), int(sample_uniform() < 0.5)
    splits_all = sample_uniform() < 0.6
    for other in range(layout.shape[1]):
        is_in_stage = layout[FIRST, other] == first and layout[END, other] == end
        if other == peer or (splits_all and is_in_stage and layout[PIPELINE, other] == pipeline):
            layout[row, other] = cut
    _assign_range(layout, host, first, end, pipeline)
    layout[END - row, host] = cut


@compiled.inline
def _span_stages(layout: Ints, host: int, peer: int) -> None:
    """Place `host` in parallel with `peer` and one of its successors."""
    host_count = layout.shape[1]
    offset = sample_index(host_count)
    for index in range(host_count):
        other = (offset + index) % host_count
        if layout[FIRST, other] == layout[END, peer] < layout[END, other]:
            _assign_range(layout, host, layout[FIRST, peer], layout[END, other], layout[PIPELINE, peer])
            return


@compiled.inline
def _reverse_stages(layout: Ints, host: int, peer: int) -> None:
    """Reverse the order of the stages from `host` to `peer`."""
    first, end = min(layout[FIRST, host], layout[FIRST, peer]), max(layout[END, host], layout[END, peer])
    pipeline = layout[PIPELINE, peer]
    for other in range(layout.shape[1]):
        if layout[PIPELINE, other] == pipeline and first <= layout[FIRST, other] and layout[END, other] <= end:
            _assign_range(layout, other, first + end - layout[END, other], first + end - layout[FIRST, other], pipeline)


@compiled.inline
def _apply_move(state: SearchState, layout: Ints, host: int, peer: int) -> None:
    first, end, pipeline = layout[FIRST, peer], layout[END, peer], layout[PIPELINE, peer]
    layer_count, choice = state.layer_count, sample_uniform()
    if choice < _JOIN:
        if choice < _SWAP:
            _assign_range(layout, peer, layout[FIRST, host], layout[END, host], layout[PIPELINE, host])
        _assign_range(layout, host, first, end, pipeline)
    elif choice < _SPLIT:
        _split_stage(layout, host, peer, layer_count)
    elif choice < _SPAN:
        _span_stages(layout, host, peer)
    elif choice < _REVERSE:
        _reverse_stages(layout, host, peer)
    elif choice < _TRANSFER:
        from_layer = sample_index(layer_count)
        to_layer = from_layer + sample_index(3) - 1 if sample_uniform() < 0.5 else sample_index(layer_count)
        _transfer_layer(layout, pipeline, from_layer, min(max(to_layer, 0), layer_count - 1))
    elif choice < _REMOVE:
        layout[END, host] = layout[FIRST, host]
    else:
        first = sample_index(layer_count) * int(sample_uniform() < 0.5)
        end = min(first + 1 + sample_index(state.throughput_per_s.shape[2]), layer_count)
        _assign_range(layout, host, first, end, host)


@compiled.outline
def perturb_layout(state: SearchState, layout: Ints) -> None:
    """Apply one or more random moves, and usually rebalance the layers of the pipelines that the last one changed."""
    host = peer = old_pipeline = 0
    is_moving = True
    while is_moving:
        if sample_uniform() < 0.5 or host == peer:
            peer = sample_index(state.host_count)
        host = sample_index(state.host_count)
        old_pipeline = layout[PIPELINE, host]
        _apply_move(state, layout, host, peer)
        is_moving = sample_uniform() < _REPEAT_PROBABILITY
    if sample_uniform() < _BALANCE_PROBABILITY:
        for index in range(1 + (old_pipeline != layout[PIPELINE, host])):
            for _ in range(state.throughput_per_s.shape[2]):
                if not _relieve_bottleneck(state, layout, old_pipeline if index else layout[PIPELINE, host]):
                    break
