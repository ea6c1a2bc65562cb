"""Vectors in 3D for compiled code. They are tuples, which need no allocation."""

import math

from uavsim.arrays import Floats
from uavsim.jit import compiled

type Vector = tuple[float, float, float]


@compiled.inline
def get_row(array: Floats, row: int) -> Vector:
    return array[row, 0], array[row, 1], array[row, 2]


@compiled.inline
def set_row(array: Floats, row: int, vector: Vector) -> None:
    array[row, 0], array[row, 1], array[row, 2] = vector


@compiled.inline
def scale_vector(vector: Vector, factor: float) -> Vector:
    return vector[0] * factor, vector[1] * factor, vector[2] * factor


@compiled.inline
def add_scaled(first: Vector, second: Vector, factor: float) -> Vector:
    """Return `first` + `factor` × `second`."""
    return first[0] + second[0] * factor, first[1] + second[1] * factor, first[2] + second[2] * factor


@compiled.inline
def subtract_vectors(first: Vector, second: Vector) -> Vector:
    return first[0] - second[0], first[1] - second[1], first[2] - second[2]


@compiled.inline
def interpolate_vectors(start: Vector, end: Vector, fraction: float) -> Vector:
    return add_scaled(start, subtract_vectors(end, start), fraction)


@compiled.inline
def compute_dot(first: Vector, second: Vector) -> float:
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]


@compiled.inline
def compute_norm(vector: Vector) -> float:
    return math.sqrt(compute_dot(vector, vector))


@compiled.inline
def compute_distance(first: Vector, second: Vector) -> float:
    return compute_norm(subtract_vectors(first, second))


@compiled.inline
def clip_norm(vector: Vector, max_norm: float) -> Vector:
    norm = compute_norm(vector)
    if norm == math.inf:  # the square of a huge vector overflows
        norm = math.hypot(math.hypot(vector[0], vector[1]), vector[2])
    return scale_vector(vector, max_norm / norm) if norm > max_norm else vector
