"""The models with which a controller can look ahead."""

from typing import NamedTuple, Protocol

from uavsim.arrays import Bools, Floats, Ints


class Workload(NamedTuple):
    """The configured requests, by entry of `Observation.sources`. Sizes are means per request."""

    rate_per_s: Floats
    input_bits: Floats
    result_bits: Floats
    cycles: Floats  # MACs for a neural network
    is_divisible: Bools
    destination: Ints  # the node that receives the result
    deadline_s: Floats  # infinite without a deadline
    compute_s: Floats  # source × node: a whole request at the configured frequency; infinite where it cannot run


class ControlModel(Protocol):
    """The world's own link and energy functions, and the hardware. No result depends on a later random sample.

    Link predictions use the current powers and shadowing, and the mean fading. In a local observation they assume nodes
    at rest and no shadowing, at the heard powers or else the configured ones.
    """

    @property
    def workload(self) -> Workload:
        """The configured requests of each source."""

    @property
    def cycles_per_s(self) -> Floats:
        """The speed of one core at the configured frequency, by node. It is 0 for a node that does not compute."""

    @property
    def core_count(self) -> Ints:
        """The number of cores, by node."""

    @property
    def capacitance(self) -> Floats:
        """κ by node: a cycle at the frequency f takes the energy κ f²."""

    @property
    def medium(self) -> str:
        """The value of `radio.medium`."""

    def predict_rates_bps(self, positions_m: Floats) -> Floats:
        """Return the rates of the direct links, by sender and receiver, with the nodes at `positions_m` (node × 3)."""

    def predict_moved_rates_bps(self, positions_m: Floats, nodes: Ints, candidates_m: Floats) -> Floats:
        """Like `predict_rates_bps`, for candidates that each move one node: `nodes[k]` to `candidates_m[k]`.

        The result is indexed by direction (from the moved node, to it), candidate and the link's other node.
        """

    def compute_flight_power_w(self, speed_mps: Floats | float) -> Floats:
        """Return each UAV's power for level flight at `speed_mps`: a scalar, or an array whose last axis is the UAV."""

    def compute_elevations_m(self, points_m: Floats) -> Floats:
        """Return the terrain's z under `points_m`, which have x and y first on their last axis."""
