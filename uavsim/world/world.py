"""The state of a run that is independent of the solver."""

import math
from functools import lru_cache

import numpy as np

from uavsim.arrays import Floats, Ints, as_read_only_array
from uavsim.errors import InputError, add_error_context
from uavsim.scenario import TIME_EPSILON_S, Scenario
from uavsim.world.channel.paths import GeometrySnapshot
from uavsim.world.controlled_flight import ControlledFlight
from uavsim.world.failures import schedule_outages
from uavsim.world.links import LinkState
from uavsim.world.mobility.trajectories import build_trajectories
from uavsim.world.mobility.users import build_user_trajectories
from uavsim.world.nodes import NodeAttributes
from uavsim.world.radio import LinkBudget, LinkMatrices
from uavsim.world.routing_functions import ROUTING_FUNCTIONS, LinkGraph
from uavsim.world.terrain import load_terrain

_MAX_PREDICTION_SAMPLES = 15


class World:
    """The trajectories, links and outages of a scenario and its seed, as functions of time.

    A controlled `flight` is known only up to the current time of its simulation.
    """

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.ground_index = scenario.num_uavs
        first_user = self.ground_index + 1 + len(scenario.sensors)
        self.user_indices = range(first_user, first_user + scenario.num_users)
        self._is_mobile = is_mobile = scenario.has_mobile_nodes
        # A link step is queried with at most three sets of failed UAVs: the actual, the detected and the empty set.
        self._get_links = lru_cache(maxsize=3)(self._build_links)
        self._get_predicted_links = lru_cache(maxsize=2)(self._build_predicted_links)
        self._get_positions_m = lru_cache(maxsize=2)(self._build_positions_m)
        self._get_matrices = lru_cache(maxsize=1)(self._compute_matrices)
        self._get_snr_db = lru_cache(maxsize=1)(self._compute_snr_db)
        self._get_nearest_uavs = lru_cache(maxsize=1)(self._find_nearest_uavs)
        area, radio, mobility = scenario.area, scenario.radio, scenario.mobility
        # The link step is the shorter of the mobility step and the radio step, and divides the longer.
        radio_step_s = radio.step_s or mobility.step_s
        self._link_steps_per_move = max(1, round(mobility.step_s / radio_step_s)) if is_mobile else 1
        self.link_step_s = mobility.step_s / self._link_steps_per_move if is_mobile else radio_step_s
        self._link_steps_per_sample = round(radio_step_s / self.link_step_s)
        self._needs_velocities = is_mobile and bool(radio.doppler or radio.losses)
        self._hot_centres_m = np.array([area.compute_cell_centre_m(cell) for cell in area.hot_cells]).reshape(-1, 1, 2)
        with add_error_context(file=scenario.source_name):
            routing = radio.routing
            self._routing = ROUTING_FUNCTIONS.get(routing) if isinstance(routing, str) else routing.load_member()
            self.terrain = load_terrain(scenario)
            self.nodes = NodeAttributes.from_scenario(scenario, self.terrain)
            control = scenario.control if mobility.model == "controlled" else None
            self.flight = ControlledFlight(scenario, control, self.terrain) if control else None
            self.trajectories = self.flight or build_trajectories(scenario, self.terrain)
            self.user_trajectories = build_user_trajectories(scenario, self.terrain)
            self._link_budget = LinkBudget(
                radio, self.nodes.transmit_power_w, self.nodes.is_airborne, scenario.seed, terrain=self.terrain
            )
            self.outages = schedule_outages(scenario, self._find_request_sources)
        self.transmit_power_w = self.nodes.transmit_power_w

    @property
    def is_time_varying(self) -> bool:
        """Whether links may change from one link step to the next."""
        return self._is_mobile or self.scenario.radio.is_time_varying

    def set_transmit_power_w(self, power_w: Floats) -> None:
        """Compute all links, at any time, with `power_w` by node from now on."""
        self.transmit_power_w = power_w
        self._link_budget.set_transmit_power_w(power_w)
        for cached_function in (self._get_links, self._get_predicted_links, self._get_matrices, self._get_snr_db):
            cached_function.cache_clear()

    def has_link_change_at(self, link_step: int) -> bool:
        """Return whether the links at `link_step` may differ from the links at `link_step - 1`."""
        if self.scenario.radio.is_time_varying and link_step % self._link_steps_per_sample == 0:
            return True
        step, remainder = divmod(link_step, self._link_steps_per_move)
        if remainder:
            return False
        if self._get_positions_m(step - 1).tobytes() != self._get_positions_m(step).tobytes():
            return True
        return self._needs_velocities and bool(self._compute_displacements_m(step - 1).any())  # the swarm has stopped

    def get_link_step(self, time_s: float) -> int:
        """Return the index of the link step at `time_s`. It is always 0 if the links never change."""
        if time_s < 0:
            raise InputError(f"time_s is {time_s:g}, but must be at least 0.")
        return math.floor((time_s + TIME_EPSILON_S) / self.link_step_s) if self.is_time_varying else 0

    def get_mobility_step(self, time_s: float) -> int:
        """Return the index of the mobility step at `time_s`. It is always 0 if no node moves."""
        return self._convert_to_mobility_step(self.get_link_step(time_s))

    def positions_m(self, time_s: float) -> Floats:
        """Return the x, y and z at `time_s` of each UAV, then of the ground station, the sensors and the users."""
        return self._get_positions_m(self.get_mobility_step(time_s))

    def get_velocities_mps(self, time_s: float) -> Floats:
        """Return each node's mean velocity over the last mobility step that has ended by `time_s`, or else 0."""
        step = self.get_mobility_step(time_s)
        displacements_m = self._get_positions_m(step) - self._get_positions_m(max(step - 1, 0))
        return as_read_only_array(displacements_m / self.scenario.mobility.step_s)

    def get_failed_uavs(self, time_s: float) -> frozenset[int]:
        return frozenset(outage.uav for outage in self.outages if outage.is_active_at(time_s))

    def links(self, time_s: float, failed_uavs: frozenset[int] | None = None) -> LinkState:
        """Return the links and routes at `time_s` without `failed_uavs`, which defaults to the UAVs in an outage."""
        failed_uavs = self.get_failed_uavs(time_s) if failed_uavs is None else failed_uavs
        return self._get_links(self.get_link_step(time_s), failed_uavs)

    def predict_links(self, time_s: float, failed_uavs: frozenset[int], horizon_s: float) -> LinkState:
        """Return the links at `time_s`, with their mean rates over `horizon_s` if each UAV keeps its last velocity.

        No random sample for a later time or another position is used: fading has its mean, and shadowing is constant.
        """
        link_step = self.get_link_step(time_s)
        if horizon_s and (link_step or self.scenario.radio.is_time_varying):
            return self._get_predicted_links(link_step, failed_uavs, horizon_s)
        return self._get_links(link_step, failed_uavs)

    def predict_rates_bps(self, positions_m: Floats, time_s: float) -> Floats:
        """Return the direct links' rates with the nodes at `positions_m`, by node or by candidate and node.

        Shadowing and velocities are those at `time_s`, and fading has its mean.
        """
        return self._link_budget.compute_rates_bps(self._build_forecast(time_s, positions_m))

    def predict_moved_rates_bps(
        self, nodes: Ints, positions_m: Floats, time_s: float, base_positions_m: Floats | None = None
    ) -> Floats:
        """Return the rates from and to `nodes[k]` if it alone moves to `positions_m[k]`, by direction, k and node.

        The others are at `base_positions_m`, by default their positions at `time_s`.
        """
        forecast = self._build_forecast(
            time_s, self.positions_m(time_s) if base_positions_m is None else base_positions_m
        )
        return self._link_budget.compute_moved_rates_bps(forecast, nodes, positions_m)

    def foreseen_links(self, now_s: float, time_s: float, failed_uavs: frozenset[int]) -> LinkState:
        """Return the links at `time_s`, from the true trajectories but with no random sample from after `now_s`.

        A controlled flight has no future, so it gives the links at `now_s`.
        """
        current_step = self.get_link_step(now_s)
        link_step = self.get_link_step(min(now_s, time_s) if self.flight else time_s)
        if link_step <= current_step:
            return self._get_links(link_step, failed_uavs)
        current_geometry, future_geometry = self._build_geometry(current_step), self._build_geometry(link_step)
        forecast = future_geometry._replace(
            time_s=current_geometry.time_s, sample_step=None, shadowing_positions_m=current_geometry.positions_m
        )
        matrices = self._link_budget.compute_matrices(forecast)
        return LinkState(self.nodes, future_geometry.positions_m, matrices, failed_uavs, self._routing)

    def snr_db(self, time_s: float) -> Floats:
        """Return each direct link's received power over thermal noise, by sender and receiver, ignoring failures.

        The value is -inf without a link, and NaN where the radio model gives only a rate.
        """
        return self._get_snr_db(self.get_link_step(time_s))

    def link_graph(self, time_s: float) -> LinkGraph:
        """Return the directed networkx graph of the operational UAVs and "ground", weighted in seconds per bit."""
        return self.links(time_s).build_graph()

    def find_nearest_uav(
        self, hot_cell_index: int, time_s: float, failed_uavs: frozenset[int], range_m: float | None
    ) -> int | None:
        """Return the operational UAV horizontally nearest to a hot cell's centre, or None if beyond `range_m`."""
        uav, distance_m = self._get_nearest_uavs(self.get_mobility_step(time_s), failed_uavs)[hot_cell_index]
        return uav if uav not in failed_uavs and (range_m is None or distance_m <= range_m) else None

    def _convert_to_mobility_step(self, link_step: int) -> int:
        return link_step // self._link_steps_per_move if self._is_mobile else 0

    def _build_positions_m(self, step: int) -> Floats:
        uavs_m, users_m = self.trajectories.get_positions_m(step), self.user_trajectories.get_positions_m(step)
        return as_read_only_array(np.concatenate([uavs_m, self.nodes.fixed_positions_m, users_m]))

    def _compute_displacements_m(self, step: int) -> Floats:
        """Return each node's displacement from `step - 1` to `step`. Step 0 uses the value of step 1."""
        if step or not self.flight:
            return self._get_positions_m(max(step, 1)) - self._get_positions_m(max(step, 1) - 1)
        displacements_m, users = np.zeros((len(self.nodes), 3)), self.user_trajectories  # the UAVs start at rest
        displacements_m[self.user_indices] = users.get_positions_m(1) - users.get_positions_m(0)
        return displacements_m

    def _build_geometry(self, link_step: int) -> GeometrySnapshot:
        step, sample_step = self._convert_to_mobility_step(link_step), link_step // self._link_steps_per_sample
        positions_m, velocities_mps = self._get_positions_m(step), None
        if self._needs_velocities:
            velocities_mps = as_read_only_array(self._compute_displacements_m(step) / self.scenario.mobility.step_s)
        sample_time_s = sample_step * self._link_steps_per_sample * self.link_step_s
        return GeometrySnapshot(positions_m, velocities_mps, sample_time_s, sample_step, positions_m)

    def _build_forecast(self, time_s: float, positions_m: Floats) -> GeometrySnapshot:
        return self._build_geometry(self.get_link_step(time_s))._replace(positions_m=positions_m, sample_step=None)

    def _compute_matrices(self, link_step: int) -> LinkMatrices:
        return self._link_budget.compute_matrices(self._build_geometry(link_step))

    def _compute_snr_db(self, link_step: int) -> Floats:
        geometry = self._build_geometry(link_step)
        return as_read_only_array(self._link_budget.compute_snr_db(geometry, self._get_matrices(link_step).rate_bps))

    def _build_predicted_links(self, link_step: int, failed_uavs: frozenset[int], horizon_s: float) -> LinkState:
        forecast = self._build_geometry(link_step)._replace(sample_step=None)
        (current_bps, received_dbm), horizon_steps = self._get_matrices(link_step), horizon_s / self.link_step_s
        sample_count = min(math.ceil(horizon_steps - 1e-9), _MAX_PREDICTION_SAMPLES)
        step_offsets = np.linspace(0, horizon_steps, 1 + sample_count)[1:] / self._link_steps_per_move
        if step := self._convert_to_mobility_step(link_step):
            future_m = forecast.positions_m + step_offsets[:, None, None] * self._compute_displacements_m(step)
            geometries = (forecast._replace(positions_m=positions_m) for positions_m in future_m)
            total_bps = sum(map(self._link_budget.compute_rates_bps, geometries), current_bps)
        else:
            total_bps = current_bps + len(step_offsets) * self._link_budget.compute_rates_bps(forecast)
        # A link that exists only in the forecast cannot carry data.
        mean_bps = np.where(current_bps > 0, total_bps / (1 + len(step_offsets)), 0)
        matrices = LinkMatrices(mean_bps, received_dbm)
        return LinkState(self.nodes, forecast.positions_m, matrices, failed_uavs, self._routing)

    def _build_links(self, link_step: int, failed_uavs: frozenset[int]) -> LinkState:
        positions_m = self._get_positions_m(self._convert_to_mobility_step(link_step))
        return LinkState(self.nodes, positions_m, self._get_matrices(link_step), failed_uavs, self._routing)

    def _find_nearest_uavs(self, step: int, failed_uavs: frozenset[int]) -> list[tuple[int, float]]:
        distance_m = np.linalg.norm(self._hot_centres_m - self.trajectories.get_positions_m(step)[:, :2], axis=2)
        distance_m[:, list(failed_uavs)] = np.inf
        return list(zip(distance_m.argmin(axis=1).tolist(), distance_m.min(axis=1).tolist(), strict=True))

    def _find_request_sources(self, time_s: float, failed_uavs: frozenset[int]) -> set[int]:
        sources, step = self.scenario.request_sources, self.get_mobility_step(time_s)
        if self.flight and step and "hot_cells" in sources:
            reason = 'spares the UAVs nearest to the hot cells, which mobility.model = "controlled" does not fix'
            raise InputError(f"{reason} in advance. List the failures in failures.events.", "failures.count")
        nearest_uavs = self._get_nearest_uavs(step, failed_uavs) if "hot_cells" in sources else []
        return {source for source in sources if source != "hot_cells"} | {uav for uav, _ in nearest_uavs}
