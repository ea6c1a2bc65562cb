"""The deployment problem and its solution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from uavsim.arrays import Floats, Ints, as_read_only_array
from uavsim.errors import InputError

DEFAULT_DEPLOYMENT_SOLVER = "pipeline"
MAX_HOST_COUNT = 1_000
MAX_RANGE_COUNT = 10**7  # hosts × layers × the maximum layer count of a host
TERMINAL = -1  # as a sender, the source of requests; as a receiver, their sink


class LayerRange(NamedTuple):
    """The consecutive layers that a host keeps loaded."""

    first_layer: int
    layer_count: int

    @property
    def stop_layer(self) -> int:
        """The layer after the last one."""
        return self.first_layer + self.layer_count


type Ranges = Sequence[Sequence[int] | None]  # by host, a first layer and a layer count, or None for an idle host


def deploys[FactoryT: Callable[..., Any]](solver: FactoryT) -> FactoryT:
    """Declare that the function or class `solver` solves deployment problems."""
    cast(Any, solver).problem_kind = "deployment"
    return solver


@dataclass(frozen=True, eq=False)
class DeploymentProblem:
    """Assign each host one range of layers, or none, to maximise the flow of requests through all layers.

    A host sends only to hosts whose range starts where its own ends. Cut c is the input of layer c.
    """

    throughput_per_s: Floats  # by host, first layer and layer count − 1. It is 0 if the host cannot hold the range
    source_per_s: Floats  # by host, the capacity into layer 0
    sink_per_s: Floats  # by host, the capacity out of the last layer
    link_per_s: Floats  # by sender and receiver, the capacity for tensors of size 1
    tensor_sizes: Floats  # by cut, from the input to the result. They divide `link_per_s`, and multiply `airtime_s`
    airtime_s: Floats  # by sender, receiver and medium, for a tensor of size 1. The last row and column are TERMINAL
    latency_s: Floats  # like `throughput_per_s`: the time of one request, which is infinite if the range does not fit
    demand_per_s: float  # a throughput that suffices, so that a solver may prefer less latency to more throughput

    @classmethod
    def from_arrays(
        cls,
        layer_count: int,
        throughput_per_s: Sequence[ArrayLike] | Floats,
        link_per_s: ArrayLike,
        source_per_s: ArrayLike = np.inf,
        sink_per_s: ArrayLike = np.inf,
        tensor_sizes: ArrayLike = 1.0,
        airtime_s: ArrayLike | None = None,
        *,
        latency_s: Floats | None = None,
        demand_per_s: float = np.inf,
    ) -> DeploymentProblem:
        """Build from lists or arrays. A host's throughput is by layer count, or by first layer and layer count.

        `latency_s` is by host, first layer and layer count. It defaults to the reciprocal of the throughput.
        """
        tables = [np.atleast_2d(np.asarray(table, np.float64))[:, :layer_count] for table in throughput_per_s]
        host_count, max_count = len(tables), max([1, *(table.shape[1] for table in tables)])
        if host_count * layer_count * max_count > MAX_RANGE_COUNT:
            reason = f"{host_count} hosts × {layer_count} first layers × {max_count} layer counts exceed the limit"
            raise InputError(f"{reason} of {MAX_RANGE_COUNT:,} ranges. Merge adjacent layers, or use fewer hosts.")
        throughput = np.zeros((host_count, layer_count, max_count))
        for host, table in enumerate(tables):
            throughput[host, :, : table.shape[1]] = table
        throughput[:, np.add.outer(np.arange(layer_count), np.arange(max_count)) >= layer_count] = 0
        links = np.full((host_count, host_count), link_per_s, np.float64)
        np.fill_diagonal(links, 0)
        source, sink = (np.full(host_count, values, np.float64) for values in (source_per_s, sink_per_s))
        sizes = np.full(layer_count + 1, tensor_sizes, np.float64)
        airtime = np.zeros((host_count + 1, host_count + 1, 0)) if airtime_s is None else np.array(airtime_s, order="C")
        with np.errstate(divide="ignore", over="ignore"):
            times_s = np.where(throughput, 1 / throughput if latency_s is None else latency_s[..., :max_count], np.inf)
        arrays: list[Any] = [throughput, source, sink, links, sizes, airtime, times_s]
        fields: list[Any] = [*(as_read_only_array(array) for array in arrays), demand_per_s]
        return cls(*fields)

    @property
    def host_count(self) -> int:
        """The number of hosts."""
        return len(self.source_per_s)

    @property
    def layer_count(self) -> int:
        """The number of layers in the model."""
        return len(self.tensor_sizes) - 1

    @property
    def medium_count(self) -> int:
        """The number of media whose airtime the links share."""
        return int(self.airtime_s.shape[2])

    def get_throughput_per_s(self, host: int, first_layer: int, layer_count: int) -> float:
        """Return the throughput of `host` on a range, or 0 if it cannot hold that range."""
        if 0 <= first_layer < self.layer_count and 1 <= layer_count <= self.throughput_per_s.shape[2]:
            return float(self.throughput_per_s[host, first_layer, layer_count - 1])
        return 0.0

    def has_equal_layers(self) -> bool:
        """Return whether each host's throughput depends only on its layer count."""
        is_in_model = np.add.outer(*map(np.arange, self.throughput_per_s.shape[1:])) < self.layer_count
        return np.allclose(self.throughput_per_s, self.throughput_per_s[:, :1] * is_in_model, rtol=1e-9, atol=0)

    def compute_max_layer_counts(self) -> Ints:
        """Return the longest range that fits, by host and first layer."""
        counts = np.arange(1, self.throughput_per_s.shape[2] + 1)
        return np.asarray((counts * (self.throughput_per_s > 0)).max(axis=2), np.int64)

    def list_ranges(self, host: int) -> list[LayerRange]:
        """Return every range that `host` can hold."""
        return [LayerRange(first, index + 1) for first, index in np.argwhere(self.throughput_per_s[host]).tolist()]


@dataclass(frozen=True)
class Deployment:
    """The range of each host, with the solver's status and upper bound. A solver may also return only the ranges."""

    ranges: Ranges
    status: Literal["optimal", "feasible"] = "feasible"
    upper_bound_per_s: float | None = None
