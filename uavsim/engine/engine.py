"""The engine: it moves, fails and repairs the nodes of a world, and executes transfers and computations on them."""

import math
from collections.abc import Callable, Mapping
from itertools import count
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np
import simpy
from numpy.typing import ArrayLike
from simpy.core import StopSimulation

from uavsim.arrays import Floats, Ints, as_read_only_array
from uavsim.engine.jobs import Job, StepSequence
from uavsim.engine.kernel.queries import read_usage
from uavsim.engine.kernel.state import COMPUTE, NONE, SEND
from uavsim.engine.kernel_adapter import KernelAdapter
from uavsim.engine.scheduler import EventPriority, InstantScheduler
from uavsim.world import World
from uavsim.world.failures import Outage
from uavsim.world.routing_functions import LinkGraph

_MAX_TAG = 2**47 - 1  # an EventPriority plus a tag must be less than the next EventPriority
_INTEGER_TYPES = (int, np.integer)
_MAX_IMMEDIATE_JOB_COUNT = 1_000_000


class NodeUsage(NamedTuple):
    """Resource usage by node up to the current time, including running jobs.

    `send_s` and `receive_s` are airtime, summed under the `ideal` medium. The hop counts are their rates of increase.
    """

    compute_s: Floats
    send_s: Floats
    receive_s: Floats
    sent_bits: Floats
    running_computation_count: Floats  # per core, like `compute_s`
    outgoing_hop_count: Floats
    incoming_hop_count: Floats


class JobEvent(simpy.Event):
    """A SimPy event that succeeds with its Job when the job ends. Exiting a `with` block cancels the job."""

    def __init__(self, engine: Engine, node: int, tag: int) -> None:
        super().__init__(engine.env)
        self._engine, self.job = engine, Job(node, tag, self, engine.scheduler.now_s)

    def cancel(self) -> None:
        """Cancel the job if it has not ended, which frees its processor or radio, and trigger this event."""
        if self.job.kernel_index != NONE:
            self._engine.cancel_job(self.job)
        if not self.triggered:
            self.succeed(self.job)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()


class Engine:
    """Simulates nodes and jobs; requests and epochs belong to missions.

    `send` and `compute` start single-step jobs, which are SimPy events. A plan job is a sequence of such steps that
    runs in the kernel without Python. The `on_failure` listeners are called before any lost job is reported.
    """

    def __init__(self, world: World, horizon_s: float) -> None:
        self.world, self.env = world, simpy.Environment()
        self.links = world.links(0.0, frozenset())
        self.last_failure_s = [-math.inf] * len(world.nodes)
        self.outages: list[Outage] = []  # the outages that have ended
        self.on_failure: list[Callable[[int], None]] = []
        self.on_repair: list[Callable[[int], None]] = []
        self.on_link_change: list[Callable[[], None]] = []
        self.on_power_change: list[Callable[[], None]] = []  # called before `on_link_change`
        self.on_frequency_change: list[Callable[[], None]] = []
        self.frequency_hz = world.nodes.frequency_hz  # by node, and NaN unless it computes. A change replaces the array
        self.bandwidth_fraction = as_read_only_array(np.full(len(world.nodes), np.nan))  # likewise; NaN if unset
        self.is_aborted = False  # whether an error ends the run before its mission does
        self.on_plan_lost: list[Callable[[Job], None]] = []
        self.on_end: list[Callable[[], None]] = []  # called before the remaining jobs are cancelled
        # A job count threshold, and the listener that is called when a submission exceeds it.
        self.job_count_trigger: tuple[float, Callable[[], None]] = (math.inf, lambda: None)
        self.adapter = KernelAdapter(world.scenario, self.links, self._report_lost_plan)
        self.scheduler = InstantScheduler(self.env, self.adapter, horizon_s)
        self.scheduler.process.callbacks.append(self._end_run)
        self._node_indices = {key: index for index, label in enumerate(world.nodes.labels) for key in (index, label)}
        self._link_change_events: list[tuple[simpy.Event, int]] = []
        self._default_tags = count(-_MAX_TAG)
        self._immediate_time_s, self._immediate_job_count = 0.0, 0
        self._has_ended = False
        self._permanently_failed_uavs: set[int] = set()
        if flight := world.flight:
            flight.start(lambda: self.scheduler.now_s)
            self.on_failure.append(flight.stop_uav)
            self.on_repair.append(flight.resume_uav)
        if world.is_time_varying:
            self.scheduler.schedule(world.link_step_s, EventPriority.MOVEMENT, self._move_nodes, 1)
        for uav, start_s, end_s in world.outages:
            self.scheduler.schedule(start_s, EventPriority.FAILURE + uav, self.fail_uav, uav)
            self.scheduler.schedule(end_s, EventPriority.FAILURE + uav, self._repair_uav, uav)

    @property
    def now_s(self) -> float:
        """The simulated time."""
        return self.scheduler.now_s

    @property
    def failed_uavs(self) -> frozenset[int]:
        """The indices of the UAVs that are down."""
        return self.links.failed_uavs

    @property
    def is_finished(self) -> bool:
        """Whether the run has ended."""
        return self._has_ended

    def get_link_graph(self) -> LinkGraph:
        """Return a new networkx graph of the operational nodes and their current links."""
        return self.links.build_graph()

    def send(self, source: int | str, target: int | str, bits: float, *, tag: int | None = None) -> JobEvent:
        """Transfer `bits` from `source` to `target`, hop by hop. The transfer waits at any node that has no route.

        Jobs that become ready in the same instant start in order of `tag`, which `activity.csv` shows.
        """
        return self._submit_job(SEND, self._get_node_index(source), self._get_node_index(target), bits, tag)

    def compute(self, node: int | str, duration_s: float, *, tag: int | None = None) -> JobEvent:
        """Queue a computation that occupies a core of `node` for `duration_s`."""
        node_index = self._get_node_index(node)
        return self._submit_job(COMPUTE, node_index, node_index, duration_s, tag)

    def set_velocity(self, velocity_mps: ArrayLike) -> None:
        """Command `velocity_mps` (UAV × 3) from the next mobility step that starts, within the limits in `control`."""
        if not (flight := self.world.flight):
            raise ValueError('velocity_mps requires mobility.model = "controlled"')
        command_mps, shape = np.asarray(velocity_mps, np.float64), (self.world.ground_index, 3)
        if command_mps.shape != shape:
            raise ValueError(f"velocity_mps must have the shape {shape}, not {command_mps.shape}")
        if np.count_nonzero(is_finite := np.isfinite(command_mps)) < command_mps.size:
            uav = is_finite.all(axis=1).argmin()
            raise ValueError(f"velocity_mps of UAV {uav} must be finite, not {command_mps[uav].tolist()}")
        self._check_running("velocities cannot change")
        flight.set_command(command_mps)
        self.scheduler.request_instant()

    def set_frequency[Node: (int, str, int | str)](self, frequency_hz: Mapping[Node, float]) -> None:
        """Set the clock frequency of each host in `frequency_hz` from now on. Running computations follow."""
        new_frequency_hz, nominal_hz = self.frequency_hz.copy(), self.world.nodes.frequency_hz
        for node, node_frequency_hz in frequency_hz.items():
            if math.isnan(nominal_hz[index := self._get_node_index(node)]):
                raise ValueError(f"node {node!r} does not compute, so it has no frequency_hz")
            if not 0 < node_frequency_hz < math.inf:
                raise ValueError(f"frequency_hz of node {node!r} must be finite and positive, not {node_frequency_hz}")
            new_frequency_hz[index] = node_frequency_hz
        self._check_running("frequencies cannot change")
        if new_frequency_hz.tobytes() != self.frequency_hz.tobytes():
            self.frequency_hz = as_read_only_array(new_frequency_hz)
            self.adapter.set_speed_factors(np.where(nominal_hz > 0, new_frequency_hz / nominal_hz, 1.0), self.now_s)
            for listener in self.on_frequency_change:
                listener()
            self.scheduler.request_instant()

    def set_transmit_power[Node: (int, str, int | str)](self, power_w: Mapping[Node, float]) -> None:
        """Set the transmit power of each node in `power_w` from now on. Links, routes and running hops follow.

        A power of 0 removes the node's outgoing links. Each call recomputes the links, so set all nodes in one call.
        """
        new_power_w = self.world.transmit_power_w.copy()
        for node, node_power_w in power_w.items():
            if not 0 <= node_power_w < math.inf:
                raise ValueError(f"power_w of node {node!r} must be finite and at least 0, not {node_power_w}")
            new_power_w[self._get_node_index(node)] = node_power_w
        self._check_running("the transmit power cannot change")
        if (new_power_w != self.world.transmit_power_w).any():
            self.world.set_transmit_power_w(as_read_only_array(new_power_w))
            for listener in self.on_power_change:
                listener()
            self._report_jobs(self._update_links(self.failed_uavs))
            self.scheduler.request_instant()

    def set_bandwidth_fraction[Node: (int, str, int | str)](self, fractions: Mapping[Node, float | None]) -> None:
        """Set the fraction of its receiver's bandwidth that each sender in `fractions` gets. None unsets it.

        It requires `radio.medium = "ofdma"`. If the fractions of a receiver's current senders exceed 1 in total, they
        are scaled down to 1. Senders without a fraction divide the remainder equally. A hop at the fraction 0 pauses.
        """
        if (medium := self.world.scenario.radio.medium) != "ofdma":
            raise ValueError(f'bandwidth fractions require radio.medium = "ofdma", not "{medium}"')
        new_fractions = self.bandwidth_fraction.copy()
        for node, fraction in fractions.items():
            if fraction is not None and not 0 <= fraction <= 1:
                raise ValueError(f"the bandwidth fraction of node {node!r} must be from 0 to 1, not {fraction}")
            new_fractions[self._get_node_index(node)] = math.nan if fraction is None else fraction
        self._check_running("bandwidth fractions cannot change")
        self.adapter.kernel.nodes["bandwidth_fraction"] = self.bandwidth_fraction = as_read_only_array(new_fractions)
        self._report_jobs(self.adapter.update_links(self.links, self.now_s))
        self.scheduler.request_instant()

    def wait_until(self, time_s: float, priority: int = EventPriority.DECISION) -> simpy.Event:
        """Return an event at the later of `time_s` and `now_s`. `priority` orders the event within its instant."""
        if math.isnan(time_s):
            raise ValueError("time_s must be a number, not nan")
        event = simpy.Event(self.env)
        self.scheduler.schedule(max(time_s, self.scheduler.now_s), priority, event)
        return event

    def wait_for_link_change(self, priority: int = EventPriority.DECISION) -> simpy.Event:
        """Return an event at the next movement, failure or repair that may change the links."""
        event = simpy.Event(self.env)
        self._link_change_events.append((event, priority))
        return event

    def submit_plan_jobs(self, steps: StepSequence, tags: Ints, frame_key: int = NONE) -> int:
        """Reserve `steps` and start a plan job for each tag. Return the last job's kernel index.

        The caller must truncate a job when a node of a remaining step fails.
        """
        kernel_index = self.adapter.submit_plan_jobs(steps, tags, self.scheduler.now_s, frame_key)
        self.notify_submission()
        return kernel_index

    def get_unobserved_until_s(self) -> float:
        """Return a time before which, after the current timer, only the kernel runs, whatever plan jobs it gets."""
        if self.failed_uavs or self.job_count_trigger[0] < math.inf:  # a job could be lost, or call the listener
            return self.now_s
        return self.scheduler.get_run_ahead_end_s()

    def cancel_job(self, job: Job) -> None:
        """Cancel a job that has not ended, and set its durations. Its `on_end` handler is not called."""
        self.adapter.cancel_job(job.kernel_index, self.now_s)
        self.scheduler.request_instant()

    def read_usage(self) -> NodeUsage:
        usage = np.zeros((len(NodeUsage._fields), len(self.last_failure_s)))
        read_usage(self.adapter.kernel, usage, self.now_s)
        return NodeUsage(*usage)

    def fail_uav(self, uav: int, *, is_permanent: bool = False) -> None:
        """Remove `uav` from the link graph, and abort its computations and the transfers located at or sent to it."""
        if is_permanent:
            self._permanently_failed_uavs.add(uav)
        if uav in self.failed_uavs:
            return
        self.last_failure_s[uav] = self.now_s
        lost_jobs = self.adapter.fail_node(uav, self.now_s) + self._update_links(self.failed_uavs | {uav})
        for listener in self.on_failure:
            listener(uav)
        self._report_jobs(lost_jobs)
        self.scheduler.request_instant()

    def _check_running(self, consequence: str) -> None:
        if self._has_ended:
            raise RuntimeError(f"the simulation ended at {self.now_s:g} s, so {consequence}")

    def _get_node_index(self, node: int | str) -> int:
        if (index := self._node_indices.get(node)) is not None:
            return index
        last_uav, other_labels = self.world.ground_index - 1, self.world.nodes.labels[self.world.ground_index :]
        raise ValueError(f"there is no node {node!r}: use a UAV from 0 to {last_uav}, or one of {list(other_labels)}")

    def _submit_job(self, kind: int, node: int, target: int, amount: float, tag: int | None) -> JobEvent:
        if not 0 <= amount < math.inf:
            raise ValueError(f"{'bits' if kind == SEND else 'duration_s'} must be finite and at least 0, not {amount}")
        if tag is not None and not (isinstance(tag, _INTEGER_TYPES) and 0 <= tag <= _MAX_TAG):
            raise ValueError(f"tag must be an integer from 0 to {_MAX_TAG}, not {tag!r}")
        self._check_running("no job can start")
        event = JobEvent(self, node, next(self._default_tags) if tag is None else int(tag))
        failed_uavs = self.links.failed_uavs
        if node in failed_uavs or target in failed_uavs:
            self._end_immediately(event.job, node if node in failed_uavs else target)
        elif kind == SEND and node == target:
            self._end_immediately(event.job, None)
        else:
            self.adapter.submit_job(event.job, kind, target, amount)
            self.notify_submission()
        return event

    def notify_submission(self) -> None:
        max_job_count, listener = self.job_count_trigger
        if self.adapter.job_count > max_job_count:
            listener()
        self.scheduler.request_instant()

    def _end_immediately(self, job: Job, failed_node: int | None) -> None:
        job.outcome, job.failed_node, job.end_s = "done" if failed_node is None else "lost", failed_node, job.start_s
        self._immediate_job_count = self._immediate_job_count + 1 if job.end_s == self._immediate_time_s else 1
        self._immediate_time_s = job.end_s
        if self._immediate_job_count > _MAX_IMMEDIATE_JOB_COUNT:
            reason = f"{_MAX_IMMEDIATE_JOB_COUNT:,} jobs ended with zero duration at {job.end_s:g} s"
            raise RuntimeError(f"{reason}. A process that retries a lost job must yield a timeout between attempts")
        self._report_jobs([job])

    def _repair_uav(self, uav: int) -> None:
        if uav in self.failed_uavs and uav not in self._permanently_failed_uavs:
            self._record_outage(uav)
            self._report_jobs(self._update_links(self.failed_uavs - {uav}))
            for listener in self.on_repair:
                listener(uav)

    def _move_nodes(self, link_step: int) -> None:
        if self.world.has_link_change_at(link_step):
            self._report_jobs(self._update_links(self.failed_uavs))
        next_step = link_step + 1
        self.scheduler.schedule(next_step * self.world.link_step_s, EventPriority.MOVEMENT, self._move_nodes, next_step)

    def _update_links(self, failed_uavs: frozenset[int]) -> list[Job]:
        """Load the links of the current time, and return the transfer jobs that the link change aborts."""
        self.links = self.world.links(self.now_s, failed_uavs)
        lost_jobs = self.adapter.update_links(self.links, self.now_s)
        for listener in self.on_link_change:
            listener()
        for event, priority in self._link_change_events:
            self.scheduler.schedule(self.now_s, priority, event)
        self._link_change_events.clear()
        return lost_jobs

    def _report_jobs(self, jobs: list[Job]) -> None:
        for job in sorted(jobs, key=attrgetter("tag")):
            if isinstance(job.on_end, simpy.Event):
                self.scheduler.schedule(self.now_s, EventPriority.WORK + job.tag, job.on_end, job)
            elif job.on_end:
                job.on_end(job)

    def _report_lost_plan(self, job: Job) -> None:
        for listener in self.on_plan_lost:
            listener(job)

    def _end_run(self, _: simpy.Event) -> None:
        self._has_ended = True
        for listener in self.on_end:
            listener()
        for job in self.adapter.cancel_running_jobs(self.now_s):
            if isinstance(job.on_end, simpy.Event):
                callbacks = job.on_end.succeed(job).callbacks  # end an `env.run(until=event)`, but resume no process
                callbacks[:] = [callback for callback in callbacks if callback == StopSimulation.callback]
        for uav in sorted(self.failed_uavs):
            self._record_outage(uav)

    def _record_outage(self, uav: int) -> None:
        self.outages.append(Outage(uav, self.last_failure_s[uav], self.now_s))
