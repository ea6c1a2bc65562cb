"""Pipeline parallelism: the deployment problem of a language model, and the replicas on its flows."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from uavsim.arrays import Floats
from uavsim.missions.deployment import Deployer, Stream, Workload, check_capacity
from uavsim.missions.llm.config import LlmConfig
from uavsim.missions.llm.hosts import Hosts, Layout, Part, ReplicaPlan
from uavsim.missions.llm.workload import LengthStatistics
from uavsim.models.transformers import TOKEN_BITS, HostSpeed, PartCost
from uavsim.models.transformers.costs import Numbers
from uavsim.problems.deployment import DeploymentProblem
from uavsim.world import LinkState, World

_IDLE_TOLERANCE = 0.01  # the fraction of a micro-batch that is not worth another one


class PipelineCosts:
    """The steady state of each host on each range of units, by host, first unit and unit count − 1.

    A host caches the keys of every micro-batch in its pipeline, so its memory can limit the batch size.
    """

    def __init__(self, hosts: Hosts, config: LlmConfig, lengths: LengthStatistics, demand_per_s: float) -> None:
        """Raise InputError if no chain of hosts can hold the model and the longest context.

        `demand_per_s` is the offered load, in output tokens.
        """
        self.hosts, self.config, self._lengths = hosts, config, lengths
        self._token_ratio = (lengths.mean_prompt_tokens + lengths.mean_output_tokens - 1) / lengths.mean_output_tokens
        model, unit_count = hosts.model, hosts.model.unit_count
        parts = [
            Part(0, first, min(first + index + 1, unit_count)) for first, index in np.ndindex(unit_count, unit_count)
        ]
        costs, speeds = hosts.stack_costs(parts), hosts.stack_speeds(np.arange(len(hosts))[:, None])
        sizes, shape = self._estimate_batch_sizes(costs), (len(hosts), unit_count, unit_count)
        self._batch_sizes = sizes.reshape(shape)
        max_tokens = np.array([hosts.get_max_batch_tokens(part, is_busy=True) for part in parts])
        token_counts, step_s = self._estimate_mean_step(speeds, costs, sizes, max_tokens)
        throughput_per_s = token_counts / step_s
        latency_s = self._estimate_unbatched_token_s(speeds, costs) + hosts.delay_s[:, None]
        cut_bits = [model.activation_bits_per_token * self._token_ratio] * (unit_count - 1)
        self.workload = Workload(
            model.name,
            throughput_per_s.reshape(shape),
            (latency_s + _estimate_wait_s(throughput_per_s, demand_per_s)).reshape(shape),
            np.array([TOKEN_BITS * (self._token_ratio - 1), *cut_bits, TOKEN_BITS]),
            np.reshape(costs.weight_bytes, shape[1:])[:, 0] / hosts.load_bytes_per_s[:, None],
            hosts.compute_required_bytes(Part(0, 0, unit_count), lengths.max_context_tokens),
            hosts.memory_bytes,
        )
        context = f"{model.name}, with the KV cache of a context of {lengths.max_context_tokens:,} tokens,"
        check_capacity(replace(self.workload, name=context))

    def estimate_steps(self, layout: Layout) -> tuple[float, Floats]:
        """Return the mean output tokens of a saturated step on `layout`, and its mean time on each host."""
        size = min(self._batch_sizes.item(part.host, part.start, part.stop - part.start - 1) for part in layout)
        speeds, costs = self.hosts.stack_speeds([part.host for part in layout]), self.hosts.stack_costs(layout)
        max_tokens = self.hosts.get_max_batch_tokens(layout[0], is_busy=True)
        return self._estimate_mean_step(speeds, costs, size, max_tokens)

    def _estimate_batch_sizes(self, costs: PartCost) -> Floats:
        """Return by host and part the mean generations in a saturated micro-batch, or 0 if the part does not fit."""
        hosts, model, config = self.hosts, self.hosts.model, self.config
        free_bytes = hosts.memory_bytes[:, None] - costs.weight_bytes
        with np.errstate(divide="ignore", invalid="ignore"):
            stage_counts = np.minimum(model.compute_range_cost().read_bytes / costs.read_bytes, len(hosts))
            context_counts = np.floor(free_bytes / model.compute_kv_bytes(costs, self._lengths.mean_reserved_tokens))
        sizes = context_counts / (config.micro_batch_count or 2 * stage_counts - 1)
        fits = free_bytes >= model.compute_kv_bytes(costs, self._lengths.max_context_tokens)
        return np.where(fits, np.fmin(sizes, config.max_batch_size), 0)

    def _estimate_mean_step(
        self, speeds: HostSpeed, costs: PartCost, sizes: Numbers, max_tokens: Numbers
    ) -> tuple[Numbers, Floats]:
        """Return the mean output tokens and time of a step of `sizes` generations. Below 1, the host is partly idle.

        A step either only decodes, or also has `prompt_share` of a prompt.
        """
        (prompt_tokens, output_tokens, cached_tokens, *_), counts = self._lengths, np.maximum(sizes, 1)
        chunk_count = np.maximum(1, prompt_tokens / (max_tokens - counts + 1))
        prompts_per_step = np.minimum(
            counts / (output_tokens - 1 + chunk_count), max_tokens / (prompt_tokens + output_tokens - 1)
        )
        prompt_share = np.maximum(prompts_per_step, 1 / chunk_count)
        mixed_share, build_load = prompts_per_step / prompt_share, self.hosts.model.build_step_load
        decode_count = (prompts_per_step * (output_tokens - 1) - (1 - mixed_share) * counts) / mixed_share
        decode_load = build_load(1, cached_tokens, np.maximum(decode_count, 0))
        mixed_s = speeds.compute_step_time_s(costs, decode_load + build_load(prompt_tokens, 0, prompt_share))
        decode_s = speeds.compute_step_time_s(costs, build_load(1, cached_tokens, counts))
        return prompts_per_step * output_tokens * sizes / counts, decode_s + mixed_share * (mixed_s - decode_s)

    def _estimate_unbatched_token_s(self, speeds: HostSpeed, costs: PartCost) -> Floats:
        """Return the time per output token of a generation that runs alone, including its prefill."""
        lengths, build_load = self._lengths, self.hosts.model.build_step_load
        prefill_s = speeds.compute_step_time_s(costs, build_load(lengths.mean_prompt_tokens))
        decode_s = speeds.compute_step_time_s(costs, build_load(1, lengths.mean_cached_tokens))
        return np.asarray(decode_s + (prefill_s - decode_s) / lengths.mean_output_tokens)


class PipelinePlanner:
    """Makes a replica of each path in the deployment's maximum flow. Paths may share hosts."""

    def __init__(
        self, world: World, costs: PipelineCosts, solver: Callable[[DeploymentProblem], Any], streams: list[Stream]
    ) -> None:
        self._costs, self._streams, self._workload = costs, streams, costs.workload
        if not costs.config.cold_start:  # the weights of the first plan were loaded before take-off
            self._workload = replace(costs.workload, load_s=np.zeros_like(costs.workload.load_s))
        self.deployer = Deployer(world, solver, lambda: self._workload)
        self.parts: frozenset[Part] = frozenset()
        self.plans: dict[Layout, ReplicaPlan] = {}

    def update_plans(self, world: World, time_s: float, failed_uavs: frozenset[int]) -> bool:
        """Follow the links and the detected `failed_uavs`. Return whether `parts` or `plans` may have changed."""
        deployer, old_flows = self.deployer, self.deployer.flows_by_path
        live_streams = tuple(stream for stream in self._streams if stream.source not in failed_uavs)
        deployer.update(time_s, live_streams, failed_uavs)
        self._workload = self._costs.workload
        if deployer.flows_by_path is old_flows:
            return False
        ranges = enumerate(deployer.ranges)
        self.parts = frozenset(Part(host, units.first_layer, units.stop_layer) for host, units in ranges if units)
        flows_per_s = {
            tuple(Part(host, first, first + count) for host, first, count in path.stages): flow_per_s
            for path, flow_per_s in deployer.flows_by_path.items()
        }
        self.plans = self._size_replicas(flows_per_s, world.links(time_s, failed_uavs))
        return True

    def _size_replicas(self, flows_per_s: dict[Layout, float], links: LinkState) -> dict[Layout, ReplicaPlan]:
        """Apply Little's law: the least micro-batches fill a path, and the most also queue at each but one host.

        The latter are in proportion to the flows, so that paths divide a shared host as the maximum flow does.
        They are doubled if there is such a host, since the paths' steps then reach it at irregular times.
        """
        counts, cycle_s = {}, 0.0
        for layout, flow_per_s in flows_per_s.items():
            size, step_s = self._costs.estimate_steps(layout)
            nodes, cuts = [part.host for part in layout], [part.stop for part in layout]
            s_per_bit = list(map(links.get_s_per_bit, nodes, nodes[1:] + nodes[:1], strict=True))
            transfer_s = np.nan_to_num(size * self._costs.workload.tensor_bits[cuts] @ s_per_bit, posinf=0)
            latency_s = step_s.sum() + transfer_s + self._costs.hosts.delay_s[nodes].sum()
            counts[layout], cycle_s = (flow_per_s / size, latency_s), max(cycle_s, 2 * latency_s - step_s.max())
        parts = [part for layout in flows_per_s for part in layout]
        cycle_s *= 1 if len(set(parts)) == len(parts) else 2
        return {
            layout: ReplicaPlan(flows_per_s[layout], _round_up(rate * latency_s), _round_up(rate * cycle_s))
            for layout, (rate, latency_s) in counts.items()
        }


def _estimate_wait_s(throughput_per_s: Floats, demand_per_s: float) -> Floats:
    """Return the residual service time per token that an arrival finds, as in an M/D/1 queue.

    Without it, the fastest pipeline fills its hosts with weights, and generations wait for memory for their KV caches.
    """
    service_s = 1 / np.where(throughput_per_s > 0, throughput_per_s, np.inf)
    return np.minimum(demand_per_s * service_s, 1) * service_s / 2


def _round_up(batch_count: float) -> int:
    return max(1, math.ceil(batch_count * (1 - _IDLE_TOLERANCE)))
