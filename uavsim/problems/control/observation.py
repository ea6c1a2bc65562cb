"""The observation that a controller receives at each control interval."""

from typing import NamedTuple

from uavsim.arrays import Bools, Floats, Ints
from uavsim.problems.control.model import ControlModel


class ControlLimits(NamedTuple):
    """The bounds on actions, which are constant over a run. A value beyond its bound is clipped, and counted."""

    actions: tuple[str, ...]  # the actions that apply to the scenario
    max_speed_mps: float
    max_acceleration_mps2: float  # infinite without a limit
    min_separation_m: float
    area_m: tuple[float, float]  # the extent in x and y, from the origin
    min_altitude_m: Floats  # by UAV, above the terrain
    max_altitude_m: Floats
    max_power_w: Floats  # by node: the configured transmit power
    max_frequency_hz: Floats  # by node: the configured frequency, or 0 if it does not compute


class Observation(NamedTuple):
    """What is known at `time_s`. Its arrays are read-only, and stay valid after the controller returns.

    Nodes are indexed in the order UAVs, ground station, sensors, users. In the local observation of the UAV `uav`,
    the entries of a node that it has not heard are NaN, and their `age_s` is infinite.

    Until a failure is detected, the failed UAV keeps its links, and its position, flight energy and load are
    extrapolated. Requests that it has lost may still change other nodes' entries.
    """

    time_s: float
    interval_s: float  # the value of `control.interval`
    num_uavs: int
    ground_index: int
    user_indices: Ints
    labels: tuple[int | str, ...]  # by node: 0, 1, ..., "ground", "user0", ...
    limits: ControlLimits
    model: ControlModel
    sources: Ints  # the nodes at which requests arrive
    hosts: Ints  # the nodes that compute. A user computes only its own requests
    uav: int | None  # None for a global observation

    age_s: Floats  # by node: the age of its entries, which is 0 in a global observation
    positions_m: Floats  # node × (x, y, z)
    velocities_mps: Floats  # node × (x, y, z), over the last mobility step
    rate_bps: Floats  # by sender and receiver: the direct link's rate without contention, or 0
    is_failed: Bools  # by node: only the failures that have been detected
    charge_j: Floats  # by node: infinite without a battery
    backlog_s: Floats  # by node: the time that its processor needs for the work assigned to it
    power_w: Floats  # by node: the current transmit power
    frequency_hz: Floats  # by node: the current frequency, or 0 if it does not compute
    bandwidth_fraction: Floats  # by node: NaN where none is set

    arrived_count: Floats  # by entry of `sources`: requests since the start of the run
    waiting_count: Floats  # by source: requests without a placement
    unfinished_count: Floats  # by source: requests that have arrived and not ended
    oldest_age_s: Floats  # by source: the age of the oldest unfinished request, or 0 without one
    offload: Floats  # source × (host, fraction). The host is −1 where none is set

    @property
    def uav_positions_m(self) -> Floats:
        """The UAVs' rows of `positions_m`."""
        return self.positions_m[: self.num_uavs]

    @property
    def user_positions_m(self) -> Floats:
        """The users' rows of `positions_m`."""
        return self.positions_m[self.user_indices]
