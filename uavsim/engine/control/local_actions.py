"""The swarm's commands under local observations, from the part of each UAV's action that it may decide."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from uavsim.arrays import Floats
from uavsim.engine.control.actions import NO_HOST, Command
from uavsim.problems import Observation


def merge_local_commands(
    commands_by_uav: Mapping[int, Mapping[str, Command]], observation: Observation
) -> dict[str, Command]:
    """Keep each UAV's own entries, and the `offload` entries with which it accepts or releases another source.

    A source that several UAVs accept selects the fastest link. `observation` is the global one.
    """
    nodes, ranked_rows = np.arange(len(observation.labels)), defaultdict[str, dict[int, tuple[float, Floats]]](dict)
    for uav, commands in commands_by_uav.items():
        for name, (indices, values) in commands.items():
            rows = ranked_rows[name]
            for index, row in zip(nodes[indices].tolist(), values, strict=True):
                rank = _rank_offload(observation, uav, index, row[0]) if name == "offload" else float(index == uav)
                if rank and (index not in rows or rank > rows[index][0]):
                    rows[index] = rank, row
    return {
        name: Command(np.array(list(rows)), np.array([row for _, row in rows.values()]))
        for name, rows in ranked_rows.items()
        if rows
    }


def build_release_commands(observation: Observation) -> dict[int, dict[str, Command]]:
    """Return, by UAV whose failure is detected, the command that releases the sources that it has accepted."""
    commands_by_uav = {}
    for uav in np.flatnonzero(observation.is_failed).tolist():
        indices = np.flatnonzero((observation.offload[:, 0] == uav) & (observation.sources >= observation.num_uavs))
        commands_by_uav[uav] = {"offload": Command(indices, np.tile([NO_HOST, 0.0], (len(indices), 1)))}
    return commands_by_uav


def _rank_offload(observation: Observation, uav: int, source_index: int, host: float) -> float:
    """Return the precedence of the entry with which `uav` names `host` for a source, or 0 if it is ignored."""
    source = observation.sources[source_index]
    if source < observation.num_uavs:
        return float(source == uav)
    if host == uav:
        return 2 + float(observation.rate_bps[source, uav])
    return float(host in (NO_HOST, source) and observation.offload[source_index, 0] == uav)
