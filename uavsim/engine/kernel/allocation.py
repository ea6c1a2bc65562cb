"""The allocation of a kernel's arrays, for the engine and for forecasts."""

from typing import Any

import numpy as np

from uavsim.arrays import Floats, as_read_only_array
from uavsim.engine.kernel import state
from uavsim.engine.kernel.state import NONE, Kernel, Records
lazy from uavsim.world import LinkState

# For each array with one entry per job: its type, and the header field with its used length.
JOB_ARRAYS: dict[str, tuple[Any, str]] = {
    "jobs": (state.JOB, "allocated_job_count"),
    "hop_queues": (state.HOP_QUEUE, "hop_queue_count"),
    "timers": (np.int64, "timer_count"),
    "plan_jobs": (np.int64, "plan_count"),
    "selected_jobs": (np.int64, "notification_count"),
    "notifications": (np.int64, "notification_count"),
    "finished_jobs": (state.JOB, "finished_count"),
}


def allocate_kernel(template: dict[str, Any], job_count: int, step_count: int, log_count: int = 0) -> Kernel:
    """Return a kernel of idle one-core nodes. It shares the links in `template`, and has weights of the same shape."""
    node_count = len(template["rate_bps"])
    header, nodes = np.zeros(1, state.HEADER), np.zeros(node_count, state.NODE)
    nodes["first_queue"] = NONE
    nodes[["head", "tail"]] = header[["free_job", "free_step", "head", "tail", "first_scheduled"]] = NONE
    nodes[["core_count", "free_core_count", "max_batch_size", "speed_factor"]] = 1
    arrays: dict[str, Any] = {
        "header": header,
        "nodes": nodes,
        "weights": np.zeros_like(template["weights"]),
        "steps": np.zeros(step_count, state.STEP),  # pages that are never written use no memory
        "log": np.zeros(log_count, state.ACTIVITY),
        **{name: np.zeros(node_count, np.int64) for name in ("pending_nodes", "blocked_nodes")},
        **{name: np.zeros(job_count, dtype) for name, (dtype, _) in JOB_ARRAYS.items()},
    }
    return Kernel(**template | arrays)


def get_allocated_jobs(kernel: Kernel) -> Records:
    """Return the JOB records that have been used. Those with `is_finished` are free."""
    return kernel.jobs[: kernel.header["allocated_job_count"].item()]


def get_link_arrays(links: LinkState) -> dict[str, Any]:
    """Return the fields of a Kernel that hold `links`, except the routes."""
    rate_bps, positions_m = to_kernel_array(links.rate_bps), to_kernel_array(links.positions_m)
    return {"rate_bps": rate_bps, "received_dbm": links.received_dbm, "positions_m": positions_m}


def to_kernel_array(values: Floats) -> Floats:
    """Return a contiguous read-only view of `values`, the only layout that the kernel is compiled for."""
    if (flags := values.flags).c_contiguous and not flags.writeable:
        return values
    return as_read_only_array(np.ascontiguousarray(values).view())
