"""Clipping of commanded velocities to the limits of speed, acceleration, area, altitude and separation.

A UAV's *stopping path* is one step at its velocity, and then a straight line at the maximum deceleration until it is at
rest. A velocity is *safe* if that path ends inside the UAV's bounding box, and keeps the separation from the others'
stopping paths at every time. Braking continues the paths of the last step, so it is always safe if all UAVs do it.
"""

import math
from typing import NamedTuple

import numpy as np

from uavsim.arrays import Bools, Floats, Ints
from uavsim.jit import compiled
from uavsim.world.mobility.vectors import (
    Vector,
    add_scaled,
    clip_norm,
    compute_distance,
    compute_dot,
    compute_norm,
    get_row,
    interpolate_vectors,
    scale_vector,
    set_row,
    subtract_vectors,
)

LIMIT_NAMES = ("speed", "acceleration", "separation", "area", "altitude")
_SPEED, _ACCELERATION, _SEPARATION, _AREA, ALTITUDE_LIMIT = range(len(LIMIT_NAMES))
CLIP_TOLERANCE_MPS = 1e-5  # a smaller change is rounding error, as of a float32 command, and is not counted
_TOLERANCE_M = 1e-9
_BISECTION_COUNT = 24
_SIDESTEP_FRACTION = 0.01  # of a head-on command. Any sideways offset then grows as the UAVs slide past each other
_SAFE, _OUTSIDE_BOX = -1, -2


class VelocityProblem(NamedTuple):
    """The inputs, outputs and scratch arrays of `clip_velocities`. Arrays are by UAV, and vectors have 3 columns."""

    step_s: float
    max_change_mps: float  # of a velocity from one step to the next. It is finite
    separation_m: float
    vertical_weight: float  # 1 if separation is measured in 3D, and 0 if horizontally
    max_speed_mps: Floats
    lower_m: Floats  # the corners of the bounding box
    upper_m: Floats
    is_flying: Bools
    position_m: Floats
    previous_mps: Floats
    command_mps: Floats
    velocity_mps: Floats  # output
    is_clipped: Bools  # output, by UAV and entry of LIMIT_NAMES
    reach_m: Floats  # scratch: an upper bound on the length of the stopping path
    neighbours: Ints  # scratch


@compiled.entry_point
def clip_velocities(problem: VelocityProblem) -> None:
    """Set a safe velocity for each UAV. Commands that are within all limits together are not changed."""
    for uav in range(len(problem.is_flying)):
        for limit in range(len(LIMIT_NAMES)):
            problem.is_clipped[uav, limit] = False
        velocity_mps = (0.0, 0.0, 0.0)
        if problem.is_flying[uav]:
            velocity_mps = _clip_to_own_limits(problem, uav, get_row(problem.command_mps, uav), True)
        set_row(problem.velocity_mps, uav, velocity_mps)
        previous_mps = compute_norm(get_row(problem.previous_mps, uav))
        speed_mps = max(previous_mps, min(problem.max_speed_mps[uav], previous_mps + problem.max_change_mps))
        problem.reach_m[uav] = speed_mps * _compute_travel_s(problem, speed_mps, math.inf)
    if problem.separation_m:
        _brake_conflicting_uavs(problem)
        uav_count = len(problem.is_flying)
        for index in range(2 * uav_count):  # in both orders, since a UAV that moves on may clear the way for another
            uav = min(index, 2 * uav_count - 1 - index)
            if problem.is_clipped[uav, _SEPARATION]:
                _resume_command(problem, uav)


@compiled.inline
def _clip_to_own_limits(problem: VelocityProblem, uav: int, command_mps: Vector, records_clips: bool) -> Vector:
    """Apply every limit except the separation."""
    slowed_mps = clip_norm(command_mps, problem.max_speed_mps[uav])
    boxed_mps, previous_mps = _clip_to_box(problem, uav, slowed_mps), get_row(problem.previous_mps, uav)
    reachable_mps, change_mps = boxed_mps, compute_distance(previous_mps, boxed_mps)
    if change_mps > problem.max_change_mps:
        reachable_mps = interpolate_vectors(previous_mps, boxed_mps, problem.max_change_mps / change_mps)
    velocity_mps, _ = _approach_safely(problem, uav, _compute_braking_mps(problem, uav), reachable_mps, 0)
    if records_clips:
        excess_mps = subtract_vectors(slowed_mps, boxed_mps)
        if compute_distance(velocity_mps, reachable_mps) > CLIP_TOLERANCE_MPS:
            excess_mps = _compute_box_excess_m(problem, uav, reachable_mps)
        problem.is_clipped[uav, _SPEED] = compute_distance(command_mps, slowed_mps) > CLIP_TOLERANCE_MPS
        problem.is_clipped[uav, _ACCELERATION] = change_mps > problem.max_change_mps + CLIP_TOLERANCE_MPS
        problem.is_clipped[uav, _AREA] = abs(excess_mps[0]) + abs(excess_mps[1]) > CLIP_TOLERANCE_MPS
        problem.is_clipped[uav, ALTITUDE_LIMIT] = abs(excess_mps[2]) > CLIP_TOLERANCE_MPS
    return velocity_mps


@compiled.outline
def _clip_to_box(problem: VelocityProblem, uav: int, velocity_mps: Vector) -> Vector:
    """Reduce only the components of `velocity_mps` along which its stopping path leaves the bounding box."""
    short_s, long_s = problem.step_s, _compute_travel_s(problem, compute_norm(velocity_mps), math.inf)
    clipped_mps = _clip_to_box_within(problem, uav, velocity_mps, long_s)
    if long_s > short_s and clipped_mps != velocity_mps:  # the reduced velocity needs less time to stop
        for _ in range(_BISECTION_COUNT):
            middle_s = (short_s + long_s) / 2
            candidate_mps = _clip_to_box_within(problem, uav, velocity_mps, middle_s)
            if _compute_travel_s(problem, compute_norm(candidate_mps), math.inf) <= middle_s:
                long_s, clipped_mps = middle_s, candidate_mps
            else:
                short_s = middle_s
    return clipped_mps


@compiled.inline
def _clip_to_box_within(problem: VelocityProblem, uav: int, velocity_mps: Vector, travel_s: float) -> Vector:
    """Reduce each component of `velocity_mps` that leaves the bounding box within `travel_s`."""
    position_m = get_row(problem.position_m, uav)
    lower_m = subtract_vectors(get_row(problem.lower_m, uav), position_m)
    upper_m = subtract_vectors(get_row(problem.upper_m, uav), position_m)
    return (
        min(max(velocity_mps[0], min(lower_m[0], 0.0) / travel_s), max(upper_m[0], 0.0) / travel_s),
        min(max(velocity_mps[1], min(lower_m[1], 0.0) / travel_s), max(upper_m[1], 0.0) / travel_s),
        min(max(velocity_mps[2], min(lower_m[2], 0.0) / travel_s), max(upper_m[2], 0.0) / travel_s),
    )


@compiled.outline
def _compute_box_excess_m(problem: VelocityProblem, uav: int, velocity_mps: Vector) -> Vector:
    """Return the offset from the bounding box to the end of the stopping path."""
    travel_s = _compute_travel_s(problem, compute_norm(velocity_mps), math.inf)
    return scale_vector(
        subtract_vectors(velocity_mps, _clip_to_box_within(problem, uav, velocity_mps, travel_s)), travel_s
    )


@compiled.outline
def _brake_conflicting_uavs(problem: VelocityProblem) -> None:
    """Brake both UAVs of each pair that would lose its separation, until all other pairs keep theirs."""
    has_changed = True
    while has_changed:
        has_changed = False
        for uav in range(len(problem.is_flying)):
            for index in range(_list_neighbours(problem, uav, uav)):
                other = problem.neighbours[index]
                is_braking = problem.is_clipped[uav, _SEPARATION] and problem.is_clipped[other, _SEPARATION]
                if not is_braking and _loses_separation(problem, uav, get_row(problem.velocity_mps, uav), other):
                    has_changed = problem.is_clipped[uav, _SEPARATION] = problem.is_clipped[other, _SEPARATION] = True
                    set_row(problem.velocity_mps, uav, _compute_braking_mps(problem, uav))
                    set_row(problem.velocity_mps, other, _compute_braking_mps(problem, other))


@compiled.outline
def _resume_command(problem: VelocityProblem, uav: int) -> None:
    """Move a braking UAV's velocity towards its command while that is safe, and then along the UAV that blocks it."""
    count, command_mps = _list_neighbours(problem, uav, len(problem.is_flying)), get_row(problem.command_mps, uav)
    target_mps = _clip_to_own_limits(problem, uav, command_mps, False)
    velocity_mps, blocker = _approach_safely(problem, uav, get_row(problem.velocity_mps, uav), target_mps, count)
    if blocker >= 0:
        velocity_mps = _slide_along(problem, uav, velocity_mps, blocker, count)
    set_row(problem.velocity_mps, uav, velocity_mps)
    problem.is_clipped[uav, _SEPARATION] = compute_distance(velocity_mps, target_mps) > CLIP_TOLERANCE_MPS


@compiled.outline
def _slide_along(problem: VelocityProblem, uav: int, safe_mps: Vector, blocker: int, neighbour_count: int) -> Vector:
    """Add to `safe_mps` the part of the command that is tangential to `blocker`, as far as that is safe."""
    normal = _find_closest_offset_m(problem, uav, safe_mps, blocker)
    normal = scale_vector(normal, 1 / max(compute_norm(normal), _TOLERANCE_M))
    command_mps = _clip_to_box(problem, uav, clip_norm(get_row(problem.command_mps, uav), problem.max_speed_mps[uav]))
    closing_mps = compute_dot(command_mps, normal)
    tangent_mps = add_scaled(command_mps, normal, -closing_mps)
    is_head_on = compute_norm(tangent_mps) < _SIDESTEP_FRACTION * closing_mps
    if is_head_on:  # continue to the same side, and initially to the right, as aircraft do
        right = _compute_right_direction(normal)
        side_sign = -1.0 if compute_dot(tangent_mps, right) < -_TOLERANCE_M else 1.0
        tangent_mps = scale_vector(right, side_sign * _SIDESTEP_FRACTION * closing_mps)
    normal_mps = scale_vector(normal, min(closing_mps, compute_dot(safe_mps, normal)))
    for tangent_sign in (1.0, -1.0):  # the other side is for a sidestep that is blocked
        target_mps = _clip_to_own_limits(problem, uav, add_scaled(normal_mps, tangent_mps, tangent_sign), False)
        velocity_mps, _ = _approach_safely(problem, uav, safe_mps, target_mps, neighbour_count)
        if not is_head_on or tangent_sign * compute_dot(velocity_mps, tangent_mps) > _TOLERANCE_M:
            return velocity_mps
    return safe_mps


@compiled.inline
def _approach_safely(
    problem: VelocityProblem, uav: int, start_mps: Vector, target_mps: Vector, neighbour_count: int
) -> tuple[Vector, int]:
    """Return a safe velocity near `target_mps` on the line from `start_mps`, or that one, and what blocks the rest."""
    blocker = _find_blocker(problem, uav, target_mps, neighbour_count)
    if blocker == _SAFE:
        return target_mps, blocker
    safe_mps, change_mps = start_mps, subtract_vectors(target_mps, start_mps)
    for _ in range(_BISECTION_COUNT):
        change_mps = scale_vector(change_mps, 0.5)
        middle_mps = add_scaled(safe_mps, change_mps, 1.0)
        middle_blocker = _find_blocker(problem, uav, middle_mps, neighbour_count)
        if middle_blocker == _SAFE:
            safe_mps = middle_mps
        else:
            blocker = middle_blocker
    return safe_mps, blocker


@compiled.outline
def _find_blocker(problem: VelocityProblem, uav: int, velocity_mps: Vector, neighbour_count: int) -> int:
    """Return _SAFE, _OUTSIDE_BOX, or the first neighbour from which `velocity_mps` loses the separation."""
    if compute_norm(_compute_box_excess_m(problem, uav, velocity_mps)) > _TOLERANCE_M:
        return _OUTSIDE_BOX
    for index in range(neighbour_count):
        other: int = problem.neighbours[index]
        if _loses_separation(problem, uav, velocity_mps, other):
            return other
    return _SAFE


@compiled.outline
def _list_neighbours(problem: VelocityProblem, uav: int, stop_index: int) -> int:
    """Write the flying UAVs below `stop_index` that `uav` could meet to `neighbours`, and return their count."""
    count = 0
    for other in range(stop_index if problem.is_flying[uav] else 0):
        offset_m = _compute_offset_m(problem, uav, other)
        range_m = problem.separation_m + problem.reach_m[uav] + problem.reach_m[other]
        if compute_dot(offset_m, offset_m) < range_m * range_m and other != uav and problem.is_flying[other]:
            problem.neighbours[count] = other
            count += 1
    return count


@compiled.inline
def _loses_separation(problem: VelocityProblem, uav: int, velocity_mps: Vector, other: int) -> bool:
    """Return whether the pair gets closer than the separation or, if that is less, than its current distance."""
    required_m = min(problem.separation_m, compute_norm(_compute_offset_m(problem, uav, other)))
    return compute_norm(_find_closest_offset_m(problem, uav, velocity_mps, other)) < required_m - _TOLERANCE_M


@compiled.outline
def _find_closest_offset_m(problem: VelocityProblem, uav: int, velocity_mps: Vector, other: int) -> Vector:
    """Return the offset to `other` at the closest approach of the stopping paths, if that is within the separation."""
    other_mps = get_row(problem.velocity_mps, other)
    speed_mps, other_speed_mps = compute_norm(velocity_mps), compute_norm(other_mps)
    max_closing_m = max((speed_mps + other_speed_mps) * problem.step_s, _TOLERANCE_M)  # in one step
    initial_m = start_m = closest_m = _compute_offset_m(problem, uav, other)
    step = 0.0
    while step * problem.max_change_mps < max(speed_mps, other_speed_mps):
        skipped_count = float(np.floor((compute_norm(start_m) - problem.separation_m) / max_closing_m))
        step += max(skipped_count, 1.0)
        travel_m = scale_vector(other_mps, _compute_travel_s(problem, other_speed_mps, step))
        travel_m = add_scaled(travel_m, velocity_mps, -_compute_travel_s(problem, speed_mps, step))
        end_m = add_scaled(initial_m, (travel_m[0], travel_m[1], travel_m[2] * problem.vertical_weight), 1.0)
        nearest_m, change_m = end_m, subtract_vectors(end_m, start_m)
        if skipped_count < 1 and compute_dot(end_m, change_m) > 0:  # the pair is separating at the step's end
            fraction = max(-compute_dot(start_m, change_m) / compute_dot(change_m, change_m), 0.0)
            nearest_m = interpolate_vectors(start_m, end_m, fraction)
        if compute_dot(nearest_m, nearest_m) < compute_dot(closest_m, closest_m):
            closest_m = nearest_m
        start_m = end_m
    return closest_m


@compiled.inline
def _compute_travel_s(problem: VelocityProblem, speed_mps: float, step_count: float) -> float:
    """Return the length of a stopping path's first `step_count` steps, divided by its initial `speed_mps`."""
    if speed_mps <= problem.max_change_mps:
        return problem.step_s
    count = min(step_count, float(np.ceil(speed_mps / problem.max_change_mps)))
    return problem.step_s * count * (1 - (count - 1) / 2 * problem.max_change_mps / speed_mps)


@compiled.inline
def _compute_braking_mps(problem: VelocityProblem, uav: int) -> Vector:
    previous_mps = get_row(problem.previous_mps, uav)
    return clip_norm(previous_mps, max(compute_norm(previous_mps) - problem.max_change_mps, 0.0))


@compiled.inline
def _compute_offset_m(problem: VelocityProblem, uav: int, other: int) -> Vector:
    x_m, y_m, z_m = subtract_vectors(get_row(problem.position_m, other), get_row(problem.position_m, uav))
    return x_m, y_m, z_m * problem.vertical_weight


@compiled.inline
def _compute_right_direction(forward: Vector) -> Vector:
    """Return a horizontal unit vector normal to the unit vector `forward`. It is opposite for the opposite vector."""
    length = math.hypot(forward[0], forward[1])
    return (forward[1] / length, -forward[0] / length, 0.0) if length > 1e-9 else (forward[2], 0.0, 0.0)
