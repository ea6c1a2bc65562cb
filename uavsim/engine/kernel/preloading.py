"""Loading of resident weights ahead of the jobs that need them."""

from uavsim.engine.kernel.memory import evict_weights, load_weights, update_reservation
from uavsim.engine.kernel.state import Kernel, Records
from uavsim.jit import compiled


@compiled.entry_point
def preload_weights(kernel: Kernel, jobs: Records, now_s: float) -> float:
    """Start to load the layers of `jobs[0]`, which fit into its node's free memory. Return when they are loaded."""
    job = jobs[0]
    update_reservation(kernel, job.node, job, 1, now_s)
    evict_weights(kernel, job.node)
    ready_s = load_weights(kernel, job, now_s)
    update_reservation(kernel, job.node, job, -1, now_s)
    return ready_s
