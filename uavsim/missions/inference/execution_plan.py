"""The steps of the plan job that executes a placement, and the progress of a request whose plan job was truncated."""

from dataclasses import dataclass, field
from typing import Final, NamedTuple, Self

from uavsim.engine.jobs import Job, Step, StepSequence
from uavsim.engine.kernel.state import COMPUTE, DELAY, NONE, SEND, WAIT
from uavsim.models import ModelProfile
from uavsim.problems import Request, Segment

WHOLE_TASK: Final = NONE  # the `part` of a job that runs a whole request
REMOTE_PART, LOCAL_PART = range(2)


def compute_part_size(size: int, fraction: float, part: int) -> int:
    """Return the share of `part` in a task's `size`, if `fraction` of the task leaves its source."""
    remote_size = round(size * fraction)
    return size if part == WHOLE_TASK else remote_size if part == REMOTE_PART else size - remote_size


class ExecutionPlan(NamedTuple):
    """The remaining work of a placed request. Requests with equal placements share one instance."""

    segments: tuple[Segment, ...]
    result_bits: int
    steps: StepSequence
    host_indices: tuple[int, ...]
    destination: int | None  # as in Request

    @classmethod
    def from_segments(
        cls, request: Request, segments: tuple[Segment, ...], layer_offset: int, ground_index: int, wait_s: float
    ) -> Self:
        """`layer_offset` is the kernel's index of the first layer of the request's whole model."""
        steps, node, result_bits = [], request.source, request.model.layers[-1].output_bits
        for segment in segments:
            if segment.host != node:
                steps.append(Step(SEND, node := segment.host, segment.input_bits))
            if segment.delay_s:
                steps.append(Step(DELAY, 0, segment.delay_s))
            steps.append(build_compute_step(segment, layer_offset))
        if node != (target := ground_index if request.destination is None else request.destination):
            steps.append(Step(SEND, target, result_bits))
        if wait_s or not steps:
            steps.insert(0, Step(WAIT, 0, wait_s))
        host_indices = tuple(segment.host for segment in segments)
        return cls(segments, result_bits, StepSequence(request.source, steps), host_indices, request.destination)


def build_compute_step(segment: Segment, layer_offset: int) -> Step:
    layers = layer_offset + (segment.stop if segment.is_task else segment.start), layer_offset + segment.stop
    return Step(COMPUTE, segment.host, segment.nominal_time_s, segment.memory_bytes, segment.work, *layers)


class TensorCopy(NamedTuple):
    """A tensor that a request can resume from, unless `node` has failed at or after `stored_s`."""

    node: int
    stored_s: float


@dataclass(slots=True, eq=False)
class RecoveryState:
    """A request from its first interruption to its end. Any other request has only an id and a record."""

    request_id: int
    model: ModelProfile
    destination: int | None  # as in Request
    source_copy: TensorCopy  # the model's input
    producer_copy: TensorCopy  # the output of the last completed segment, on its host
    current_copy: TensorCopy  # the newest tensor, on the last node that it reached
    idle_since_s: float
    completed_layer_count: int = 0  # the number of layers applied to produce `current_copy`
    completed_hosts: tuple[int, ...] = ()
    pending_segments: list[Segment] = field(default_factory=list)  # segments that are reserved but not completed
    job: Job | None = None  # the truncated plan job, until its last step ends
    resume_time_s: float | None = None  # not None while the request depends on a failed UAV
    plan_segments: tuple[Segment, ...] = ()  # the segments of the latest placement
    computation_count: int = 0  # the number of completed `plan_segments`

    def defer_resume(self, time_s: float) -> None:
        """Mark the request as dependent on a failed UAV, so that it resumes no earlier than `time_s`."""
        self.resume_time_s = max(self.resume_time_s or 0.0, time_s)

    def record_computations(self, computation_count: int, end_s: float) -> None:
        """Record that the first `computation_count` of `plan_segments` were completed by `end_s`."""
        for segment in self.plan_segments[self.computation_count : computation_count]:
            self.pending_segments.remove(segment)
            self.completed_hosts += (segment.host,)
            self.completed_layer_count, self.producer_copy = segment.stop, TensorCopy(segment.host, end_s)
        self.computation_count = computation_count
