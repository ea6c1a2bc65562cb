"""The default observation vectors. Every entry is from −1 to 1, and an entry that is not known is 0."""

import math

import numpy as np
from numpy.typing import NDArray

from uavsim.arrays import Bools, Floats, Ints
from uavsim.jit import compiled
from uavsim.problems import Observation
from uavsim.scenario import Scenario

type Features = NDArray[np.float32]

NEIGHBOUR_COUNT, USER_COUNT = 4, 6  # the nearest UAVs and users in the vector of an agent
_X, _VELOCITY, _IS_FAILED, _CHARGE, _BACKLOG, _AGE, _UNFINISHED, _OLDEST_AGE = 0, 3, 6, 7, 8, 9, 10, 11
NODE_FEATURE_COUNT = 12
_PEER_FEATURE_COUNT = NODE_FEATURE_COUNT + 2
PEER_COUNT = 1 + NEIGHBOUR_COUNT + USER_COUNT  # the first is the ground station
AGENT_FEATURE_COUNT = NODE_FEATURE_COUNT + PEER_COUNT * _PEER_FEATURE_COUNT


class FeatureEncoder:
    """Scales the observations of `scenario`. `first_observation` is a global one at time 0."""

    def __init__(self, scenario: Scenario, first_observation: Observation) -> None:
        limits, self._node_count = first_observation.limits, len(first_observation.labels)
        extent_m = np.array([*limits.area_m, max(*limits.area_m, 2 * limits.max_altitude_m.max())], float)
        base_z_m = first_observation.model.compute_elevations_m(first_observation.positions_m)[scenario.num_uavs]
        capacity_j = first_observation.charge_j.copy()
        self._scales = extent_m, base_z_m, capacity_j, limits.max_speed_mps, first_observation.interval_s
        self._reference_bps = scenario.radio.rate_bps or scenario.radio.bandwidth_hz
        self._source_count, self._uav_count = len(first_observation.sources), first_observation.num_uavs
        self.swarm_feature_count = self._node_count * (NODE_FEATURE_COUNT + 1) + self._source_count * self._uav_count

    def encode_swarm(self, observation: Observation) -> Features:
        """Return each node's features, each node's rate to the ground, and each source's rate to each UAV."""
        features, table_size = np.zeros(self.swarm_feature_count, np.float32), self._node_count * NODE_FEATURE_COUNT
        self._fill_node_table(features[:table_size].reshape(-1, NODE_FEATURE_COUNT), observation)
        rate_bps = np.ascontiguousarray(observation.rate_bps)
        _fill_swarm_rates(features[table_size:], rate_bps, observation.sources, self._uav_count, self._reference_bps)
        return features

    def encode_agents(self, observations: list[Observation]) -> tuple[Features, Ints]:
        """Return each UAV's vector from its own observation, and the node of each of its peers (−1 for none)."""
        features = np.zeros((self._uav_count, AGENT_FEATURE_COUNT), np.float32)
        peers = np.full((self._uav_count, PEER_COUNT), -1)
        for uav, observation in enumerate(observations):
            if not uav or observation is not observations[uav - 1]:
                table = np.zeros((self._node_count, NODE_FEATURE_COUNT), np.float32)
                self._fill_node_table(table, observation)
                positions_m, rate_bps = map(np.ascontiguousarray, (observation.positions_m, observation.rate_bps))
            first_user = self._node_count - len(observation.user_indices)
            _find_peers(peers[uav], uav, positions_m, observation.is_failed, self._uav_count, first_user)
            _fill_agent_features(features[uav], uav, peers[uav], table, rate_bps, self._reference_bps)
        return features, peers

    def _fill_node_table(self, table: Features, observation: Observation) -> None:
        _fill_node_features(
            table,
            np.ascontiguousarray(observation.positions_m),
            np.ascontiguousarray(observation.velocities_mps),
            np.ascontiguousarray(observation.is_failed, np.bool_),
            np.ascontiguousarray(observation.charge_j),
            np.ascontiguousarray(observation.backlog_s),
            np.ascontiguousarray(observation.age_s),
            observation.sources,
            np.ascontiguousarray(observation.unfinished_count),
            np.ascontiguousarray(observation.oldest_age_s),
            *self._scales,
        )


@compiled.inline
def _clip_feature(value: float) -> float:
    return 0.0 if math.isnan(value) else min(max(value, -1.0), 1.0)


@compiled.inline
def _compress_value(value: float, reference: float) -> float:
    """Map 0 to 0, `reference` to 0.5 and infinity to 1."""
    return 1 - reference / (value + reference) if value > 0 else 0.0


@compiled.entry_point
def _fill_node_features(
    table: Features,
    positions_m: Floats,
    velocities_mps: Floats,
    is_failed: Bools,
    charge_j: Floats,
    backlog_s: Floats,
    age_s: Floats,
    sources: Ints,
    unfinished_count: Floats,
    oldest_age_s: Floats,
    extent_m: Floats,
    base_z_m: float,
    capacity_j: Floats,
    max_speed_mps: float,
    interval_s: float,
) -> None:
    for node in range(len(table)):
        for axis in range(3):
            offset = 1.0 if axis < 2 else 2 * base_z_m / extent_m[axis]
            table[node, _X + axis] = _clip_feature(2 * positions_m[node, axis] / extent_m[axis] - offset)
            table[node, _VELOCITY + axis] = _clip_feature(velocities_mps[node, axis] / max_speed_mps)
        table[node, _IS_FAILED] = is_failed[node]
        table[node, _CHARGE] = 1.0 if charge_j[node] == math.inf else _clip_feature(charge_j[node] / capacity_j[node])
        table[node, _BACKLOG] = _compress_value(backlog_s[node], interval_s)
        table[node, _AGE] = _compress_value(age_s[node], interval_s)
    for index in range(len(sources)):
        table[sources[index], _UNFINISHED] = _compress_value(unfinished_count[index], 2.0)
        table[sources[index], _OLDEST_AGE] = _compress_value(oldest_age_s[index], interval_s)


@compiled.entry_point
def _fill_swarm_rates(
    features: Features, rate_bps: Floats, sources: Ints, uav_count: int, reference_bps: float
) -> None:
    node_count = len(rate_bps)
    for node in range(node_count):
        features[node] = _compress_value(rate_bps[node, uav_count], reference_bps)
    for index in range(len(sources)):
        for uav in range(uav_count):
            features[node_count + index * uav_count + uav] = _compress_value(
                rate_bps[sources[index], uav], reference_bps
            )


@compiled.inline
def _find_nearest(nearest: Ints, uav: int, positions_m: Floats, is_failed: Bools, start: int, stop: int) -> None:
    """Fill `nearest` with the known, operational nodes from `start` to `stop` that are nearest to `uav`, in order."""
    last_m2, last_node = -1.0, -1
    for rank in range(len(nearest)):
        best_m2 = math.inf
        for node in range(start, stop):
            square_m2 = 0.0
            for axis in range(3):
                square_m2 += (positions_m[node, axis] - positions_m[uav, axis]) ** 2
            is_unranked = square_m2 > last_m2 or (square_m2 == last_m2 and node > last_node)
            if is_unranked and square_m2 < best_m2 and node != uav and not is_failed[node]:
                best_m2, nearest[rank] = square_m2, node
        last_m2, last_node = best_m2, nearest[rank]


@compiled.entry_point
def _find_peers(peers: Ints, uav: int, positions_m: Floats, is_failed: Bools, uav_count: int, first_user: int) -> None:
    peers[0] = -1 if math.isnan(positions_m[uav_count, 0]) else uav_count
    _find_nearest(peers[1 : 1 + NEIGHBOUR_COUNT], uav, positions_m, is_failed, 0, uav_count)
    _find_nearest(peers[1 + NEIGHBOUR_COUNT :], uav, positions_m, is_failed, first_user, len(positions_m))


@compiled.entry_point
def _fill_agent_features(
    features: Features, uav: int, peers: Ints, table: Features, rate_bps: Floats, reference_bps: float
) -> None:
    for column in range(NODE_FEATURE_COUNT):
        features[column] = table[uav, column]
    for index in range(len(peers)):
        peer = peers[index]
        if peer >= 0:
            start = NODE_FEATURE_COUNT + index * _PEER_FEATURE_COUNT
            for column in range(NODE_FEATURE_COUNT):
                features[start + column] = table[peer, column]
            for axis in range(3):  # an offset of a tenth of the area is 0.5, so that near peers are distinct
                offset = table[peer, _X + axis] - table[uav, _X + axis]
                features[start + _X + axis] = math.copysign(_compress_value(abs(offset), 0.2), offset)
            features[start + NODE_FEATURE_COUNT] = _compress_value(rate_bps[peer, uav], reference_bps)
            features[start + NODE_FEATURE_COUNT + 1] = 1.0
