"""Tasks with drawn sizes. Their group has the mean sizes, except while one of its tasks is being planned.

That task's costs are then in the last model of the packed problem, which no other request uses.
"""

import math

from uavsim.engine.kernel.state import NONE, Kernel, Record
from uavsim.jit import compiled

from ..common.packed import NOT_RESIDENT
from .history import is_deadline_infeasible, unlink_offer
from .plans import update_whole_latencies
from .state import OPEN, Tables, Workspace


@compiled.outline
def _set_group_model(tables: Tables, workspace: Workspace, kernel: Kernel, group_index: int, model: int) -> None:
    group = tables.groups[group_index]
    tables.packed.model_indices[group_index] = model
    group.idle_cost, tables.optimal_paths[group_index, 0] = update_whole_latencies(tables, kernel, group_index)
    group.is_infeasible = is_deadline_infeasible(workspace, group)


@compiled.outline
def apply_task_size(tables: Tables, workspace: Workspace, kernel: Kernel, group_index: int, offer_index: int) -> None:
    """Give the group the costs of its task `offer_index`, as `Hardware` computes them, until `restore_mean_size`."""
    packed, context, sizes = tables.packed, workspace.context[0], workspace.task_sizes
    input_bits, cycles, result_bits = sizes[offer_index, 0], sizes[offer_index, 1], sizes[offer_index, 2]
    model, mean_model = len(packed.layer_counts) - 1, packed.model_indices[group_index]
    context.sized_group, context.mean_model = group_index, mean_model
    tables.bits[model, 0], tables.bits[model, 1] = input_bits, result_bits
    packed.weight_rows[model] = packed.weight_rows[mean_model]
    if packed.weight_rows[model] != NOT_RESIDENT:
        packed.activation_bytes[model, 0] = math.ceil((input_bits + result_bits) / 8)
    scale = cycles / tables.groups[group_index].mean_cycles
    for host, work_per_cycle in enumerate(tables.work_per_cycle):
        packed.work[model, 1, host] = math.ceil(cycles * work_per_cycle)
        packed.cost[model, 1, host] = scale * packed.cost[mean_model, 1, host]
        tables.time_s[model, 1, host] = scale * tables.time_s[mean_model, 1, host]
    _set_group_model(tables, workspace, kernel, group_index, model)


@compiled.inline
def restore_mean_size(tables: Tables, workspace: Workspace, kernel: Kernel) -> None:
    context = workspace.context[0]
    if context.sized_group != NONE:
        _set_group_model(tables, workspace, kernel, context.sized_group, context.mean_model)
        context.sized_group = NONE


@compiled.inline
def select_task(group: Record) -> int:
    """Return the offer to plan next: the oldest one, or the newest one once an older one has been skipped."""
    return int(group.tail if group.has_skipped_task else group.head)


@compiled.inline
def skip_task(workspace: Workspace, group: Record) -> None:
    """Reopen a group whose oldest task has no plan, since a newer or smaller one may have one."""
    if not group.has_skipped_task and group.head != group.tail:
        unlink_offer(workspace, group, group.head)
        group.has_skipped_task, group.status = True, OPEN
