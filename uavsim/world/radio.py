"""The link budget: the rate of every direct link, from the positions and the scenario's loss models."""

import math
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uavsim.arrays import Bools, Floats, Ints, as_read_only_array
from uavsim.jit import compiled
from uavsim.scenario.radio import RadioConfig
from uavsim.world.channel.multipath import MultipathModel, compute_doppler_penalty_db
from uavsim.world.channel.obstruction import build_obstruction_losses
from uavsim.world.channel.path_loss import AlHouraniPathLoss, compute_free_space_loss_db
from uavsim.world.channel.paths import GeometrySnapshot, LossModel, Paths, RadioNodes, build_paths, iter_paths_in_range
from uavsim.world.link_rates import ShannonRates, WifiRates
from uavsim.world.terrain import FLAT_TERRAIN, Terrain
from uavsim.world.wifi import McsTable, build_mcs_table
lazy from uavsim.world.channel.cellular import CellularPathLoss
lazy from uavsim.world.channel.custom_loss import CustomLoss
lazy from uavsim.world.channel.measured import MeasuredLinkModel
lazy from uavsim.world.channel.shadowing import ShadowingLoss

_EMPTY_MATRIX = as_read_only_array(np.empty((0, 0)))


class LinkMatrices(NamedTuple):
    """The direct links, by sender and receiver."""

    rate_bps: Floats  # 0 without a link. Under `csma` it is the goodput without contention
    received_dbm: Floats  # -inf out of range. It is empty unless `RadioConfig.has_rate_sharing`


def get_mcs_table(radio: RadioConfig) -> McsTable | None:
    """Return the rate steps of `wifi` coding, or None if `radio` does not use them."""
    return build_mcs_table(radio.bandwidth_hz, radio.streams, radio.aggregation) if radio.is_wifi else None


def compute_thermal_noise_dbm(radio: RadioConfig) -> float:
    return 10 * math.log10(radio.noise_w_per_hz * radio.bandwidth_hz) + 30


class LinkBudget:
    """Computes matrices indexed by sender and receiver, with the UAVs first. `node_indices` maps rows to nodes."""

    def __init__(
        self,
        radio: RadioConfig,
        power_w: Floats,
        is_airborne: Bools,
        seed: int = 0,
        node_indices: Ints | None = None,
        terrain: Terrain = FLAT_TERRAIN,
    ) -> None:
        node_indices = np.arange(len(is_airborne)) if node_indices is None else node_indices
        self._radio = radio
        self._nodes = RadioNodes(node_indices, np.array(is_airborne, np.bool_), radio.frequency_hz, seed, terrain)
        self.set_transmit_power_w(power_w)
        self._thermal_noise_dbm, mcs_table = compute_thermal_noise_dbm(radio), get_mcs_table(radio)
        self._noise_dbm = mcs_table.noise_dbm if mcs_table else self._thermal_noise_dbm
        self._convert_to_rates_bps = WifiRates(radio, mcs_table) if mcs_table else ShannonRates(radio, self._noise_dbm)
        self._multipath = MultipathModel(radio)
        self._base_model, model_range_m = _build_base_model(radio, seed)
        self._range_m = min(radio.range_m or math.inf, model_range_m)
        self._additional_losses = list(self._build_additional_losses(seed))

    def set_transmit_power_w(self, power_w: Floats) -> None:
        with np.errstate(divide="ignore"):
            self._transmit_dbm = 10 * np.log10(power_w) + 30
        self._has_uniform_power = bool((power_w == power_w[0]).all())

    def compute_matrices(self, geometry: GeometrySnapshot) -> LinkMatrices:
        if not self._radio.has_rate_sharing:
            return LinkMatrices(self.compute_rates_bps(geometry), _EMPTY_MATRIX)
        shape = (len(geometry.positions_m),) * 2
        rates_bps, received_dbm = np.zeros(shape), np.empty(shape)
        received_dbm.fill(-np.inf)
        for paths in iter_paths_in_range(self._range_m, self._nodes, geometry):
            path_dbm = self._compute_received_dbm(paths, self._noise_dbm)
            _store_path_values(received_dbm, paths.endpoint_indices, path_dbm.ravel())
            _store_path_values(rates_bps, paths.endpoint_indices, self._convert_to_rates_bps(path_dbm).ravel())
        return LinkMatrices(rates_bps, as_read_only_array(received_dbm))

    def compute_rates_bps(self, geometry: GeometrySnapshot) -> Floats:
        """Return the rate matrix, with 0 where there is no link, or one for each of a stack of `positions_m`."""
        if geometry.positions_m.ndim > 2:
            rates_bps = np.empty((*geometry.positions_m.shape[:-1], geometry.positions_m.shape[-2]))
            for index, positions_m in enumerate(geometry.positions_m):
                rates_bps[index] = self.compute_rates_bps(geometry._replace(positions_m=positions_m))
            return rates_bps
        if self._radio.rate_bps is None or self._additional_losses or self._range_m < math.inf:
            return self._build_matrix(geometry, self._compute_path_rates_bps)
        rates_bps = np.full((len(geometry.positions_m),) * 2, self._radio.rate_bps)  # independent of the positions
        np.fill_diagonal(rates_bps, 0)
        return rates_bps

    def compute_moved_rates_bps(self, geometry: GeometrySnapshot, nodes: Ints, positions_m: Floats) -> Floats:
        """Return the rates from and to `nodes[k]` if it alone moves to `positions_m[k]`, by direction, k and node.

        This is a forecast, so it uses no random sample for the new positions.
        """
        node_count = len(geometry.positions_m)
        rows = np.concatenate([np.arange(node_count), nodes])  # each candidate is a further row, a copy of its node
        budget = self._select_rows(rows)
        forecast = GeometrySnapshot(
            positions_m=np.concatenate([geometry.positions_m, positions_m]),
            velocities_mps=None if geometry.velocities_mps is None else geometry.velocities_mps[rows],
            time_s=geometry.time_s,
            shadowing_positions_m=None if (sampled_m := geometry.shadowing_positions_m) is None else sampled_m[rows],
        )
        candidates, others = np.indices((len(nodes), node_count)).reshape(2, -1)
        pairs, is_reversed = np.array([candidates + node_count, others]), others < nodes[candidates]
        paths = build_paths(budget._nodes, forecast, np.where(is_reversed, pairs[::-1], pairs))
        has_path = (paths.distance_m <= self._range_m) & (others != nodes[candidates])
        rates_bps = np.zeros(pairs.shape)
        if has_path.any():
            path_rates_bps = budget._compute_path_rates_bps(paths.select_subset(has_path))
            rates_bps[0, has_path], rates_bps[1, has_path] = np.broadcast_to(path_rates_bps, (2, has_path.sum()))
        return np.where(is_reversed, rates_bps[::-1], rates_bps).reshape(2, len(nodes), node_count)

    def compute_snr_db(self, geometry: GeometrySnapshot, rates_bps: Floats) -> Floats:
        """Return the SNR matrix, with -inf where `rates_bps` is 0, and NaN where the model gives only a rate."""
        if not self._radio.has_link_budget:
            return np.where(rates_bps > 0, np.nan, -np.inf)
        noise_dbm = self._thermal_noise_dbm
        received_dbm = self._build_matrix(geometry, lambda paths: self._compute_received_dbm(paths, noise_dbm))
        return np.where(rates_bps > 0, received_dbm - noise_dbm, -np.inf)

    def _build_additional_losses(self, seed: int) -> Iterator[LossModel]:
        radio = self._radio
        yield from build_obstruction_losses(radio, self._nodes.terrain)
        if radio.shadowing:
            yield ShadowingLoss(radio.shadowing, seed, getattr(self._base_model, "compute_shadowing_std_db", None))
        if radio.fading:
            yield self._multipath.sample_fading_db
        yield from (CustomLoss(source_file) for source_file in radio.losses)

    def _select_rows(self, rows: Ints) -> LinkBudget:
        """Return the link budget of a matrix that has the given `rows` of this one."""
        budget, nodes = copy(self), self._nodes
        budget._nodes = replace(nodes, node_indices=nodes.node_indices[rows], is_airborne=nodes.is_airborne[rows])
        budget._transmit_dbm = self._transmit_dbm[rows]
        return budget

    def _build_matrix(self, geometry: GeometrySnapshot, evaluate_paths: Callable[[Paths], Floats]) -> Floats:
        """Evaluate the paths in range. If `evaluate_paths` returns one row, it applies to both directions."""
        matrix = np.zeros((len(geometry.positions_m),) * 2)
        for paths in iter_paths_in_range(self._range_m, self._nodes, geometry):
            _store_path_values(matrix, paths.endpoint_indices, np.asarray(evaluate_paths(paths), np.float64).ravel())
        return matrix

    def _compute_path_rates_bps(self, paths: Paths) -> Floats:
        radio = self._radio
        if not radio.has_link_budget:
            rates_bps = self._base_model(paths)
            for loss_model in self._additional_losses:
                rates_bps = np.where(loss_model(paths) < np.inf, rates_bps, 0)
            return rates_bps
        return self._convert_to_rates_bps(self._compute_received_dbm(paths, self._noise_dbm))

    def _compute_received_dbm(self, paths: Paths, noise_dbm: float) -> Floats:
        """Return the received power minus any Doppler penalty, which depends on the SNR relative to `noise_dbm`."""
        loss_db = self._base_model(paths)
        if self._additional_losses:  # clip the total loss at 0 dB: received power cannot exceed transmit power
            loss_db = np.maximum(sum((loss_model(paths) for loss_model in self._additional_losses), loss_db), 0)
        transmit_dbm = (
            self._transmit_dbm[0] if self._has_uniform_power else self._transmit_dbm.take(paths.endpoint_indices)
        )
        received_dbm: Floats = transmit_dbm - loss_db
        if self._radio.doppler:
            decorrelated_fraction = self._multipath.compute_decorrelated_fraction(paths)
            return received_dbm - compute_doppler_penalty_db(decorrelated_fraction, received_dbm - noise_dbm)
        return received_dbm


@compiled.entry_point
def _store_path_values(matrix: Floats, endpoints: Ints, values: Floats) -> None:
    """Store a value for each path in both directions, or the values from endpoint 0 and then those from endpoint 1."""
    path_count = endpoints.shape[1]
    for path in range(path_count):
        matrix[endpoints[0, path], endpoints[1, path]] = values[path]
        matrix[endpoints[1, path], endpoints[0, path]] = values[len(values) - path_count + path]


def _build_base_model(radio: RadioConfig, seed: int) -> tuple[LossModel, float]:
    """Return the path loss model (the rate model if there is no link budget), and its range in metres."""
    if radio.file is not None:
        measured_model = MeasuredLinkModel(radio)
        return measured_model, measured_model.max_range_m
    if radio.model == "3gpp":
        return CellularPathLoss(radio, seed), math.inf
    if (rate_bps := radio.rate_bps) is not None:
        return lambda paths: np.full(len(paths), rate_bps), math.inf
    return AlHouraniPathLoss(radio) if radio.model == "al_hourani" else compute_free_space_loss_db, math.inf


def compute_link_rates_bps(
    radio: RadioConfig,
    positions_m: Floats,
    power_w: Floats,
    is_airborne: Bools,
    node_indices: Ints | None = None,
    terrain: Terrain = FLAT_TERRAIN,
) -> Floats:
    """Return the rate matrix for planning: the nodes are at rest at `positions_m`, and nothing is sampled."""
    link_budget = LinkBudget(radio, power_w, is_airborne, node_indices=node_indices, terrain=terrain)
    return link_budget.compute_rates_bps(GeometrySnapshot(positions_m))
