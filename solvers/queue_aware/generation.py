"""The candidate paths for one request: whole on one of the best hosts, or split along a shortest path."""

from uavsim.engine.kernel.state import NONE
from uavsim.jit import compiled

from ..common.packed import UNPLACED
from .plans import has_capacity, search_path
from .state import Tables, Workspace

# The sources of candidates, in the order in which they are tried. GIVEN is the current path, and DELAYED is that
# path from the next decision on. LOW_AIRTIME_PATH is the shortest path with transfers at their congested cost.
GIVEN, DELAYED, BEST_HOST, _SOURCE_HOST, SHORTEST_PATH, _SECOND_HOST, LOW_AIRTIME_PATH, LAST_HOST = range(8)


@compiled.inline
def hash_path(tables: Tables, workspace: Workspace, plan_index: int) -> int:
    value, packed = 0, tables.packed
    layer_count = packed.layer_counts[packed.model_indices[workspace.plans[plan_index].group]]
    for host in workspace.paths[plan_index, :layer_count]:
        value = (value * 1_000_003 + host + 1) & 0xFFFFFFFFFF
    return int(value)


@compiled.outline
def _generate_whole_path(tables: Tables, workspace: Workspace, plan_index: int, is_local: bool) -> bool:
    """Write the path of the best untried host that has room, or of the source. Return whether there is one."""
    hosts, path, group_index = tables.hosts, workspace.paths[plan_index], workspace.plans[plan_index].group
    while True:
        best_index = NONE
        for index, host in enumerate(hosts):
            is_eligible = not host.is_tried and (not is_local or index == tables.packed.source_indices[group_index])
            if is_eligible and (best_index == NONE or host.estimate < hosts[best_index].estimate):
                best_index = index
        if best_index == NONE:
            return False
        hosts[best_index].is_tried = True
        for layer in range(len(path)):
            path[layer] = best_index
        if has_capacity(tables.packed, group_index, path):
            return True


@compiled.outline
def _search_split_path(tables: Tables, workspace: Workspace, plan_index: int, airtime_factor: float) -> bool:
    """Write the shortest path. Return whether there is one, other than a host that has been tried."""
    path, group_index = workspace.paths[plan_index], workspace.plans[plan_index].group
    workspace.context[0].remaining_operation_count -= search_path(tables, group_index, airtime_factor, path) // 16
    if path[0] == UNPLACED:
        return False
    for layer in range(tables.packed.layer_counts[tables.packed.model_indices[group_index]]):
        if path[layer] != path[0]:
            return True
    was_tried, tables.hosts[path[0]].is_tried = tables.hosts[path[0]].is_tried, True
    return not was_tried


@compiled.inline
def generate_candidate(tables: Tables, workspace: Workspace, plan_index: int, kind: int) -> bool:
    context = workspace.context[0]
    if kind in (SHORTEST_PATH, LOW_AIRTIME_PATH):
        stretch = 2 * context.radio_stretch if kind == LOW_AIRTIME_PATH else 0.0
        is_new = kind == SHORTEST_PATH or stretch > 0.5 * (1 + context.radio_price)
        return is_new and _search_split_path(tables, workspace, plan_index, 1 + context.radio_price + stretch)
    return kind <= DELAYED or _generate_whole_path(tables, workspace, plan_index, kind == _SOURCE_HOST)
